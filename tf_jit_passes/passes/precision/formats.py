"""The number formats that a layer can take, and how each rounds weights and inputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

FLOAT32 = "float32"
# Integers go from -127 to 127, so that zero is exact and no sum needs a correction.
LEVELS = 127
# The second digit of a wide input counts in this many parts of the first one's step.
PARTS = 2 * LEVELS
# A row whose numbers are all smaller is scaled as if it reached this, so that no step is zero.
_SMALLEST = 1e-30


class Format(NamedTuple):
    name: str
    dtype: tf.DType
    # How many numbers of that type stand for one element of the input.
    digits: int = 1

    @property
    def is_scaled(self) -> bool:
        return bool(self.dtype.is_integer)


INT8 = Format("int8", tf.int8)
# The same weights, and inputs in 16 bits. It takes twice the arithmetic, which one row does not notice.
INT8_WIDE = Format("int8_wide", tf.int8, digits=2)
BFLOAT16 = Format("bfloat16", tf.bfloat16)
FORMATS = {each.name: each for each in (INT8, INT8_WIDE, BFLOAT16)}
# For each value of the `precision` option, its formats from the coarsest to the finest.
LADDERS = {INT8.name: (INT8, INT8_WIDE), BFLOAT16.name: (BFLOAT16,)}


class Packing(NamedTuple):
    """How weights are stored: all those of one output channel lie together, as the kernels read them.

    The stored tensor has the shape of the original all the same, so that no shape in the graph changes.
    """

    # Without leading axes of size 1.
    shape: tuple[int, ...]
    # The axes that tell the output channels apart, and those that are summed or looked up together.
    channels: tuple[int, ...]
    summed: tuple[int, ...]

    @property
    def order(self) -> tuple[int, ...]:
        return self.channels + self.summed

    def sizes(self, axes: Sequence[int]) -> list[int]:
        return [self.shape[axis] for axis in axes]

    @property
    def columns(self) -> int:
        return int(np.prod(self.sizes(self.channels)))

    @property
    def depth(self) -> int:
        return int(np.prod(self.sizes(self.summed)))

    def pack(self, weights: np.ndarray, form: Format) -> tuple[np.ndarray, np.ndarray | None]:
        """The stored weights, and for integers the step of each channel."""
        rows = weights.reshape(self.shape).transpose(self.order).reshape(self.columns, self.depth)
        if not form.is_scaled:
            return rows.astype(form.dtype.as_numpy_dtype).reshape(weights.shape), None
        steps = np.maximum(np.abs(rows).max(1, keepdims=True), _SMALLEST) / np.float32(LEVELS)
        packed = np.rint(rows / steps).astype(np.int8)
        return packed.reshape(weights.shape), steps.reshape(self.sizes(self.channels))

    def rounded(self, weights: np.ndarray, form: Format) -> np.ndarray:
        """The float32 weights that the stored ones stand for."""
        packed, steps = self.pack(weights, form)
        rows = packed.reshape(self.columns, self.depth).astype(np.float32)
        rows *= 1 if steps is None else steps.reshape(-1, 1)
        return rows.reshape(self.sizes(self.order)).transpose(np.argsort(self.order)).reshape(weights.shape)


def row_limits(x: tf.Tensor, axes: Sequence[int]) -> tf.Tensor:
    """The largest magnitude of each row, or NaN for one that holds NaN or infinity."""
    largest = tf.maximum(tf.reduce_max(tf.abs(x), axes, keepdims=True), _SMALLEST)
    # XLA's maximum loses NaN, and a sum does not.
    return tf.where(tf.math.is_finite(tf.reduce_sum(x, axes, keepdims=True)), largest, np.nan)


def rounded_input(x: tf.Tensor, form: Format, axes: Sequence[int]) -> tf.Tensor:
    """The float32 values that the format keeps of an input. Gradients pass as if it kept them all."""
    if not form.is_scaled:
        return tf.cast(tf.cast(x, form.dtype), tf.float32)
    limits, levels = row_limits(x, axes), float(LEVELS * PARTS ** (form.digits - 1))
    rounded = tf.math.rint(x * (LEVELS / limits) * (levels / LEVELS)) * (limits / levels)
    return x + tf.stop_gradient(rounded - x)
