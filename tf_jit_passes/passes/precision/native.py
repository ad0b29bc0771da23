"""Spells a marked product for TensorFlow's own kernels, which run it wherever no cluster does.

Their int8 product is several times slower than their float32 one. So the same numbers are multiplied as
floats, and the weights are widened for each call.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tf_jit_passes.graph import Builder, Graph, Node, Tensor
from tf_jit_passes.ops import attributes
from tf_jit_passes.passes.core import Snippet
from tf_jit_passes.passes.precision.formats import rounded_input
from tf_jit_passes.passes.precision.products import TRANSPOSES, Mark, row_axes


def spell_natively(graph: Graph, nodes: Sequence[Node]) -> bool:
    marked = {node: mark for node in nodes if (mark := Mark.of(node))}
    for node, (form, packing, *_) in marked.items():
        del node.notes[attributes.NARROW]
        edit_input(
            graph, node, functools.partial(rounded_input, form=form, axes=row_axes(node.spec, packing))
        )
        add = Builder(graph, f"{node.name}/weights", node.device)
        # Widened any earlier, all the weights of a model would be in memory at once.
        weights = add("Identity", node.inputs[1], after=[node.inputs[0].node])
        weights = add("Reshape", weights, packing.sizes(packing.order))
        if node.op in TRANSPOSES:
            node.spec = graph.library.edit_spec(node.spec, **{TRANSPOSES[node.op][1]: True})
        else:
            weights = add("Transpose", weights, np.argsort(packing.order).astype(np.int32))
        node.inputs[1] = add("Cast", weights, DstT=node[0].dtype)
    return bool(marked)


def edit_input(graph: Graph, node: Node, edit: Callable[..., tf.Tensor], *more: Tensor) -> None:
    """Has a node read `edit(x, *more)` in place of its first input, `x`."""
    inputs, first = [node.inputs[0], *more], len(graph)
    snippet = Snippet(graph.library, edit, [(tensor.dtype, None) for tensor in inputs])
    node.inputs[0] = snippet.paste(graph, inputs, f"{node.name}/input/")
    for added in list(graph)[first:]:
        added.device = node.device
