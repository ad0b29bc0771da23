"""Replaces the arithmetic on whole lists with which TensorFlow differentiates reading an item."""

from tensorflow.core.framework.types_pb2 import DT_VARIANT

from tf_jit_passes.graph import Node, Tensor, behind_identities
from tf_jit_passes.passes.core import Context
from tf_jit_passes.passes.rewrites.backprop.loop_edit import LoopEdit
from tf_jit_passes.passes.rewrites.backprop.pairs import source


def add_items(backward: LoopEdit) -> None:
    """Adding a list that holds one item becomes adding to that item, and no longer visits all the others."""
    add = backward.inside
    for node in [node for node in backward.body if node.op == "AddN" and node[0].dtype == DT_VARIANT]:
        writes = [write for tensor in node.inputs if (write := _only_write(tensor))]
        others = [tensor for tensor in node.inputs if not _only_write(tensor)]
        if len(others) != 1 or not writes:
            continue
        (total,) = others
        for write in writes:
            _, index, item = write.inputs
            old = add("TensorListGetItem", total, index, add("Shape", item), element_dtype=item.dtype)
            total = add("TensorListSetItem", total, index, add("AddV2", old, item))
        backward.body.respell(node, "Identity", [total])


def _only_write(tensor: Tensor) -> Node | None:
    """For the gradient of a read: a write to a new list, which has the length of the list that was read."""
    node = behind_identities(tensor).node
    is_write = node.op == "TensorListSetItem" and not node.spec["resize_if_index_out_of_bounds"].b
    is_first = is_write and behind_identities(node.inputs[0]).node.op == "TensorListReserve"
    return node if is_first and not node.controls else None


def fill_zero_lists(context: Context, forward: LoopEdit, backward: LoopEdit) -> None:
    """The gradient of a list starts as zeros like its items."""
    add = backward.outside
    for position, start in enumerate(backward.node.inputs):
        zeros = source(context, start).node
        if zeros.op != "ZerosLike" or start.dtype != DT_VARIANT or context.interface.is_fixed(zeros):
            continue
        loop, slot = source(context, zeros.inputs[0])
        made = source(context, loop.inputs[slot]).node if loop is forward.node else loop
        if context.interface.is_fixed(made):
            continue
        is_unchanged = loop is not forward.node or forward.start(forward.body.args[slot][0]) is not None
        if made.op == "TensorListFromTensor" and is_unchanged:
            items, shape = made.inputs
            backward.node.inputs[position] = add("TensorListFromTensor", add("ZerosLike", items), shape)
        elif made.op == "TensorListReserve" and _is_only_indexed(forward, backward, slot, position):
            backward.node.inputs[position] = context.graph.copy(made, f"{zeros.name}/unset")[0]


def _is_only_indexed(forward: LoopEdit, backward: LoopEdit, slot: int, position: int) -> bool:
    """Then the list keeps its length, and an item that was never set reads as zeros."""
    return not backward.is_read(position) and _writes_only(forward, slot) and _writes_only(backward, position)


def _writes_only(loop: LoopEdit, position: int) -> bool:
    node = behind_identities(loop.body.results[position].inputs[0]).node
    while node.op == "TensorListSetItem" and not node.spec["resize_if_index_out_of_bounds"].b:
        node = behind_identities(node.inputs[0]).node
    return node is loop.body.args[position]
