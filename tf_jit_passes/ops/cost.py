"""What one op costs on a CPU, in TensorFlow's kernels and in XLA's code.

The figures are from two x86-64 cores, in microseconds unless noted; benchmarks/op_costs.py measures them.
Only their ratios matter.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

from tf_jit_passes.graph import Spec

Dims = tuple[int, ...]

# Scheduling one op and allocating its outputs.
OP_OVERHEAD = 0.5
# Scheduling one op that computes nothing.
FREE_OP_OVERHEAD = 0.2
# One pass round a loop: TensorFlow's for each loop variable, and XLA's in all.
LOOP_VARIABLE_OVERHEAD = 1.5
COMPILED_LOOP_OVERHEAD = 1.0
# Entering a compiled cluster through its guard, handing it each tensor, and starting each of its kernels.
LAUNCH_OVERHEAD = 40.0
ARGUMENT_OVERHEAD = 0.5
KERNEL_OVERHEAD = 0.3
# Padding one input of a cluster, or trimming one result, beside the time for the bytes.
PADDING_OVERHEAD = 5.0
# Reading or writing one byte. Looking at one in a run-time check. Allocating one for a cluster's result,
# which cannot reuse an input's buffer as TensorFlow's kernels do.
BYTE = 1.5e-5
CHECKED_BYTE = 5e-5
RESULT_BYTE = 6e-5
# Writing one in TensorFlow's kernel where an operand is broadcast along some axis.
BROADCAST_BYTE = 3e-5
# Reading one of a weight that no cache holds.
STREAMED_BYTE = 8e-5
# Making one from int8 or bfloat16 in TensorFlow's kernels.
WIDENED_BYTE = 1e-4
# Touching one in memory that is mapped anew.
FAULTED_BYTE = 5e-4
# The figures for exp, tanh and the like are for one that waits for another in the same fused loop.
# The first takes only this share of that time.
FIRST_FUNCTION_SHARE = 0.55
# In a lowering: one multiply-add in a fused loop, one element copied into a matrix of patches, and one
# element of a transformed tensor.
FUSED_MULTIPLY_ADD = 3.5e-5
PATCH_ELEMENT = 3.5e-4
TRANSFORMED_ELEMENT = 4.5e-4
# These are for many like siblings side by side: scheduling a small op, starting a product's
# kernel, and for each element, copying it in a join or a split, and moving it off the last axis.
SIBLING_OP = 1.5
SIBLING_PRODUCT = 5.0
SIBLING_COPY = 5e-4
SIBLING_TRANSPOSE = 2e-3
_NANOSECOND = 1e-3


@dataclasses.dataclass(frozen=True)
class Family:
    # Nanoseconds for one unit of work, beside the time for moving the bytes.
    native: float
    compiled: float
    # XLA computes it inside its consumer's loop, and never stores the result.
    fuses: bool = False
    elementwise: bool = False
    # TensorFlow only hands a buffer on.
    free: bool = False
    # It reads only as much as it writes.
    sparse: bool = False
    # Fusing its neighbours cannot make up for XLA's slower code.
    loses: bool = False
    # For a library kernel: the units of work, native and compiled, for repacking one weight.
    packing: tuple[float, float] | None = None
    # Microseconds that TensorFlow's kernel takes to start.
    start: float = OP_OVERHEAD
    work: Callable[[Spec, Sequence[Dims], Dims], float] = lambda spec, inputs, output: math.prod(output)

    @property
    def heavy(self) -> bool:
        """It has a tuned kernel, which takes in a bias and an activation that follow it."""
        return self.packing is not None

    @property
    def is_long_function(self) -> bool:
        return self.elementwise and self.compiled > max(self.native, 0.5)

    def times(self, spec: Spec, inputs: Sequence[Dims], output: Dims) -> tuple[float, float]:
        """Microseconds, native and compiled."""
        work = self.work(spec, inputs, output)
        native, compiled = (
            (math.prod(inputs[-1]) * units for units in self.packing) if self.packing else (0, 0)
        )
        return (
            self.start + (work + native) * self.native * _NANOSECOND,
            (work + compiled) * self.compiled * _NANOSECOND,
        )


def _read(spec: Spec, inputs: Sequence[Dims], output: Dims) -> float:
    return max(map(math.prod, [*inputs, output]))


def _contraction(spec: Spec, inputs: Sequence[Dims], output: Dims) -> float:
    """Multiply-adds of a matrix product. An Einsum is taken to be one."""
    if spec.op == "Einsum":
        operands = spec["equation"].s.decode().split("->")[0].split(",")
        sizes: dict[str, int] = {}
        for letters, dims in zip(operands, inputs, strict=False):
            head, _, tail = letters.partition("...")
            sizes.update(zip(head, dims, strict=False))
            sizes.update(zip(reversed(tail), reversed(dims), strict=False))
        kept = spec["equation"].s.decode().split("->")[-1]
        return math.prod(output) * math.prod(size for letter, size in sizes.items() if letter not in kept)
    transposed = any(
        spec.node_def.attr[key].b for key in ("transpose_a", "adj_x") if key in spec.node_def.attr
    )
    return math.prod(output) * (inputs[0][-2 if transposed else -1] if len(inputs[0]) > 1 else 1)


def _convolution(spec: Spec, inputs: Sequence[Dims], output: Dims) -> float:
    """Multiply-adds. A gradient does as many as the convolution itself."""
    weights = output if spec.op.endswith(("Filter", "FilterV2")) else inputs[1]
    features = inputs[2] if "Backprop" in spec.op else output
    return math.prod(features) * math.prod(weights[: -2 if spec.op.startswith("Depthwise") else -1])


def _window(spec: Spec, inputs: Sequence[Dims], output: Dims) -> float:
    window = spec["ksize"].list.i if "ksize" in spec.node_def.attr else ()
    return math.prod(output) * math.prod(window)


def _elementwise(native: float, compiled: float) -> Family:
    return Family(native, compiled, fuses=True, elementwise=True)


def _library(native: float, compiled: float, packing: tuple[float, float], **rest: Any) -> Family:
    return Family(native, compiled, packing=packing, **{"start": 3, **rest})


# Ops that we have no figures for are assumed to be slower when compiled.
_OTHER = Family(1, 3, loses=True, work=_read)

_GROUPED_CONVOLUTION = _library(0.1, 0.7, (0, 0), loses=True, work=_convolution)

_FAMILIES = {
    Family(0, 0, fuses=True, free=True): """Const NoOp Identity IdentityN StopGradient PreventGradient
        Snapshot GuaranteeConst EnsureShape Reshape Squeeze ExpandDims Bitcast Shape ShapeN Size Rank
        BroadcastGradientArgs BroadcastArgs ConcatOffset InvertPermutation ReadVariableOp AssignVariableOp
        VariableShape VarIsInitializedOp VarHandleOp Variable VariableV2 Placeholder PlaceholderV2
        PlaceholderWithDefault _Arg _Retval Assert Switch Merge Enter Exit NextIteration LoopCond
        TensorListReserve TensorListLength EmptyTensorList TensorListElementShape""",
    _elementwise(0.02, 0.02): """Add AddV2 AddN Sub Mul Neg Abs Sign Square SquaredDifference Maximum Minimum
        ClipByValue Floor Ceil Round Rint Cast BiasAdd BiasAddV1 Relu Relu6 LeakyRelu Select SelectV2 Equal
        NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr LogicalNot IsNan IsInf IsFinite
        CheckNumerics BitwiseAnd BitwiseOr BitwiseXor Invert LeftShift RightShift ZerosLike OnesLike MulNoNan
        ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad SigmoidGrad TanhGrad RsqrtGrad ReciprocalGrad Real
        Imag Complex Conj AssignAddVariableOp AssignSubVariableOp""",
    _elementwise(0.06, 0.06): "Div RealDiv DivNoNan Xdivy Reciprocal Inv Softsign SqrtGrad",
    _elementwise(0.15, 0.2): "Sqrt Rsqrt",
    _elementwise(0.35, 0.65): "Erf",
    _elementwise(0.4, 0.8): "Tanh Exp Log Elu Selu Xlogy",
    _elementwise(0.6, 1.1): "Sigmoid SoftplusGrad Expm1 Log1p Xlog1py ComplexAbs",
    _elementwise(0.35, 1.3): "Erfc",
    _elementwise(0.8, 2.2): "Sin Cos FloorDiv FloorMod Mod TruncateDiv TruncateMod",
    _elementwise(0.5, 4.4): "Tan Asin Acos Atan Atan2 Sinh Cosh Asinh Acosh Atanh",
    _elementwise(2, 1.7): "Softplus",
    # Grappler and XLA both simplify the usual small powers, so no gain is counted on.
    _elementwise(1, 1): "Pow",
    Family(
        0.15, 0.15, fuses=True, sparse=True
    ): """Slice StridedSlice Split SplitV Unpack Pack Concat ConcatV2
        Pad PadV2 Tile BroadcastTo Fill Range ReverseV2 OneHot StridedSliceGrad MatrixBandPart""",
    Family(0.15, 0.25, fuses=True, start=20): "Roll",
    Family(1.2, 0.4, fuses=True, start=3): "Transpose MirrorPad SpaceToDepth DepthToSpace",
    Family(0.15, 0.15, sparse=True, start=1): """Gather GatherV2 ResourceGather TensorListGetItem
        TensorListStack TensorListFromTensor TensorListSetItem DynamicStitch""",
    # They read some rows of a table for each row that they write, and not the whole table.
    Family(4, 12, sparse=True, loses=True, start=2): """SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN
        SparseSegmentSumWithNumSegments SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments""",
    Family(0.1, 0.1, work=_read, start=1): "Sum Mean Prod Max Min All Any L2Loss BiasAddGrad",
    Family(0.3, 0.7, work=_read, start=1): "ArgMax ArgMin",
    Family(0.3, 0.3, work=_read, start=1): """FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3
        ResourceApplyGradientDescent ResourceApplyMomentum ResourceApplyKerasMomentum ResourceApplyAdam
        ResourceApplyAdagradV2""",
    Family(0.9, 0.7, work=_read, start=12): """Softmax LogSoftmax SoftmaxCrossEntropyWithLogits
        SparseSoftmaxCrossEntropyWithLogits""",
    Family(3.7, 3.7, work=_read): "Cumsum Cumprod",
    Family(0.4, 0.4, work=_window): "MaxPool AvgPool",
    _library(0.0105, 0.0102, (23, 18), work=_contraction): "MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3",
    # TensorFlow's kernel transposes its operands and its result first.
    _library(0.013, 0.0102, (23, 18), work=_contraction, start=25): "Einsum",
    _library(0.0105, 0.011, (23, 90), work=_convolution, start=20): "Conv2D",
    _library(0.02, 0.03, (0, 0), loses=True, work=_convolution): """Conv3D Conv2DBackpropInput
        Conv2DBackpropFilter Conv3DBackpropInputV2 Conv3DBackpropFilterV2""",
    _library(0.12, 1.7, (0, 0), loses=True, work=_convolution, start=20): """DepthwiseConv2dNative
        DepthwiseConv2dNativeBackpropInput DepthwiseConv2dNativeBackpropFilter""",
}
_BY_OP = {op: family for family, ops in _FAMILIES.items() for op in ops.split()}

# What a heavy kernel takes in, in this order.
EPILOGUE = (frozenset({"BiasAdd"}), frozenset({"Relu", "Relu6", "Elu", "LeakyRelu"}))


def family(op: str) -> Family:
    return _BY_OP.get(op, _OTHER)


def sized_family(spec: Spec, inputs: Sequence[Dims]) -> Family:
    """Like `family`, but it knows that XLA runs a grouped convolution as badly as a depthwise one."""
    if spec.op == "Conv2D" and len(inputs[0]) == len(inputs[1]) == 4:
        channels = inputs[0][-1 if spec["data_format"].s == b"NHWC" else 1]
        if channels > inputs[1][2]:
            return _GROUPED_CONVOLUTION
    return family(spec.op)


def compiled_product(rows: int, depth: int, columns: int) -> float:
    """The microseconds of a matrix product in XLA."""
    product = family("MatMul")
    assert product.packing
    return (rows + product.packing[1]) * depth * columns * product.compiled * _NANOSECOND


def turned_product(rows: int, depth: int, columns: int) -> float:
    """Like `compiled_product`, with the weights on the left, where they are not repacked."""
    transposes = rows * (depth + columns) * family("Transpose").compiled
    return ((rows + 4) * depth * columns * family("MatMul").compiled + transposes) * _NANOSECOND


def is_elementwise(op: str) -> bool:
    return family(op).elementwise
