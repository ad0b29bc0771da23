"""Makes the edits that keep padding out of a compiled body's results. `analysis.padding` has found them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.types_pb2 import DT_INT32, DT_RESOURCE, DT_VARIANT

from tf_jit_passes.analysis import closure, hazard_in_context, topological_order
from tf_jit_passes.analysis.padding.sizes import Dim, Size, factors_of
from tf_jit_passes.analysis.padding.use import (
    Fence,
    Fill,
    Join,
    Mask,
    Shift,
    ShiftBack,
    TrueMean,
    TrueStart,
    TrueValue,
)
from tf_jit_passes.analysis.padding.walk import Walk
from tf_jit_passes.graph import Builder, Graph, Node, Tensor
from tf_jit_passes.ops import kinds
from tf_jit_passes.passes.clustering.increase_dynamism import let_window_move
from tf_jit_passes.passes.core import add_outputs
from tf_jit_passes.passes.xla.bounds import SPOILERS, Sizes, split_sizes, with_true_value
from tf_jit_passes.passes.xla.checks import checked_name
from tf_jit_passes.passes.xla.shared_masks import SharedMasks

_PAST_THE_END = 2**30


def mask_padding(
    body: Graph, twins: Mapping[Node, Node], walk: Walk, names: Sequence[str], is_checked: bool
) -> Tensor:
    """`twins` has the body's copy of each node. It gets one more argument, for `split_sizes`."""
    sizes = body.add_arg("true_sizes", DT_INT32)
    _Masker(body, walk, names, sizes, is_checked).apply(twins)
    return sizes


class _Masker:
    def __init__(
        self, body: Graph, walk: Walk, names: Sequence[str], sizes: Tensor, is_checked: bool
    ) -> None:
        self._is_checked = is_checked
        self._body, self._walk, self._names, self._sizes = body, walk, names, sizes
        self._add = Builder(body, "masks")
        self._real: dict[Dim, Tensor] = {}
        self._masked: dict[tuple[Tensor, Mask], Tensor] = {}
        self._replaced: dict[Tensor, Tensor] = {}

    @functools.cached_property
    def _both(self) -> tuple[Sizes, Sizes]:
        return split_sizes(self._add, self._names, self._sizes)

    def apply(self, twins: Mapping[Node, Node]) -> None:
        originals = {twin: node for node, twin in twins.items()}
        readers = self._body.consumers()
        spoiled = closure([twin for twin in originals if twin.op in SPOILERS], readers.__getitem__)
        shared = SharedMasks(self._walk, twins)
        for twin in topological_order(self._body):
            twin.inputs = [self._replaced.get(tensor, tensor) for tensor in twin.inputs]
            if twin not in originals:
                continue
            node = originals[twin]
            for edit in self._walk.edits.get(node, ()):
                if not shared.covers(node, edit):
                    _EDITS[type(edit)](self, twin, edit)
            if self._walk.is_moving(node):
                let_window_move(twin)
            if node in self._walk.bodies:
                self._descend(twin, self._walk.bodies[node])
            elif self._is_checked and twin.op not in kinds.ENDS:
                self._spare_check(twin, node, twin in spoiled)
            for result, own in zip(node.outputs, twin.outputs, strict=False):
                if mask := shared.masks.get(result):
                    self._replaced[own] = self._overwritten(self._replaced.get(own, own), mask)

    def _descend(self, caller: Node, walks: Sequence[Walk]) -> None:
        library, names = self._body.library, {}
        is_loop = caller.op in kinds.LOOPS
        for name, walk in zip(library.callees(caller.spec), walks, strict=True):
            body = library.editable_body(name)
            body.function.attr.pop("_input_shapes", None)
            twins = {walk.static.graph.nodes[twin.name]: twin for twin in body}
            sizes = mask_padding(body, twins, walk, self._names, self._is_checked)
            if is_loop and name == caller.spec["body"].func.name:
                body.add_results([sizes])
            names[name] = library.add("masked", body)
        if is_loop:
            add_outputs(library, caller, names, [(DT_INT32, (2 * len(self._names),))])
        else:
            types = [*caller.spec["Tin"].list.type, DT_INT32]
            caller.spec = library.edit_spec(library.with_callees(caller.spec, names), Tin=types)
        caller.inputs.append(self._sizes)

    def _spare_check(self, twin: Node, node: Node, is_spoiled: bool) -> None:
        """A check sees harmless values in the padding. Others would send a good call to the original ops."""
        found = hazard_in_context(node, self._walk.static)
        if found is None or (found.hazard == "nan" and not is_spoiled):
            return
        fill = Fill.ONE if found.hazard == "integer" or twin.op == "SqrtGrad" else Fill.ZERO
        for position, tensor in enumerate(node.inputs):
            dims = self._walk.layouts[tensor].dims
            axes = tuple(axis for axis, dim in enumerate(dims) if self._walk.buckets.is_padded(dim))
            is_read = (
                found.hazard != "index" or not tf.as_dtype(tensor.dtype).is_floating or twin.op == "InTopKV2"
            )
            if axes and is_read and twin.op != "Assert" and tensor.dtype not in (DT_VARIANT, DT_RESOURCE):
                masked = self._overwritten(twin.inputs[position], Mask(0, dims, axes, fill))
                self._body.add("Identity", checked_name(twin, position), [masked])

    def mask(self, twin: Node, edit: Mask) -> None:
        twin.inputs[edit.position] = self._overwritten(twin.inputs[edit.position], edit._replace(position=0))

    def _overwritten(self, tensor: Tensor, mask: Mask) -> Tensor:
        if (tensor, mask) not in self._masked:
            add, rank = self._add, len(mask.dims)
            parts = [
                add("Reshape", self._is_real(tensor, axis, mask.dims[axis]), [-1] + [1] * (rank - axis - 1))
                for axis in mask.axes
            ]
            is_real = functools.reduce(functools.partial(add, "LogicalAnd"), parts)
            fill = add.constant(_fill_value(mask.fill, tf.as_dtype(tensor.dtype)), tensor.dtype)
            self._masked[tensor, mask] = add("SelectV2", is_real, tensor, fill)
        return self._masked[tensor, mask]

    def _is_real(self, tensor: Tensor, axis: int, dim: Dim) -> Tensor:
        """For each position along the axis."""
        if dim not in self._real:
            add, (true, padded) = self._add, self._both
            first, *rest = factors_of(dim)
            index, tests = self._positions(tensor, axis), []
            for factor in reversed(rest):
                tests.append(add("Less", add("TruncateMod", index, padded.of(factor)), true.of(factor)))
                index = add("TruncateDiv", index, padded.of(factor))
            is_real = functools.reduce(
                functools.partial(add, "LogicalAnd"), tests, add("Less", index, true.of(first))
            )
            # Fused into a reader, the divisions would run once for each of its elements.
            self._real[dim] = add("XlaOptimizationBarrier", is_real) if rest else is_real
        return self._real[dim]

    def _length(self, tensor: Tensor, axis: int) -> Tensor:
        return self._add("GatherV2", self._add("Shape", tensor), axis, 0)

    def _positions(self, tensor: Tensor, axis: int) -> Tensor:
        return self._add("Range", 0, self._length(tensor, axis), 1)

    def _excess(self, size: Size) -> Tensor:
        true, padded = self._both
        return self._add("Sub", padded.of(size), true.of(size))

    def true_value(self, twin: Node, edit: TrueValue) -> None:
        tensor = twin.inputs[edit.position]
        twin.inputs[edit.position] = with_true_value(self._add, tensor, edit.layout, self._both[0])

    def shift(self, twin: Node, edit: Shift) -> None:
        """XLA clamps the indices that lie outside, and nothing real is read from there."""
        tensor = twin.inputs[edit.position]
        indices = self._add("Sub", self._positions(tensor, edit.axis), self._excess(edit.place))
        twin.inputs[edit.position] = self._add("GatherV2", tensor, indices, edit.axis)

    def shift_back(self, twin: Node, edit: ShiftBack) -> None:
        result = self._replaced.get(twin[0], twin[0])
        indices = self._add("AddV2", self._positions(result, edit.axis), self._excess(edit.place))
        self._replaced[twin[0]] = self._add("GatherV2", result, indices, edit.axis)

    def fence(self, twin: Node, edit: Fence) -> None:
        add, tensor = self._add, twin.inputs[edit.position]
        length = add("Cast", self._both[0].of(edit.length), DstT=tensor.dtype)

        def fenced(index: Tensor) -> Tensor:
            # Where nothing checks it, XLA's meaning holds, and that is to take the last element.
            beyond = _PAST_THE_END if self._is_checked else add("Sub", length, 1)
            return add("SelectV2", add("Less", index, length), index, beyond)

        if edit.entry is None:
            twin.inputs[edit.position] = fenced(tensor)
            return
        # A slice counts a negative index from the end.
        entries = add.node("Unpack", tensor, num=edit.entries).outputs
        index = entries[edit.entry]
        index = add("SelectV2", add("Less", index, 0), add("AddV2", index, length), index)
        entries[edit.entry] = fenced(
            add("SelectV2", add("Less", index, 0), length, index) if self._is_checked else index
        )
        twin.inputs[edit.position] = add("Pack", *entries)

    def join(self, twin: Node, edit: Join) -> None:
        add, result = self._add, twin[0]
        for index, piece in enumerate(twin.inputs[1:-1], 1):
            start = sum(edit.lengths[:index])
            corner = self._both[0].vector(start if axis == edit.axis else 0 for axis in range(edit.rank))
            result = add("XlaDynamicUpdateSlice", result, piece, corner)
        self._replaced[twin[0]] = result

    def true_mean(self, twin: Node, edit: TrueMean) -> None:
        add = self._add
        count = add("Cast", self._both[0].of(edit.divisor), DstT=twin[0].dtype)
        summed = add("Sum", *twin.inputs, keep_dims=twin.spec["keep_dims"].b)
        self._replaced[twin[0]] = add("RealDiv", summed, count)

    def true_start(self, twin: Node, edit: TrueStart) -> None:
        excess = self._add("Cast", self._excess(edit.start), DstT=twin[0].dtype)
        self._replaced[twin[0]] = self._add("Sub", twin[0], excess)


_EDITS: dict[type, Callable[[_Masker, Node, Any], None]] = {
    Mask: _Masker.mask,
    TrueValue: _Masker.true_value,
    Shift: _Masker.shift,
    ShiftBack: _Masker.shift_back,
    Fence: _Masker.fence,
    Join: _Masker.join,
    TrueMean: _Masker.true_mean,
    TrueStart: _Masker.true_start,
}


def _fill_value(fill: Fill, dtype: tf.DType) -> Any:
    if fill in (Fill.ZERO, Fill.ONE) or dtype.is_bool:
        return int(fill in (Fill.ONE, Fill.HIGHEST))
    if dtype.is_floating:
        return -np.inf if fill is Fill.LOWEST else np.inf
    return dtype.min if fill is Fill.LOWEST else dtype.max
