"""Has the pipeline decide an optimized model again, and then puts the model's own clusters in the plan."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence

from tensorflow.core.framework.types_pb2 import DT_BFLOAT16, DT_INT8, DT_STRING

from tf_jit_passes.analysis import describe, placement
from tf_jit_passes.errors import InputError
from tf_jit_passes.frontends.explain.reopen import StoredCluster, open_clusters
from tf_jit_passes.frontends.stored.attempt import Request
from tf_jit_passes.frontends.stored.checkpointed_weights import to_constants
from tf_jit_passes.graph import Graph, Tensor, all_node_defs, behind_identities, element_count
from tf_jit_passes.models.examples import Dims, Examples
from tf_jit_passes.models.model import Model
from tf_jit_passes.ops import attributes, kinds
from tf_jit_passes.passes.clustering.cost_model import cost_model
from tf_jit_passes.passes.clustering.decluster import decluster
from tf_jit_passes.passes.clustering.mark import mark
from tf_jit_passes.passes.clustering.scope import scope
from tf_jit_passes.passes.core import Cluster, Context, Hooks, Objection, Outline, Run
from tf_jit_passes.passes.core.backend import Compiled
from tf_jit_passes.passes.precision.choosing import FEWEST_WEIGHTS
from tf_jit_passes.passes.xla import lowerings
from tf_jit_passes.passes.xla.encapsulate import encapsulate
from tf_jit_passes.protos.plan_pb2 import Reason, Rewrite
from tf_jit_passes.protos.report_pb2 import Report
from tf_jit_passes.report.observer import Observer, Unit
from tf_jit_passes.report.summary import guessed_shapes
from tf_jit_passes.report.wording import count, first_few

_NOT_CHOSEN = Objection(
    Reason.REASON_UNSPECIFIED,
    "it was left out when the model was optimized, though these options and shapes would compile it",
)
_NARROW_TYPES = {DT_INT8: "int8", DT_BFLOAT16: "bfloat16"}
_NOTE = "The model is optimized already: these are its clusters. To see folds, explain the original."


def reopened(request: Request, observer: Observer) -> Request:
    """The request for the model with its clusters open, and with passes that rewrite nothing."""
    options = request.settings.options
    if options.tune or options.freeze or options.passes or request.settings.replayed is not None:
        raise InputError("the model is optimized already; explain the original to tune, freeze or run passes")
    opened = [open_clusters(to_constants(model)) for model in request.workload.models]
    runs: dict[Run, int] = {}

    def restore(graph: Graph, context: Context) -> bool:
        stored = opened[runs.setdefault(context.run, len(runs))][1]
        _restore(graph, context, stored.get(graph.name, ()), observer)
        return False

    # With `encapsulate` in the list, ops that need a check count as candidates. It finds nothing to do.
    passes = [scope, mark, decluster, cost_model, restore, encapsulate]
    workload = dataclasses.replace(
        request.workload,
        models=request.workload.with_graphs([meta_graph for meta_graph, _ in opened]),
        examples=_with_guarded_shapes(
            request.workload.examples, [c for own in opened[0][1].values() for c in own]
        ),
    )
    return Request(workload, dataclasses.replace(request.settings, passes=passes, hooks=Hooks()))


def narrow_weights_notes(models: Sequence[Model]) -> list[str]:
    """The reasons for each layer's precision are not stored with the model."""
    constants = (
        node.attr["value"]
        for model in models
        for node in all_node_defs(model.meta_graph.graph_def)
        if node.op == "Const" and node.attr["dtype"].type in _NARROW_TYPES
    )
    types = Counter(value.tensor.dtype for value in constants if element_count(value) >= FEWEST_WEIGHTS)
    return [
        f"It has {count(number, 'tensor')} of weights in {_NARROW_TYPES[dtype]}. "
        "To see each layer's precision, explain the original with the same --precision or --plan."
        for dtype, number in types.items()
    ]


def annotate_reopened(report: Report, observer: Observer) -> None:
    """The model's guards already fix its shapes, so a guessed shape affects only the estimates."""
    report.plan.rewrites.extend(rewrite for visit in observer.visits for rewrite in visit.lowered.values())
    report.notes.append(_NOTE)
    if report.guesses:
        report.notes.append(f"The estimates take the shapes to be {first_few(guessed_shapes(report), ' ')}")
    del report.guesses[:]
    report.ClearField("samples_compiled_share")


def _restore(graph: Graph, context: Context, stored: Sequence[StoredCluster], observer: Observer) -> None:
    plan = context.plan
    for node in list(plan.cluster_of):
        plan.leave_out(node, _NOT_CHOSEN)
    clusters: dict[Cluster, StoredCluster] = {}
    for found in stored:
        nodes = [graph.nodes[name] for name in found.nodes]
        where = placement(nodes[-1].device, context.options.device.upper())
        cluster = Cluster(
            where, list(range(len(context.usage.profiles))), pads_batch=found.written.pads_batch
        )
        clusters[cluster] = found
        for node in nodes:
            plan.left_out.pop(node, None)
            plan.assign(node, cluster)
    for cluster, outputs in plan.exports(graph, context.interface.fetched()).items():
        found, written = clusters[cluster], clusters[cluster].written
        outline = Outline(context, list(cluster.nodes), list(outputs))
        shapes = [", ".join(f"{t.name}{describe(dims)}" for t, dims in one.items()) for one in written.shapes]
        context.run.record.add_cluster(
            context, cluster, outline, Compiled(written.name, written.is_checked), shapes
        )
        compiled = (tensor for tensor in written.inputs if tensor.dtype != DT_STRING)
        args = [context.expected[0][graph.nodes[node.name][slot]] for node, slot in compiled]
        observer.units.setdefault(written.name, Unit(found.library, written.name, args + written.sizes))
        for name, form in found.forms.items():
            kind = lowerings.RULES[graph.nodes[name].op].kind
            lowered = Rewrite(kind=kind, detail=f"as {form}", graph=graph.name, nodes=[name])
            observer.visits[-1].lowered[name] = lowered
        for node in cluster.nodes:
            node.set_note(attributes.CLUSTER, written.name)
            if node in context.static.bodies:
                node.set_note(attributes.MUST_COMPILE, True)  # The pipeline must not enter its functions.
    plan.cluster_of.clear()


def _with_guarded_shapes(examples: Examples, clusters: Sequence[StoredCluster]) -> Examples:
    """Unless the user gives shapes, take those that the model was optimized for."""
    guards = sorted(filter(None, (cluster.written.shapes for cluster in clusters)), key=len, reverse=True)
    if examples.keys() or not guards:
        return examples
    complete = [guard for guard in guards if len(guard) == len(guards[0])]
    stated = [
        {name: dims for shapes in profile for name, dims in _of_feeds(shapes).items()}
        for profile in zip(*complete, strict=True)
    ]
    if all(stated):
        return dataclasses.replace(examples, stated=stated)
    # The guards watch only inner tensors. The first size of such a tensor is most often the batch.
    leading = (dims[0] for shapes in guards[0] for dims in list(shapes.values())[:1] if dims)
    return dataclasses.replace(examples, batch_sizes=list(dict.fromkeys(leading)) or examples.batch_sizes)


def _of_feeds(shapes: Mapping[Tensor, Dims]) -> dict[str, Dims]:
    feeds = {behind_identities(tensor).node: dims for tensor, dims in shapes.items()}
    return {node.name: dims for node, dims in feeds.items() if node.op in kinds.PLACEHOLDERS}
