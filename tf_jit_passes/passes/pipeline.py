"""Runs the passes over a graph, and then over the functions that its remaining nodes call."""

from collections.abc import Sequence

from tf_jit_passes.analysis import is_compiled_call
from tf_jit_passes.errors import InputError
from tf_jit_passes.graph import Node
from tf_jit_passes.ops import attributes, kinds
from tf_jit_passes.passes.clustering.chunk_loops import chunk_loops
from tf_jit_passes.passes.clustering.cost_model import cost_model
from tf_jit_passes.passes.clustering.decluster import decluster
from tf_jit_passes.passes.clustering.increase_dynamism import increase_dynamism
from tf_jit_passes.passes.clustering.mark import mark
from tf_jit_passes.passes.clustering.scope import scope
from tf_jit_passes.passes.core import Context, Feature, Pass, needs, provides
from tf_jit_passes.passes.core.bodies import body_context
from tf_jit_passes.passes.freezing.freeze import freeze
from tf_jit_passes.passes.outside import outside_compilation, xla_computations
from tf_jit_passes.passes.precision import finish_products, lower_precision
from tf_jit_passes.passes.prepare.clone_constants import clone_constants
from tf_jit_passes.passes.prepare.infer_shapes import infer_shapes
from tf_jit_passes.passes.prepare.inline import inline
from tf_jit_passes.passes.prepare.prune import prune
from tf_jit_passes.passes.prepare.unwrap import unwrap
from tf_jit_passes.passes.rewrites.backprop import pair_loops
from tf_jit_passes.passes.rewrites.fitting import fit_kernels
from tf_jit_passes.passes.rewrites.folding import fold
from tf_jit_passes.passes.rewrites.hoist import hoist
from tf_jit_passes.passes.rewrites.siblings import fuse_siblings
from tf_jit_passes.passes.rewrites.sparing import spare_weights
from tf_jit_passes.passes.rewrites.sparse import shorten_sparse
from tf_jit_passes.passes.rewrites.stabilize import stabilize
from tf_jit_passes.passes.xla.early_draws import draw_early
from tf_jit_passes.passes.xla.encapsulate import encapsulate
from tf_jit_passes.passes.xla.marks import read_marks, write_marks
from tf_jit_passes.protos.plan_pb2 import Plan, Reason

DEFAULT_PASSES: tuple[Pass, ...] = (
    xla_computations, inline, unwrap, freeze, prune, stabilize, spare_weights, draw_early, pair_loops, hoist,
    shorten_sparse, fold, fuse_siblings, lower_precision, chunk_loops, clone_constants, outside_compilation,
    infer_shapes, scope, mark, increase_dynamism, decluster, cost_model, encapsulate, fit_kernels,
)  # fmt: skip
_BY_NAME = {step.__name__: step for step in DEFAULT_PASSES}
# With one of these reasons against a call or loop, its body is not ours to change either.
_CLOSED = {Reason.RUNS_ONCE, Reason.USER_CHOICE, Reason.ALREADY_COMPILED}
# Without a cluster these rewrites gain nothing. Grappler stabilizes a graph that is left as it was.
_ONLY_FOR_CLUSTERS = {"stabilize", "early_draw"}
_KEPT_BY_NAME = {"api_implements", "_implements", attributes.MUST_COMPILE}


def resolve_passes(passes: Sequence[str | Pass]) -> list[Pass]:
    for step in passes:
        if isinstance(step, str) and step not in _BY_NAME:
            raise InputError(f"there is no pass {step!r}; the passes are {', '.join(_BY_NAME)}")
    return [_BY_NAME[step] if isinstance(step, str) else step for step in passes or DEFAULT_PASSES]


def run_pipeline(context: Context) -> bool:
    """Rewrite `context.graph`. Says whether the result is worth keeping over the original."""
    graph, run = context.graph, context.run
    if any(attributes.ENCAPSULATED in node.notes for node in graph):
        run.record.already_optimized = True
        return False
    changes_before = _gains(run.record.plan)
    run.note_devices(node.device for node in graph)
    has_plan = False
    for step in run.passes:
        # If no pass has made a plan, the graph's own attributes spell it out.
        if needs(step, Feature.PLAN) and not has_plan:
            read_marks(graph, context)
        has_plan |= needs(step, Feature.PLAN) or provides(step, Feature.PLAN)
        _run_pass(step, context)
    write_marks(graph, context)
    opened = [node for node in context.static.bodies if _is_open(context, node)]
    run.record.add_left_out(context, set(opened))
    for node in opened:
        _optimize_bodies(context, node)
    finish_products(graph, context)
    if _gains(run.record.plan) > changes_before or tuple(run.passes) != DEFAULT_PASSES:
        return True
    return any(map(run.analyses.host_code.reaches, graph))  # They have been placed on the host.


def _run_pass(step: Pass, context: Context) -> None:
    context.run.hooks.before_pass(step, context)
    try:
        if step(context.graph, context):
            context.graph_changed()
    except Exception as error:
        where = f"in the pass {step.__name__}, on {context.graph.name or 'the main graph'}"
        vars(error).setdefault("__notes__", []).append(where)  # Python 3.10 has no `add_note`.
        raise
    context.run.hooks.after_pass(step, context)


def _gains(plan: Plan) -> int:
    """The changes that make a graph faster."""
    return len(plan.clusters) + sum(rewrite.kind not in _ONLY_FOR_CLUSTERS for rewrite in plan.rewrites)


def _optimize_bodies(context: Context, caller: Node) -> None:
    """Optimize what a call, loop or conditional runs. Others may share the function, so it is copied."""
    library = context.graph.library
    copies = []
    for view in context.facts.view.bodies(caller):
        name = view.static.graph.name
        in_place = name in context.usage.named_functions
        if in_place and name in context.run.visited:
            continue
        context.run.visited.add(name)
        body = library.editable_body(name)
        if run_pipeline(body_context(context, caller, body, view)):
            if in_place:
                library.replace(body)
            else:
                copies.append(body)
    library.call_copies(caller, "optimized", copies)


def _is_open(context: Context, node: Node) -> bool:
    objection = context.plan.left_out.get(node)
    library = context.graph.library
    if is_compiled_call(node) or node in context.plan.cluster_of:
        return False
    if attributes.OUTSIDE_COMPILATION in node.notes:
        return False
    is_wanted = context.run.analyses.host_code.is_inside(
        node
    ) or context.run.analyses.user_computations.is_inside(node)
    is_off = not (context.options.clustering and context.options.xla)  # Then USER_CHOICE is not about it.
    if (
        objection
        and objection.reason in _CLOSED
        and not is_wanted
        and not (is_off and objection.reason == Reason.USER_CHOICE)
    ):
        return False
    if context.usage.differentiable and (node.op in kinds.LOOPS or node.op in kinds.CONDITIONALS):
        return False
    # A function that TensorFlow swaps or differentiates by name must keep that name.
    callees = library.callees(node.spec)
    return not any(
        context.must_keep(name) or _KEPT_BY_NAME & {*library.functions[name].attr} for name in callees
    )
