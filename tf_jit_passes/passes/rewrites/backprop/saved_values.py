"""Gives the backward loop the values of each forward pass without a stack.

A value that follows from the pass's number is computed again. Any other is saved in a list with one item
for each pass, whose length is known before the loops start.
"""

import functools

import numpy as np
from tensorflow.core.framework.types_pb2 import DT_INT32, DT_VARIANT

from tf_jit_passes.analysis import is_complete, topological_order
from tf_jit_passes.graph import Node, Tensor, behind_identities
from tf_jit_passes.passes.core import Context
from tf_jit_passes.passes.rewrites.backprop.loop_edit import LoopEdit
from tf_jit_passes.passes.rewrites.backprop.pairs import Pair, source
from tf_jit_passes.tf_internals.shape_functions import Shape

# Running these again costs less than saving their result.
_REPEATED = {"Const", "Identity", "TensorListGetItem", "Tile", "Pack", "AddV2", "Sub", "Cast"}
_DEEPEST = 12
_OF_SHAPE = {"Shape", "Size"}


class SavedValues:
    def __init__(self, context: Context, pair: Pair, forward: LoopEdit, backward: LoopEdit) -> None:
        self._context, self._pair, self._forward, self._backward = context, pair, forward, backward
        self._counters = {forward.body.args[at]: counter for at, counter in pair.counting.counters.items()}
        self._pushed = {behind_identities(forward.own(stack.push.inputs[1])) for stack in pair.stacks}
        self._restored: dict[Tensor, Tensor] = {}
        self._shapes: dict[Tensor, Tensor] = {}
        self._repeatable = self._following_from_pass()
        self.trips = self._trips()
        # The backward loop's limit is now known ahead of the forward loop, and so is its time.
        backward.node.inputs[pair.limit] = self.trips
        backward.node.controls.append(forward.node)
        last = backward.carry(backward.outside("Sub", self.trips, 1), ())
        # In the backward loop: the number of the forward pass that it is at.
        self.index = backward.inside("Sub", last, backward.body.args[pair.counter][0])
        # By the name of a tensor of the backward loop: its values on all passes, in the forward order.
        self.wholes: dict[str, Tensor] = {}

    def replace_stacks(self) -> None:
        moves = {}
        for stack in self._pair.stacks:
            value = behind_identities(self._forward.own(stack.push.inputs[1]))
            if value.dtype != DT_VARIANT:
                moves[self._backward.own(stack.pop[1])] = self._restore(value)
        self._backward.body.rewire(moves, {})

    def _trips(self) -> Tensor:
        add, counted = self._forward.outside, self._pair.counting
        limits = dict.fromkeys((self._forward.node.inputs[at], start) for at, start in counted.limits)
        # The limit is raised first, so that the difference cannot wrap round.
        bounds = [add("Sub", add("Maximum", limit, start), start) for limit, start in limits]
        bounds += [add.constant(min(counted.passes))] if counted.passes else []
        return functools.reduce(functools.partial(add, "Minimum"), bounds)

    def _restore(self, value: Tensor) -> Tensor:
        """A tensor of the forward loop, in the backward one."""
        if value not in self._restored:
            self._restored[value] = self._new_value(value)
        return self._restored[value]

    def _new_value(self, value: Tensor) -> Tensor:
        forward, backward, node = self._forward, self._backward, value.node
        add, fact = backward.inside, forward.static(value)
        if (known := fact.array(value.dtype)) is not None:
            return add.constant(known)
        if (outer := forward.start(value)) is not None:
            return backward.carry(self._own_list(outer), fact.shape)
        if node in self._counters:
            start, step = self._counters[node]
            scaled = self.index if step == 1 else add("Mul", self.index, step)
            return add("AddV2", scaled, start) if start else scaled
        if node in self._repeatable:
            return self._again(node, list(map(self._restore, node.inputs)))[value.slot]
        if node.op in _OF_SHAPE and forward.static(node.inputs[0]).shape is not None:
            return self._measured(node, behind_identities(node.inputs[0]))
        return self._through_list(value, fact.shape)

    def _measured(self, node: Node, tensor: Tensor) -> Tensor:
        """XLA needs a shape as a constant, which the value of an item is not, but the shape of an item is."""
        if tensor in self._pushed or tensor.node in self._repeatable:
            return self._again(node, [self._restore(tensor)])[0]
        if tensor not in self._shapes:
            # A tensor with one more axis, of size 0, keeps the shape and takes no memory.
            add, shape = self._forward.inside, self._forward.static(tensor).shape or ()
            sizes = add("ConcatV2", add("Shape", tensor), [0], 0)
            hollow = self._through_list(add("Fill", sizes, add.constant(0, np.float32)), (*shape, 0))
            add = self._backward.inside
            self._shapes[tensor] = add("Slice", add("Shape", hollow), [0], [len(shape)])
        add, sizes = self._backward.inside, self._shapes[tensor]
        sizes = sizes if node[0].dtype == DT_INT32 else add("Cast", sizes, DstT=node[0].dtype)
        return sizes if node.op == "Shape" else add("Prod", sizes, 0)

    def _through_list(self, value: Tensor, shape: Shape) -> Tensor:
        counter = next(arg for arg, found in self._counters.items() if found == (0, 1))
        items = listed(self._forward, value, counter[0], self.trips, shape)
        whole = None
        if is_complete(shape):
            # A tensor can pass between clusters, and a list cannot. Within one, neither op copies.
            whole = stacked(self._forward, items, value.dtype, shape)
            items = self._backward.outside("TensorListFromTensor", whole, _spelled(shape))
        inputs = self._backward.carry(items, ()), self.index, _spelled(shape)
        item = self._backward.inside("TensorListGetItem", *inputs, element_dtype=value.dtype)
        if whole:
            self.wholes[item.name] = whole
        return item

    def _own_list(self, outer: Tensor) -> Tensor:
        """Loops that share a list must share a cluster."""
        made = source(self._context, outer).node
        if made.op != "TensorListFromTensor" or self._context.interface.is_fixed(made):
            return outer
        return self._context.graph.copy(made, f"{made.name}/again")[0]

    def _following_from_pass(self) -> set[Node]:
        """The nodes that a few cheap ops compute from the counters and from what never changes."""
        forward = self._forward
        depths = {arg: 0 for arg in forward.body.args if arg in self._counters or forward.start(arg[0])}
        for node in topological_order(forward.body):
            depth = 1 + max((depths.get(tensor.node, _DEEPEST) for tensor in node.inputs), default=0)
            if node.op in _REPEATED and depth <= _DEEPEST:
                depths[node] = depth
        return set(depths)

    def _again(self, node: Node, inputs: list[Tensor]) -> Node:
        return self._backward.body.insert(Node(f"paired/{node.name}", node.spec, inputs, (), node.device))


def listed(loop: LoopEdit, value: Tensor, index: Tensor, trips: Tensor, shape: Shape) -> Tensor:
    """The list, after the loop, of the value that each pass had."""
    empty = loop.outside("TensorListReserve", _spelled(shape), trips, element_dtype=value.dtype)
    position = loop.add_variable(empty, ())
    loop.update(position, loop.inside("TensorListSetItem", loop.body.args[position][0], index, value))
    return loop.node[position]


def stacked(loop: LoopEdit, items: Tensor, dtype: int, shape: Shape) -> Tensor:
    return loop.outside("TensorListStack", items, _spelled(shape), element_dtype=dtype)


def _spelled(shape: Shape) -> np.ndarray:
    return np.array(-1 if shape is None else shape, np.int32)
