"""Rewrites a loop and its gradient loop, so that XLA can compile the two together.

TensorFlow's forward loop pushes on a stack each value that the gradient needs, weights and shapes included,
and the backward loop pops it. XLA cannot grow a list, and would store the weights once for each pass.
"""

from tf_jit_passes.graph import Graph, Node
from tf_jit_passes.ops import kinds
from tf_jit_passes.passes.core import Context, Feature, declare
from tf_jit_passes.passes.prepare.prune import prune
from tf_jit_passes.passes.rewrites.backprop.list_sums import add_items, fill_zero_lists
from tf_jit_passes.passes.rewrites.backprop.loop_edit import LoopEdit
from tf_jit_passes.passes.rewrites.backprop.pairs import Pair, find_pair
from tf_jit_passes.passes.rewrites.backprop.products import sink_products
from tf_jit_passes.passes.rewrites.backprop.saved_values import SavedValues
from tf_jit_passes.passes.rewrites.open_loop import OpenLoop


@declare(needs=Feature.SOURCE_GRAPH)
def pair_loops(graph: Graph, context: Context) -> bool:
    loops = [node for node in graph if node.op in kinds.LOOPS]
    if len(loops) < 2 or context.usage.differentiable:
        return False
    # New nodes would lie outside a Switch's branch, or read a reference variable at another time.
    if any(node.op in kinds.DATAFLOW_CONTROL or any(t.is_ref for t in node.inputs) for node in graph):
        return False
    # A loop in a gradient of a gradient is the backward loop of one pair and the forward loop of another.
    pairs = [pair for loop in loops if (pair := find_pair(context, loop))]
    ends = [loop for pair in pairs for loop in (pair.forward, pair.backward)]
    pairs = [
        p for p in pairs if ends.count(p.forward) == ends.count(p.backward) == 1 and _permits(context, p)
    ]
    if sum([_read_weights_once(context, pair) for pair in pairs]):
        context.graph_changed()
        pairs = [pair for old in pairs if (pair := find_pair(context, old.backward))]
    edits = [(LoopEdit(context, pair.forward), LoopEdit(context, pair.backward)) for pair in pairs]
    saved = [SavedValues(context, pair, *loops) for pair, loops in zip(pairs, edits, strict=True)]
    for values, (forward, backward) in zip(saved, edits, strict=True):
        values.replace_stacks()
        forward.release_handles()
        add_items(backward)
        fill_zero_lists(context, forward, backward)
    _close(context, [loop for both in edits for loop in both])
    # Only now are the shapes inside the backward loops known.
    backwards = [LoopEdit(context, pair.backward) for pair in pairs]
    for values, backward in zip(saved, backwards, strict=True):
        sink_products(context, values, backward)
    _close(context, backwards)
    return bool(pairs)


def _close(context: Context, loops: list[LoopEdit]) -> None:
    """Closing a loop shows which results of the loops before it have lost their readers."""
    position = {node: index for index, node in enumerate(context.order)}
    for loop in sorted(loops, key=lambda loop: -position[loop.node]):
        loop.close()
        prune(context.graph, context)
    if loops:
        context.graph_changed()


def _permits(context: Context, pair: Pair) -> bool:
    loops: list[Node] = [pair.forward, pair.backward]
    may_compile = context.options.xla and context.options.clustering
    stake = sum(map(context.estimates[0].plain, loops))
    return context.permits("pair_loops", f"{len(pair.stacks)} stacks", loops, stake, may_compile)


def _read_weights_once(context: Context, pair: Pair) -> bool:
    """What every pass pushes alike becomes a variable of the loop, which the backward loop can share."""
    loop = OpenLoop(context, pair.forward)
    pushed = dict.fromkeys(stack.push.inputs[1] for stack in pair.stacks)
    for tensor in (loop.body.nodes[node.name][slot] for node, slot in pushed):
        is_work = loop.passed_in(tensor) is None and loop.static(tensor).value is None
        if is_work and loop.is_invariant(tensor):
            loop.replace(tensor, loop.carry(loop.outside(tensor), loop.static(tensor).shape))
    return loop.close()
