"""Notices that a trace's sizes keep changing, and finds the buckets to which its calls are padded."""

import functools
import math
from collections import Counter
from typing import NamedTuple

from tf_jit_passes.analysis.padding.buckets import Shapes, Traffic
from tf_jit_passes.analysis.padding.sizes import Offset
from tf_jit_passes.frontends.compile_limits import MOST_COUNTED, MOST_SHAPES

# Fewer calls would not show the range.
_CALLS_FOR_A_RANGE = 32
# Buckets cost nothing until they are compiled, but a new shape is compared with each.
_MOST_PLANNED = 128
# Bounds may lie as close as 64, 72 and 80. A training step gains too little to carry more padding.
_DIGITS = 4


class Bucket(NamedTuple):
    shapes: Shapes
    # For each argument and axis, the size that it follows. None where every call has the bucket's own.
    axes: tuple[tuple[Offset | None, ...], ...]

    def least_sizes(self) -> dict[str, int]:
        return {name: (bound + 1) // 2 for name, bound in (self._sizes(self.shapes) or {}).items()}

    def filled_by(self, shapes: Shapes) -> float:
        """The share of it that is no padding. 0 if the call does not fit, or would mostly be padding."""
        sizes, bounds = self._sizes(shapes), self._sizes(self.shapes)
        if sizes is None or bounds is None or not all(0 < sizes[name] <= bounds[name] for name in sizes):
            return 0
        share = math.prod(sizes[name] / bounds[name] for name in sizes)
        return share if share >= 0.5 else 0

    def __str__(self) -> str:
        pairs = (zip(dims, axes, strict=True) for dims, axes in zip(self.shapes, self.axes, strict=True))
        return "; ".join(",".join(f"up to {n}" if axis else str(n) for n, axis in own) for own in pairs)

    def _sizes(self, shapes: Shapes) -> dict[str, int] | None:
        """By name. None if an axis differs from one that it should follow, or from a fixed size."""
        if _ranks(shapes) != _ranks(self.shapes):
            return None
        sizes: dict[str, int] = {}
        for size, own, axis in zip(sum(shapes, ()), sum(self.shapes, ()), sum(self.axes, ()), strict=True):
            if size != (sizes.setdefault(axis.name, size - axis.excess) + axis.excess if axis else own):
                return None
        return sizes


class Ranges:
    def __init__(self) -> None:
        self._buckets: list[Bucket] = []
        # The calls that no bucket holds, since the last ones were planned.
        self._misses: Counter[Shapes] = Counter()
        self._best = functools.lru_cache(MOST_COUNTED)(self._fullest)
        self.calls: Counter[Bucket] = Counter()

    def meet(self, shapes: Shapes) -> Bucket | None:
        """Counts a call, and gives its bucket. There is none while a few exact shapes could serve all."""
        if bucket := self._best(shapes):
            self.calls[bucket] += 1
        elif len(self._buckets) < _MOST_PLANNED and all(map(all, shapes)):
            self._misses[shapes] += 1
            if len(self._misses) > MOST_SHAPES and self._misses.total() >= _CALLS_FOR_A_RANGE:
                self._plan(_ranks(shapes))
        return self._best(shapes)

    def _plan(self, ranks: tuple[int, ...]) -> None:
        requests = {shapes: count for shapes, count in self._misses.items() if _ranks(shapes) == ranks}
        self._misses.clear()
        if len(requests) <= MOST_SHAPES:
            return
        traffic = Traffic(requests, digits=_DIGITS)
        found = (Bucket(shapes, tuple(traffic.axes())) for shapes in traffic.buckets())
        self._buckets += [bucket for bucket in found if bucket not in self._buckets]
        self._best.cache_clear()
        for shapes, count in requests.items():
            if bucket := self._best(shapes):
                self.calls[bucket] += count

    def _fullest(self, shapes: Shapes) -> Bucket | None:
        best = max(self._buckets, key=lambda bucket: bucket.filled_by(shapes), default=None)
        return best if best and best.filled_by(shapes) else None


def _ranks(shapes: Shapes) -> tuple[int, ...]:
    return tuple(map(len, shapes))
