"""Recognizes the gradient of a loop, and the stacks through which it gets the loop's values."""

from typing import NamedTuple

from tf_jit_passes.analysis.counters import Counter, Counting, counting, loop_functions, scalar
from tf_jit_passes.graph import Node, Tensor, behind_identities
from tf_jit_passes.ops import kinds
from tf_jit_passes.passes.core import Context
from tf_jit_passes.passes.rewrites.open_loop import is_movable

_FROM_ZERO = Counter(start=0, step=1)


class Stack(NamedTuple):
    """It starts empty, each forward pass pushes one item, and each backward pass pops one."""

    empty: Node
    push: Node
    pop: Node


class Pair(NamedTuple):
    """Two loops that run equally often."""

    forward: Node
    backward: Node
    counting: Counting
    # Among the backward loop's variables: the number of passes so far, and the number in all.
    counter: int
    limit: int
    stacks: list[Stack]


def find_pair(context: Context, backward: Node) -> Pair | None:
    static = context.static
    own = counting(backward, static) if is_movable(context, backward) else None
    if own is None or own.passes or len(own.limits) != 1 or own.limits[0][1] != 0:
        return None
    limit = own.limits[0][0]
    forward, slot = source(context, backward.inputs[limit])
    if forward.op not in kinds.LOOPS or not is_movable(context, forward) or forward.device != backward.device:
        return None
    counted = counting(forward, static)
    counter = next((position for position, found in own.counters.items() if found == _FROM_ZERO), None)
    if counted is None or counted.counters.get(slot) != _FROM_ZERO or counter is None:
        return None
    found = (_stack(context, forward, backward, position) for position in range(len(backward.inputs)))
    stacks = [stack for stack in found if stack and _has_room(context, stack.empty, forward, counted)]
    return Pair(forward, backward, counted, counter, limit, stacks) if stacks else None


def source(context: Context, tensor: Tensor) -> Tensor:
    return behind_identities(tensor, context.interface.fed)


def _stack(context: Context, forward: Node, backward: Node, position: int) -> Stack | None:
    loop, slot = source(context, backward.inputs[position])
    if loop is not forward:
        return None
    empty = source(context, forward.inputs[slot]).node
    push = _update(context, forward, slot, "TensorListPushBack")
    pop = _update(context, backward, position, "TensorListPopBack")
    is_empty = empty.op == "EmptyTensorList" and not context.interface.is_fixed(empty)
    return Stack(empty, push, pop) if is_empty and push and pop else None


def _update(context: Context, loop: Node, position: int, op: str) -> Node | None:
    """The node that makes a variable's next value of its last, if it has this op."""
    body = loop_functions(loop, context.static)[1].graph
    node, slot = behind_identities(body.results[position].inputs[0])
    is_update = node.op == op and not slot and behind_identities(node.inputs[0]).node is body.args[position]
    return node if is_update else None


def _has_room(context: Context, empty: Node, forward: Node, counted: Counting) -> bool:
    """Pushing past a stack's capacity is an error, which must stay one."""
    capacity = source(context, empty.inputs[1])
    if any(source(context, forward.inputs[at]) == capacity and start >= 0 for at, start in counted.limits):
        return True
    most = scalar(capacity, context.static)
    return most is not None and (most == -1 or any(passes <= most for passes in counted.passes))
