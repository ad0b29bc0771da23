"""Spells a marked product for XLA, whose library has kernels for int8 and bfloat16 matrices.

The code takes any shapes. XLA knows them when it compiles, and works out the arithmetic on them then.
"""

import functools
import math
from collections.abc import Sequence

import tensorflow as tf

from tf_jit_passes.analysis.estimates import FormEstimate
from tf_jit_passes.graph import Graph, Node, Spec
from tf_jit_passes.ops import cost
from tf_jit_passes.passes.core import Snippet
from tf_jit_passes.passes.precision.formats import LEVELS, PARTS, row_limits
from tf_jit_passes.passes.precision.kernels import kernels_for, multiply
from tf_jit_passes.passes.precision.products import CONVOLUTION, Mark, row_axes
from tf_jit_passes.tf_internals.xla_ops import stored

# For each type: the time of a multiply-add as a share of float32's, the rows' worth of those that reading
# the weights takes, and the microseconds for converting one element of the input.
_TIMES = {tf.int8: (0.45, 4, 6e-4), tf.bfloat16: (0.55, 7, 1.5e-4)}
# The microseconds for starting its further kernels.
_START = 4.0


def spell_for_xla(graph: Graph, nodes: Sequence[Node]) -> bool:
    marked = {node: mark for node in nodes if (mark := Mark.of(node))}
    snippets: dict[tuple[Spec, Mark], Snippet] = {}
    for node, mark in marked.items():
        key = (node.spec, mark._replace(main_of=""))
        if key not in snippets:
            inputs = [(tensor.dtype, None) for tensor in node.inputs]
            snippets[key] = Snippet(graph.library, functools.partial(product, *key), inputs)
        graph.respell(node, "Identity", [snippets[key].paste(graph, node.inputs, f"{node.name}/narrow/")])
        node.notes = {}
    return bool(marked)


def estimate(mark: Mark, inputs: int, outputs: int) -> FormEstimate:
    """From the numbers of elements that go in and come out."""
    form, packing = mark.form, mark.packing
    share, reading, converting = _TIMES[form.dtype]
    rows, family = outputs / packing.columns * form.digits, cost.family("MatMul")
    multiplying = (share * rows + reading) * packing.columns * packing.depth * family.compiled / 1000
    multiplying *= kernels_for(outputs // packing.columns, packing).get(mark.kernel, 1)
    copied = rows * packing.depth * (math.prod(packing.sizes(packing.summed[:-1])) > 1) * form.dtype.size
    time = _START + multiplying + inputs * form.digits * converting + copied / 4 * cost.PATCH_ELEMENT
    return FormEstimate(time, False, int(copied + inputs * form.digits * form.dtype.size))


def product(spec: Spec, mark: Mark, x: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """The op on the stored numbers. The steps of the weights are for the caller to apply."""
    form, packing = mark.form, mark.packing
    weights = tf.reshape(weights, [packing.columns, packing.depth])
    axes, steps = row_axes(spec, packing), None
    if spec.op != CONVOLUTION:
        leading = tf.shape(x)[: -len(axes)]
        x, axes = tf.reshape(x, [-1, packing.depth]), [1]
    if form.is_scaled:
        x = stored(x)  # Three loops read it, and each would compute it again.
        limits = stored(row_limits(x, axes))
        narrow, steps = _digits(x * stored(LEVELS / limits), form.digits), limits / LEVELS
    else:
        narrow = tf.cast(x, form.dtype)
    if spec.op == CONVOLUTION:
        narrow, steps = _patches(spec, packing.shape[:2], narrow, steps)
    result = multiply(mark.kernel, tf.reshape(narrow, [form.digits, -1, packing.depth]), weights)
    if spec.op == CONVOLUTION:
        leading = tf.concat([tf.shape(x)[:1], tf.shape(narrow)[1:3]], 0)
        result = tf.reshape(result, tf.concat([leading, [packing.columns]], 0))
    result = result if steps is None else result * steps
    return tf.reshape(result, tf.concat([leading, packing.sizes(packing.channels)], 0))


def _digits(scaled: tf.Tensor, count: int) -> tf.Tensor:
    """The nearest integers. With a second digit, what they leave over follows as further rows."""
    high = tf.math.rint(scaled)
    if count == 1:
        return tf.cast(high, tf.int8)
    low = tf.math.rint((scaled - high) * PARTS)
    return tf.concat([stored(tf.cast(digit, tf.int8)) for digit in (high, low)], 0)


def _patches(
    spec: Spec, taps: Sequence[int], image: tf.Tensor, steps: tf.Tensor | None
) -> tuple[tf.Tensor, tf.Tensor | None]:
    """What the window sees at each position, and the step of the input there."""
    strides, dilations = (spec[name].list.i[1:3] for name in ("strides", "dilations"))
    reaches = [(count - 1) * dilation for count, dilation in zip(taps, dilations, strict=True)]
    margins = [_margins(spec, image, axis, reach) for axis, reach in enumerate(reaches, 1)]
    padded = stored(tf.pad(stored(image), [[0, 0], *margins, [0, 0]]))
    rows, columns = (
        [slice(start, start - reach or None, stride) for start in range(0, reach + 1, dilation)]
        for reach, stride, dilation in zip(reaches, strides, dilations, strict=True)
    )
    patches = tf.concat([padded[:, row, column] for row in rows for column in columns], 3)
    if steps is not None:  # Along an axis with one tap, each position has a step of its own.
        own = [margin if count == 1 else [0, 0] for count, margin in zip(taps, margins, strict=True)]
        steps = tf.pad(steps, [[0, 0], *own, [0, 0]])[:, :: strides[0], :: strides[1]]
    return patches, steps


def _margins(spec: Spec, image: tf.Tensor, axis: int, reach: int) -> list[int | tf.Tensor]:
    padding, stride = spec["padding"].s, spec["strides"].list.i[axis]
    if padding != b"SAME":
        return list(spec["explicit_paddings"].list.i[2 * axis : 2 * axis + 2]) or [0, 0]
    total = tf.maximum(reach - (tf.shape(image)[axis] - 1) % stride, 0)
    return [total // 2, total - total // 2]
