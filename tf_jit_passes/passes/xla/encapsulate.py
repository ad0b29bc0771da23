"""Replaces each cluster by a call that XLA must compile."""

from tf_jit_passes.graph import Graph, Node, Tensor
from tf_jit_passes.ops import attributes
from tf_jit_passes.passes.core import Cluster, Context, Feature, Objection, declare, outlines
from tf_jit_passes.passes.rewrites.later_outputs import shield_later_outputs
from tf_jit_passes.passes.xla.padding import BucketGuard
from tf_jit_passes.passes.xla.written_cluster import ClusterWriter
from tf_jit_passes.protos.plan_pb2 import Reason

_UNBOUNDED = Objection(
    Reason.DATA_DEPENDENT_SHAPE, "XLA would compile its cluster again for each value of an input"
)
_OUTBID = Objection(Reason.NO_GAIN, "its cluster gains nothing in the buckets that calls would take")
_UNUSED = Objection(Reason.TOO_SMALL, "its cluster has no result and no effect")


@declare(needs=Feature.PLAN | Feature.SOURCE_GRAPH, provides=Feature.WRITTEN_CLUSTERS)
def encapsulate(graph: Graph, context: Context) -> bool:
    context.backend.prepare()
    plan, fetched = context.plan, context.interface.fetched()
    writers = {}
    for cluster, outline in outlines(context, fetched):
        writer = ClusterWriter(context, cluster, outline)
        if objection := _objection(context, cluster, writer):
            plan.dissolve(cluster, objection)
        else:
            writers[cluster] = writer

    tensors: dict[Tensor, Tensor] = {}
    controls: dict[Node, Node] = {}
    for cluster, writer in writers.items():
        node, outline = writer.write(graph), writer.outline
        # Later inference takes the results from here, and need not look into the functions.
        views = (context.static, *context.expected)
        context.usage.settled[node] = [tuple(facts[tensor] for tensor in outline.outputs) for facts in views]
        if isinstance(writer.guard, BucketGuard):
            cluster.profiles = writer.guard.served
            context.run.record.routes += [writer.guard.routes] * bool(context.usage.weight)
        shapes = writer.guard.describe() if writer.guard else []
        context.run.record.add_cluster(context, cluster, outline, writer.compiled, shapes)
        tensors.update(zip(outline.outputs, node.outputs, strict=True))
        controls.update(dict.fromkeys(cluster.nodes, node))
    graph.remove(controls)
    for member in (member for member in controls if member.name in fetched):
        # A fetch without outputs, such as a train op, is an effect.
        stub = graph.keep_name(member.name, member.outputs, [] if member.outputs else [member])
        stub.notes = {key: value for key, value in member.notes.items() if key == attributes.OUTPUT_SHAPES}
    graph.rewire(tensors, controls)
    shield_later_outputs(graph, set(controls.values()))
    plan.cluster_of.clear()
    return bool(writers)


def _objection(context: Context, cluster: Cluster, writer: ClusterWriter) -> Objection | None:
    outline = writer.outline
    if not outline.outputs and not any(context.run.effects(node.spec) for node in outline.nodes):
        return _UNUSED
    if not writer.is_possible:
        return _UNBOUNDED
    if isinstance(writer.guard, BucketGuard) and not writer.guard.compiled:
        return _OUTBID
    inputs, library = outline.compiled_inputs, context.graph.library
    if inputs != context.facts.loose.watched(inputs):  # Without its shapes there is nothing to try.
        return None
    for args in writer.arguments():
        if error := context.run.hooks.compile_error(library, writer.compiled.function, args):
            return Objection(Reason.COMPILATION_FAILED, error)
    return None
