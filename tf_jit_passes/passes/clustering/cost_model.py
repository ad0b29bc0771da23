"""Decides what is worth compiling.

On a CPU, XLA gains by fusing loops and by saving TensorFlow's overhead for each op, and loses where
TensorFlow has a tuned library kernel. The marker tries the alternatives from here, and this pass
then drops each cluster that does not clearly pay. On a GPU we keep to TensorFlow's own rule, that
any legal cluster of the minimum size pays; that rule is unmeasured.
"""

from collections.abc import Collection, Iterator, Sequence

from tf_jit_passes.analysis import describe, is_compiled_call
from tf_jit_passes.graph import Graph, Node, Tensor, is_weights
from tf_jit_passes.ops import attributes, cost, kinds
from tf_jit_passes.passes.core import OFF, ON, Cluster, Context, Feature, GraphPlan, Objection, declare
from tf_jit_passes.protos.plan_pb2 import Reason

# The estimates are rough, so a cluster must promise to take at most this share of the time.
_MARGIN = 0.9
# Together they must save this share of the graph's time, to be worth compiling when the model loads.
_LEAST_SAVING = 0.05

_FOLDED = Objection(Reason.CONSTANT, "TensorFlow computes it once, when it loads the graph")
_TRIFLING = Objection(
    Reason.NO_GAIN, f"all clusters together would save under {_LEAST_SAVING:.0%} of the time"
)
_SLOWER = Objection(Reason.FASTER_IN_TENSORFLOW, "XLA's code for it is slower than TensorFlow's kernel")
_TUNED = Objection(Reason.FASTER_IN_TENSORFLOW, "its tuned kernel gains more than fusing around it would")
_FUSED = Objection(Reason.FASTER_IN_TENSORFLOW, "TensorFlow fuses it into the kernel before it")
_TIMED = Objection(Reason.FASTER_IN_TENSORFLOW, "tuning timed the model with it outside, and that was faster")
# What a tuner may ask for. Only under the first must a cluster promise a gain.
_STRATEGIES = ("estimated", "whole", "with_kernels", "around_kernels", "none")
_NOT_REPEATED = (Reason.RUNS_ONCE, Reason.CONSTANT)


@declare(needs=Feature.PLAN, provides=Feature.COST_MODEL)
def cost_model(graph: Graph, context: Context) -> bool:
    if not must_promise_gain(context):
        return False
    plan = context.plan
    for cluster, exported in plan.exports(graph, context.interface.fetched()).items():
        if _is_settled(cluster):
            continue
        times = [_times(context, cluster, exported, profile) for profile in cluster.profiles]
        paying = [
            p for p, (plain, compiled) in zip(cluster.profiles, times, strict=True) if _pays(plain, compiled)
        ]
        if paying:
            cluster.profiles = paying
        else:
            plain, compiled = times[0]
            detail = f"its cluster would take about {compiled:.0f} µs, against {plain:.0f} µs"
            plan.dissolve(cluster, Objection(Reason.NO_GAIN, detail))
    optional = [c for c in plan.clusters() if not (_is_settled(c) or _has_narrow_product(context, c))]
    if optional and not any(_matters(context, profile) for profile in range(len(context.usage.profiles))):
        for cluster in optional:
            plan.dissolve(cluster, _TRIFLING)
    return False


def alternatives(context: Context, nodes: Sequence[Node]) -> Iterator[dict[Node, Objection]]:
    """Sets of nodes to keep out, each worth a try."""
    if not context.options.cost_model or not context.run.has(Feature.COST_MODEL):
        yield {}
        return
    vetoes = dict.fromkeys(_folded(context).intersection(nodes), _FOLDED)
    strategy = _strategy(context)
    if strategy == "none":
        yield {**dict.fromkeys(nodes, _TIMED), **vetoes}
        return
    if strategy == "whole":
        yield vetoes
        return
    nodes = [node for node in nodes if not context.is_on_gpu(node)]
    rest = [node for node in nodes if node not in vetoes]
    vetoes.update({node: objection for node in rest if (objection := _own_objection(context, node))})
    if strategy != "around_kernels":
        yield _with_epilogues(context, nodes, vetoes)
    heavy = {node: _TUNED for node in rest if _is_kernel(context, node) and node not in vetoes}
    if strategy == "around_kernels" or (heavy and strategy == "estimated"):
        yield _with_epilogues(context, nodes, {**vetoes, **heavy})


def _strategy(context: Context) -> str:
    return context.choose("clustering", "", _STRATEGIES, stake=0)


def _own_objection(context: Context, node: Node) -> Objection | None:
    """A tuner may put all the library kernels or slow ops of one type and size in or out."""
    estimates = context.estimates[0]
    loses = estimates.loses(node)
    if not (loses or cost.family(node.op).heavy or node.op in kinds.LOOPS):
        return None
    shapes = (describe(fact.shape) for fact in context.expected[0].inputs(node) if fact.size > 4)
    options = (OFF, ON) if loses else (ON, OFF)
    answer = context.choose(f"compile_{node.op}", " ".join(shapes), options, estimates.plain(node))
    return None if answer == ON else _SLOWER if loses else _TIMED


def _is_kernel(context: Context, node: Node) -> bool:
    """A depthwise convolution is no longer one when it is lowered to loops that fuse."""
    form = context.backend.estimate(node, context.expected[0])
    return cost.family(node.op).heavy and not (form and form.fuses)


def total_gain(context: Context, plan: GraphPlan, profile: int = 0) -> float:
    """The microseconds that the CPU clusters which pay would save, for one set of expected shapes."""
    exports = plan.exports(context.graph, context.interface.fetched())
    on_cpu = (cluster for cluster in exports if not cluster.placement.is_gpu)
    times = (_times(context, cluster, exports[cluster], profile) for cluster in on_cpu)
    return sum(plain - compiled for plain, compiled in times if _pays(plain, compiled))


def _matters(context: Context, profile: int) -> bool:
    once = {node for node, objection in context.plan.left_out.items() if objection.reason in _NOT_REPEATED}
    counted = (node for node in context.graph if node not in once and not context.is_on_gpu(node))
    total = sum(map(context.estimates[profile].plain, counted))
    return total_gain(context, context.plan, profile) >= _LEAST_SAVING * total


def must_promise_gain(context: Context) -> bool:
    return context.options.cost_model and _strategy(context) == "estimated"


def _is_settled(cluster: Cluster) -> bool:
    return cluster.forced or cluster.placement.is_gpu


def _has_narrow_product(context: Context, cluster: Cluster) -> bool:
    """Outside a cluster it would be slower than in the original model."""
    return bool(context.run.record.plan.layers) and any(attributes.NARROW in n.notes for n in cluster.nodes)


def _pays(plain: float, compiled: float) -> bool:
    return compiled <= _MARGIN * plain


def _times(
    context: Context, cluster: Cluster, exported: Collection[Tensor], profile: int
) -> tuple[float, float]:
    estimates = context.estimates[profile]
    # The user's own compiled calls take as long either way, so they need no margin.
    same = sum(
        estimates.plain(node) - cost.LAUNCH_OVERHEAD for node in cluster.nodes if is_compiled_call(node)
    )
    compiled = estimates.compiled(cluster.nodes, exported)
    if context.is_bounded:
        ends = {t for node in cluster.nodes for t in node.inputs if t.node not in cluster.nodes}.union(
            exported
        )
        copies = [estimates.byte_count(tensor) for tensor in ends if not context.static[tensor].has_shape]
        compiled += sum(cost.PADDING_OVERHEAD + size * cost.RESULT_BYTE for size in copies)
    return sum(map(estimates.plain, cluster.nodes)) - same, compiled - same


def _folded(context: Context) -> set[Node]:
    """What Grappler computes ahead of time. Small constants are not listed: a cluster takes them along."""
    constant: set[Node] = set()
    library, fed = context.graph.library, context.interface.fed
    for node in context.order:
        if node.name in fed or node.op in kinds.FEEDS or library.is_stateful(node.spec):
            continue
        if node.op == "Const" or (node.inputs and all(tensor[0] in constant for tensor in node.inputs)):
            constant.add(node)
    # XLA folds small ones too, and a Fill costs it nothing.
    large = {node for node in constant if is_weights(node)}
    for node in context.order if large else ():
        if node in constant and any(tensor[0] in large for tensor in node.inputs):
            large.add(node)
    return large


def _with_epilogues(
    context: Context, nodes: Sequence[Node], vetoes: dict[Node, Objection]
) -> dict[Node, Objection]:
    """Leave each native kernel the bias and the activation that Grappler fuses into it."""
    free = set(nodes).difference(vetoes)
    kernels = {node for node in context.order if cost.family(node.op).heavy and node not in free}
    found = dict(vetoes)
    for ops in cost.EPILOGUE if kernels else ():
        kernels = {node for node in free if node.op in ops and node.inputs[0].node in kernels}
        found.update(dict.fromkeys(kernels, _FUSED))
    return found
