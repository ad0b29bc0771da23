"""The ops that can read narrow weights, and the mark that says that one does.

A marked node keeps its op, so that shapes, clustering and padding treat it as before. No kernel runs it as it
stands: `compiled.py` spells it out for XLA, and `native.py` for TensorFlow's own kernels.
"""

import json
from typing import NamedTuple

from tf_jit_passes.graph import Node, Spec
from tf_jit_passes.ops import attributes
from tf_jit_passes.passes.core import require
from tf_jit_passes.passes.precision.formats import FORMATS, Format, Packing
from tf_jit_passes.passes.rewrites.folding.products import arrangement
from tf_jit_passes.tf_internals.shape_functions import Shape

CONVOLUTION = "Conv2D"
# For each matrix product, the attributes that transpose its operands.
TRANSPOSES = {
    "MatMul": ("transpose_a", "transpose_b"),
    **dict.fromkeys(("BatchMatMulV2", "BatchMatMulV3"), ("adj_x", "adj_y")),
}
PRODUCTS = {CONVOLUTION, "Einsum", *TRANSPOSES}
# A sum of more products of two int8 numbers could overflow an int32.
_DEEPEST = 2**17
# Each tap of a convolution is a few ops for XLA to compile.
_MOST_TAPS = 81


class Mark(NamedTuple):
    form: Format
    packing: Packing
    kernel: str
    # The layer's key, on the one of its products that does most of its work.
    main_of: str = ""

    def put_on(self, node: Node) -> None:
        node.set_note(
            attributes.NARROW, json.dumps([self.form.name, self.packing, self.kernel, self.main_of])
        )

    @classmethod
    def of(cls, node: Node) -> "Mark | None":
        if attributes.NARROW not in node.notes:
            return None
        name, packing, *rest = json.loads(node.text(attributes.NARROW))
        return cls(FORMATS[name], Packing(*map(tuple, packing)), *rest)


def without_leading_ones(shape: tuple[int, ...], rank: int = 2) -> tuple[int, ...]:
    while len(shape) > rank and shape[0] == 1:
        shape = shape[1:]
    return shape


def packing_for(node: Node, data: Shape, weights: tuple[int, ...]) -> Packing:
    """For a product whose operands always have these shapes. It says with `require` why there is none."""
    spec = node.spec
    require(len(node.inputs) == 2 and node.inputs[0].dtype == node[0].dtype, f"its {node.op} mixes types")
    if node.op == CONVOLUTION:
        require(spec["data_format"].s == b"NHWC" and len(weights) == 4, "its channels do not come last")
        require(data and data[-1] == weights[2], "it has groups, or its channels vary")
        require(weights[0] * weights[1] <= _MOST_TAPS, f"its window has over {_MOST_TAPS} taps")
        packing = Packing(weights, (3,), (0, 1, 2))
    elif node.op == "Einsum":
        order, count = require(arrangement(node, len(weights)), "its Einsum is no product with a matrix")
        packing = Packing(weights, tuple(order[count:]), tuple(order[:count]))
        is_exact = data and list(data[-count:]) == packing.sizes(packing.summed)
        require(is_exact and packing.channels, "the summed sizes vary, or are broadcast")
    else:
        left, right = (spec[name].b for name in TRANSPOSES[node.op])
        matrix = without_leading_ones(weights)
        require(not left, "its input is transposed")
        require(len(matrix) == 2 and max(len(data or ()), 2) >= len(weights), "it is a batch of matrices")
        packing = Packing(matrix, (0,), (1,)) if right else Packing(matrix, (1,), (0,))
    require(packing.depth <= _DEEPEST, "its sums could overflow")
    return packing


def row_axes(spec: Spec, packing: Packing) -> list[int]:
    """The axes of the input that share one scale: all that a sum of the op reaches along."""
    if spec.op == CONVOLUTION:
        return [axis for axis in (1, 2) if packing.shape[axis - 1] > 1] + [3]
    return list(range(-len(packing.summed), 0))
