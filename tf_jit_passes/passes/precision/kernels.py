"""The ways in which XLA can multiply narrow rows with narrow weights. All give the same sums.

Each takes the digits of the input as [digits, rows, depth], and the weights as [columns, depth].
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tf_jit_passes.passes.precision.formats import PARTS, Packing
from tf_jit_passes.tf_internals.xla_ops import stored

PLAIN = "plain"
# The floats in a vector register. A narrower slice of the weights is read by scalar code.
_LANES = 8
# More slices take longer to compile, and run no faster.
_MOST_SLICES = 24
# Smaller weights stay in a core's cache, where the library repacks them quickly.
_FEWEST_STREAMED_WEIGHTS = 2**18


def multiply(kernel: str, digits: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """More rows than the kernel is made for take the plain one. XLA drops the part that is empty."""
    if kernel == PLAIN:
        return _plain(digits, weights)
    own, rows = _FOR_FEW_ROWS[kernel], tf.shape(digits)[1]
    few = rows * tf.cast(rows < own.rows.stop, tf.int32)
    return tf.concat([own.build(digits[:, :few], weights), _plain(digits[:, few:], weights)], 0)


def kernels_for(rows: int, packing: Packing) -> dict[str, float]:
    """Those that suit the sizes, each with its estimated time as a share of the plain one's."""
    suited = {name: own for name, own in _FOR_FEW_ROWS.items() if rows in own.rows and own.suits(packing)}
    return {PLAIN: 1.0, **{name: own.share for name, own in suited.items()}}


def _joined(digits: tf.Tensor) -> tf.Tensor:
    high, *low = tf.unstack(tf.cast(digits, tf.float32))
    return high + low[0] * (1 / PARTS) if low else high


def _plain(digits: tf.Tensor, weights: tf.Tensor, is_turned: bool = False) -> tf.Tensor:
    """The library repacks its right operand on every call. Turned, that is the input and not the weights."""
    columns, depth = weights.shape
    rows = tf.reshape(digits, [-1, depth])
    count, sums = tf.shape(rows)[0], tf.int32 if rows.dtype.is_integer else tf.float32
    # XLA's own code for a single row is many times slower than the library's for two.
    rows = stored(tf.pad(rows, [[0, tf.cast(tf.equal(count, 1), tf.int32)], [0, 0]]))
    left, right = (weights, rows) if is_turned else (rows, weights)
    result = stored(tf.raw_ops.BatchMatMulV3(x=left, y=right, Tout=sums, adj_y=True))
    result = tf.transpose(result) if is_turned else result
    return _joined(tf.reshape(result[:count], [digits.shape[0], -1, columns]))


def _slices(depth: int) -> int:
    return max((count for count in range(1, _MOST_SLICES + 1) if depth % (count * _LANES) == 0), default=0)


def _streamed(digits: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """For one row: a loop that widens each weight as it reads it, and so packs and stores none.

    XLA vectorizes a sum of slices, but not a sum along an axis. Only the last, short sum is one of those.
    """
    count = _slices(weights.shape[1])
    row = stored(tf.pad(_joined(digits), [[0, 1], [0, 0]])[:1])
    pairs = zip(tf.split(weights, count, 1), tf.split(row, count, 1), strict=True)
    sums = stored(tf.add_n([tf.cast(part, tf.float32) * factors for part, factors in pairs]))
    return tf.reduce_sum(sums, 1)[None][: tf.shape(digits)[1]]


class _Kernel(NamedTuple):
    build: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
    rows: range
    share: float
    suits: Callable[[Packing], bool] = lambda _: True


def _can_stream(packing: Packing) -> bool:
    is_large = packing.columns * packing.depth >= _FEWEST_STREAMED_WEIGHTS
    return is_large and 2 * _slices(packing.depth) > _MOST_SLICES


_FOR_FEW_ROWS = {
    "turned": _Kernel(functools.partial(_plain, is_turned=True), range(8, 49), 0.94),
    "streamed": _Kernel(_streamed, range(1, 2), 0.75, _can_stream),
}
