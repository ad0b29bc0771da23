"""Spells every product with a matrix of weights as one plain MatMul on flattened rows.

That is the form which takes in a bias, which siblings share, and which the kernels run best.
"""

import math
import re
from collections.abc import Sequence

import numpy as np

from tf_jit_passes.analysis import describe
from tf_jit_passes.graph import Node, Tensor
from tf_jit_passes.passes.core import Editor, Match, Replacement, rule
from tf_jit_passes.passes.core.patterns import Const, Op, find
from tf_jit_passes.passes.rewrites.folding.channels import FOLDED_TYPES, NARROW_FLOATS

_BATCHED = ("BatchMatMulV2", "BatchMatMulV3")
# Stands for the axes of an ellipsis.
_REST = "."
_SIZES = Op(
    "Pack", *(Op("Prod", Op("GatherV2", Op("Shape", "x"), Const(axes))) for axes in ("kept", "summed"))
)
_TENSORDOTS = (Op("Reshape", Op("Transpose", "x", "order"), _SIZES), Op("Reshape", "x", _SIZES))


@rule("flatten_product", Op(("Einsum", *_BATCHED), "x", Const("weights")))
def flatten_product(match: Match) -> Tensor:
    editor, node, weights = match.editor, match.root, match.root.inputs[1]
    _require_floats(match)
    shape, stored = match.shape(match.x), match.shape(weights) or ()
    match.require(shape is not None and match.shape(node[0]) is not None, "the rank of its input varies")
    arranged = arrangement(node, len(stored)) if stored and 0 not in stored else None
    order, summed = match.require(arranged, "it is no product of the input's last axes with a matrix")
    assert shape is not None
    size, kept = tuple(stored[axis] for axis in order), len(shape) - summed
    is_matrix = len(size) == 2 and summed == 1
    match.require(kept >= 0 and shape[kept:] == size[:summed], "the summed sizes vary, or are broadcast")
    match.require(is_matrix or editor.may_copy(weights), "its weights are large, and others read them too")
    match.detail = f"{node.op} {describe(size)}"
    add, depth, width = match.add, math.prod(size[:summed]), math.prod(size[summed:])
    if not is_matrix:
        weights = add.constant(match.weights.transpose(order).reshape(depth, width))
    product = add(
        "MatMul", _rows(editor, add, match.x, depth), weights, transpose_b=is_matrix and order == [1, 0]
    )
    return _unflattened(add, product, match.x, shape[:kept], size[summed:])


@rule("flatten_product", Op("MatMul", "x", Const("weights"), transpose_a=False))
def simplify_product(match: Match) -> Tensor | None:
    """Transposed weights are stored the plain way, and `tf.tensordot` loses its needless steps."""
    editor, node, weights = match.editor, match.root, match.root.inputs[1]
    size, is_transposed = match.shape(weights) or (), node.spec["transpose_b"].b
    data, match.bypassed = _tensordot_operand(editor, match.x) or (None, [])
    # For one row the transposed form reads the weights in order, and is the quicker.
    turns = is_transposed and (editor.expected(node[0]).shape or (1,))[0] > 1
    turns &= len(editor.readers(weights)) == 1 and editor.may_copy(weights)
    if len(size) != 2 or 0 in size or not (turns or data):
        return None
    _require_floats(match)
    match.require(not data or (match.shape(data) or ())[-1] == size[is_transposed], "the summed size varies")
    match.detail = f"MatMul {describe(size)}"
    weights = match.add.constant(match.weights.T) if turns else weights
    rows = _rows(editor, match.add, data, size[is_transposed]) if data else match.x
    return match.like_root(rows, weights, transpose_b=is_transposed and not turns)


def _require_floats(match: Match) -> None:
    node = match.root
    match.require(len(node.inputs) == 2, "it has more than two operands")
    match.require(
        all(t.dtype == node[0].dtype and t.dtype in FOLDED_TYPES for t in node.inputs), NARROW_FLOATS
    )


def _unflattened(
    add: Replacement, product: Tensor, data: Tensor, kept: Sequence[int], new: Sequence[int]
) -> Tensor:
    """The product with the leading axes of `data`, whose sizes are `kept`, and then the `new` ones."""
    if len(kept) == len(new) == 1:
        return product
    if kept.count(-1) < 2 and 0 not in kept:
        return add("Reshape", product, [*kept, *new])
    leading = add("Slice", add("Shape", data), [0], [len(kept)])
    return add("Reshape", product, add("ConcatV2", leading, new, 0))


def arrangement(node: Node, rank: int) -> tuple[list[int], int] | None:
    """How to order the weights' axes so that the summed ones come first, and how many those are."""
    if node.op in _BATCHED:
        return (
            ([1, 0] if node.spec["adj_y"].b else [0, 1], 1)
            if rank == 2 and not node.spec["adj_x"].b
            else None
        )
    terms = re.split(",|->", node.spec["equation"].s.decode().replace("...", _REST).replace(" ", ""))
    if len(terms) != 3 or any(len(set(term)) < len(term) for term in terms):
        return None
    data, weights, result = terms
    summed = "".join(letter for letter in data if letter in weights)
    kept, new = data[: len(data) - len(summed)], result[len(data) - len(summed) :]
    is_plain = (
        summed and data == kept + summed and result == kept + new and sorted(summed + new) == sorted(weights)
    )
    if not is_plain or _REST in weights or len(weights) != rank:
        return None
    return [weights.index(letter) for letter in summed + new], len(summed)


def _tensordot_operand(editor: Editor, flat: Tensor) -> tuple[Tensor, list[Node]] | None:
    """`x` and the steps from it, if `flat` is `tf.tensordot`'s way to flatten all its axes but the last."""
    found = find(_TENSORDOTS, flat.node, editor.context.interface.fed)
    if (
        found is None
        or len(flat.node.inputs[1].node.inputs) != 2
        or not all(map(editor.is_editable, found.nodes))
    ):
        return None
    data = found.tensors["x"]
    axes = tuple(range(len(editor.static(data).shape or ())))
    gathered = [np.asarray(editor.value(found.constants[name])).tolist() for name in ("kept", "summed")]
    is_in_order = "order" not in found.tensors or editor.static(found.tensors["order"]).value == axes
    are_scalars = all(editor.static(size).shape == () for size in flat.node.inputs[1].node.inputs)
    is_plain = axes and is_in_order and are_scalars and gathered == [list(axes[:-1]), [axes[-1]]]
    return (data, list(found.nodes)) if is_plain else None


def _rows(editor: Editor, add: Replacement, data: Tensor, depth: int) -> Tensor:
    """`data` as a matrix. Products of one tensor share it, and so are siblings."""
    shape = editor.static(data).shape
    if shape is not None and shape[1:] == (depth,):
        return data
    for reader in editor.readers(data):
        if reader.op == "Reshape" and reader.inputs[0] == data and editor.is_editable(reader):
            target = editor.value(reader.inputs[1])
            if target is not None and target.tolist() == [-1, depth] and not editor.waits_of(reader):
                return reader[0]
    return add("Reshape", data, [-1, depth])
