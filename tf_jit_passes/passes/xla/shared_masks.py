"""Finds the values whose padding is best overwritten once, where they are made.

A training step reads most values twice, in the forward and the backward pass. With a mask for each reader,
XLA would store the value once for each.
"""

from collections import Counter, defaultdict
from collections.abc import Collection

from tf_jit_passes.analysis.padding.sizes import names_in
from tf_jit_passes.analysis.padding.use import Fill, Mask
from tf_jit_passes.analysis.padding.walk import Walk
from tf_jit_passes.graph import Node, Tensor
from tf_jit_passes.ops import arithmetic, kinds

# They move real elements to real ones, and padding to padding.
_VIEWS = kinds.ops("Identity StopGradient Reshape Transpose ExpandDims Squeeze")


class SharedMasks:
    def __init__(self, walk: Walk, nodes: Collection[Node]) -> None:
        self._nodes = nodes
        names: dict[Tensor, set[str]] = defaultdict(set)
        for node in nodes:
            for edit in walk.edits.get(node, ()):
                if isinstance(edit, Mask) and edit.fill is Fill.ZERO:
                    masked = names_in(*(edit.dims[axis] for axis in edit.axes))
                    names[self._source(node.inputs[edit.position])] |= masked
        readers = (node for node in nodes if node.op not in _VIEWS | kinds.SHAPE_READERS)
        reads = Counter(self._source(tensor) for node in readers for tensor in node.inputs)
        # Padding may hold anything, so the other readers lose nothing by getting zeros.
        self.masks: dict[Tensor, Mask] = {}
        for source, masked in names.items():
            is_made_here = source.node in nodes and source.node.op not in kinds.ENDS
            if is_made_here and reads[source] > 1 and source.dtype in arithmetic.FLOATS:
                dims = walk.layouts[source].dims
                axes = tuple(axis for axis, dim in enumerate(dims) if names_in(dim) & masked)
                if names_in(*(dims[axis] for axis in axes)) == masked and all(
                    walk.buckets.is_padded(dims[axis]) for axis in axes
                ):
                    self.masks[source] = Mask(0, dims, axes, Fill.ZERO)

    def covers(self, node: Node, edit: object) -> bool:
        is_zero = isinstance(edit, Mask) and edit.fill is Fill.ZERO
        return is_zero and isinstance(edit, Mask) and self._source(node.inputs[edit.position]) in self.masks

    def _source(self, tensor: Tensor) -> Tensor:
        while tensor.node.op in _VIEWS and tensor.node in self._nodes:
            tensor = tensor.node.inputs[0]
        return tensor
