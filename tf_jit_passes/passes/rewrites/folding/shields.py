"""Keeps what a rewrite has brought together from oneDNN's faulty kernels.

Any machine may run the result, so it does not matter whether oneDNN is on here. A shield is a Snapshot,
which copies nothing and keeps Grappler from fusing the ops on its two sides.
"""

from collections.abc import Callable

from tensorflow.core.framework.types_pb2 import DT_DOUBLE, DT_FLOAT

from tf_jit_passes.graph import Node, Tensor, behind_identities
from tf_jit_passes.ops import kinds
from tf_jit_passes.passes.core import SHIELD, Editor, Replacement
from tf_jit_passes.passes.rewrites.folding.layer_norms import is_normalized

FUSING = ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul")
_ADDS = {"BiasAdd", "Add", "AddV2"}
# Grappler may remove these, or take them into the kernel before them.
_ABSORBED = {
    *_ADDS, *kinds.BATCH_NORMS, *(kinds.IDENTITIES - {SHIELD}), "AddN", "Sub", "Mul", "RealDiv",
    "Reshape", "Squeeze", "ExpandDims", "Transpose", "Split", "SplitV",
}  # fmt: skip
_MOST_ABSORBED = 8
# They run earlier and bring kernels into the graph, under the name of the node that they rewrite.
_EXPOSING = ("unwrap", "hoist", "slice_first")


def loses_nan(node: Node) -> bool:
    """Whether it gives 0 for NaN when oneDNN runs it as part of a kernel."""
    is_relu = node.op in ("Relu", "Relu6") or (node.op == "LeakyRelu" and node.spec["alpha"].f == 0)
    return is_relu and node[0].dtype != DT_DOUBLE


class Shields:
    """Make it before the rewrites, and call `place` after them."""

    def __init__(self, editor: Editor, is_first: bool = False) -> None:
        """The first also answers for what the passes before it did."""
        self._editor, self._old = editor, set(editor.graph)
        context = editor.context
        rewrites = context.run.record.plan.rewrites if is_first else ()
        opened = tuple(
            f"{r.nodes[0]}/" for r in rewrites if r.kind in _EXPOSING and r.graph == editor.graph.name
        )
        self._old -= {node for node in self._old if node.name.startswith(opened)}
        self._is_frozen = is_first and context.options.freeze
        self._fused = {node for node in self._old if loses_nan(node) and self._is_surely_fused(node)}
        self._fused.update(node for node in self._old if _gelu_product(node) in self._old)

    def place(self) -> None:
        editor = self._editor
        for node in list(editor.graph):
            if loses_nan(node) and editor.models.get(node, node) not in self._fused:
                if self._may_fuse(node.inputs[0], self._is_new(node), _MOST_ABSORBED):
                    editor.shield(node)
            elif (product := _gelu_product(node)) and node not in self._fused:
                if not is_normalized(editor, product.inputs[0]):
                    editor.shield(node)
            elif node.op in FUSING:
                if _merges_wrongly(editor, node):
                    editor.shield(node)
                reader = self._reader(node[0])
                if reader and self._must_stay_apart(node, reader):
                    editor.shield(reader, reader.inputs.index(node[0]))

    def _reader(self, tensor: Tensor) -> Node | None:
        """Nothing is fused with one of several."""
        readers = [node for node in self._editor.readers(tensor) if node.op not in kinds.SHAPE_READERS]
        return readers[0] if len(readers) == 1 else None

    def _must_stay_apart(self, kernel: Node, reader: Node) -> bool:
        if kernel.op == "DepthwiseConv2dNative":  # oneDNN aborts on explicit padding with a bias.
            return kernel.spec["padding"].s == b"EXPLICIT" and reader.op in _ABSORBED
        if kernel.op == "MatMul" or not _is_scale(self._editor, reader):
            return False
        # Grappler would fold a scale that we had reason to leave, and it can abort on two in a row.
        return self._is_new(kernel) or any(
            _is_scale(self._editor, n) for n in self._editor.readers(reader[0])
        )

    def _is_new(self, node: Node) -> bool:
        return self._is_frozen or node not in self._old

    def _may_fuse(self, tensor: Tensor, is_new: bool, steps: int, has_bias: bool = False) -> bool:
        """Whether it may come from a kernel and a bias, by a way that has changed."""
        node = tensor.node
        is_new |= self._is_new(node)
        if self._reader(tensor) is None:
            return False
        if node.op in FUSING:
            return is_new and has_bias
        has_bias |= node.op in _ADDS or node.op in kinds.BATCH_NORMS or node.op == "Sub"
        sources = node.inputs if steps and node.op in _ABSORBED else ()
        return any(self._may_fuse(source, is_new, steps - 1, has_bias) for source in sources)

    def _is_surely_fused(self, activation: Node) -> bool:
        """Then the original loses NaN too, and keeping it would cost time for a different answer."""
        editor = self._editor

        def before(node: Node | None, is_wanted: Callable[[Node], bool]) -> Node | None:
            while node and not node.controls and editor.only_reader(node.inputs[0]) is node:
                node = node.inputs[0].node
                if node.op != "Identity":
                    return node if node in self._old and not node.controls and is_wanted(node) else None
            return None

        def has_vector(node: Node) -> bool:
            fact = editor.static(node.inputs[1])
            return fact.shape == (editor.static(node[0]).shape or ())[-1:] and fact.has_shape

        bias = before(
            activation, lambda node: node.op == "BiasAdd" or (node.op in _ADDS and has_vector(node))
        )
        if norm := before(activation, lambda node: node.op in kinds.BATCH_NORMS):
            return not norm.spec["is_training"].b and bool(before(norm, lambda node: node.op == "Conv2D"))
        # Grappler moves a constant scale into a convolution's constant weights.
        scale = before(bias, lambda node: node.op == "Mul" and has_vector(node) and not self._is_frozen)
        kernel = before(scale or bias, lambda node: node.op in ("Conv2D", "MatMul", "DepthwiseConv2dNative"))
        if kernel and scale:
            return kernel.op == "Conv2D" and all(editor.is_constant(n.inputs[1]) for n in (kernel, scale))
        return kernel is not None and activation[0].dtype == DT_FLOAT


def _gelu_product(node: Node) -> Node | None:
    """The product that oneDNN may fuse with the GELU round this node. That gives NaN for infinity."""
    if node.op not in ("Erf", "Erfc") or node[0].dtype != DT_FLOAT:
        return None
    sources, biased = [node.inputs[0].node], []
    for source in sources:
        if source.op in ("Mul", "RealDiv", "Neg", "Identity") and len(sources) < _MOST_ABSORBED:
            sources += [tensor.node for tensor in source.inputs]
        elif source.op in _ADDS:
            biased += [behind_identities(tensor, ()).node for tensor in source.inputs]
    return next((source for source in biased if source.op == "MatMul"), None)


def _is_scale(editor: Editor, node: Node) -> bool:
    return node.op in ("Mul", "RealDiv") and any(map(editor.is_constant, node.inputs))


def _merges_wrongly(editor: Editor, node: Node) -> bool:
    """oneDNN takes a Pad into the convolution after it, and forgets any added channels or images."""
    if node.op not in ("Conv2D", "Conv3D") or node.spec["padding"].s != b"VALID":
        return False
    pad = node.inputs[0].node
    while pad.op == "Identity" or _is_scale(editor, pad):  # Grappler removes both.
        pad = min(pad.inputs, key=editor.is_constant).node
    if pad.op != "Pad":
        return False
    amounts, channels = editor.value(pad.inputs[1]), 1 if node.spec["data_format"].s.startswith(b"NC") else -1
    return amounts is None or amounts.ndim != 2 or len(amounts) < 4 or bool(amounts[[0, channels]].any())


def with_true_shape(editor: Editor, add: Replacement, image: Tensor) -> Tensor:
    """oneDNN's convolutions give an empty batch the shape of their input. This costs no copy."""
    shape = editor.static(image).shape
    if not shape or shape[0] > 0 or shape[-1] < 1:
        return image
    *sides, channels = shape[1:]
    if min(sides) > 0:
        target = add.constant([-1, *sides, channels])
    else:
        target = add("ConcatV2", add("Slice", add("Shape", image), [0], [1 + len(sides)]), [channels], 0)
    # Grappler would drop a single Reshape to the shape that it has inferred.
    return add("Reshape", add(SHIELD, add("Reshape", image, [-1, channels])), target)
