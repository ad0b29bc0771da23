"""From the shapes of many requests: which sizes go together, and a few buckets that cover them all."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tf_jit_passes.analysis.padding.sizes import Column, Offset

# The shape of each input of one request.
Shapes = tuple[tuple[int, ...], ...]

# The most steps of a ladder, before those that keep each within twice the one below.
_LENGTH_STEPS, _BATCH_STEPS = 12, 8
# Closer steps would save less than a compilation is worth.
_FINEST_STEP = 1.1
# A bound has this many binary digits, as in 20, 24, 28, 32 and 40, which suit the widths of kernels.
_DIGITS = 3
# Where lengths vary too, this many smaller batches get buckets. Tiles serve the batches between them.
_SMALLER_BATCHES = 2
# Where only the batch is padded, this many sets of the other sizes are compiled.
_EXACT_LENGTHS = 4
# A shape with this share of the requests has a bucket of its own, and is never padded.
_FREQUENT = 0.1
# Two sizes that keep their distance over fewer values may do so by chance.
_VALUES_FOR_AN_OFFSET = 3
# The largest of ten requests that are evenly spread by size is the 95th percentile.
_MIX = 10


class Traffic:
    """`requests` counts the requests of each set of shapes. An input has one rank in all of them."""

    def __init__(
        self,
        requests: Mapping[Shapes, int],
        pads_lengths: bool = True,
        digits: int = _DIGITS,
        most_steps: int = _LENGTH_STEPS,
    ) -> None:
        self._requests, self._digits, self._most_steps = Counter(requests), digits, most_steps
        first = next(iter(requests))
        # For each input and axis, the name of the size that it follows. None where it does not vary.
        self._followed: list[list[Offset | None]] = [[None] * len(dims) for dims in first]
        self._values: dict[str, Column] = {}
        self._batches: list[str] = []
        for group in _equal_axes(list(requests)):
            base = min(group.values())
            is_batch = any(axis == 0 for _, axis in group)
            name = f"{'batch' if is_batch else 'length'}{len(self._values)}"
            self._values[name] = base
            self._batches += [name] * is_batch
            for (position, axis), column in group.items():
                self._followed[position][axis] = Offset(name, column[0] - base[0])
        self._lengths = [name for name in self._values if name not in self._batches]
        self._padded = [*self._batches, *self._lengths * pads_lengths]

    def axes(self) -> list[tuple[Offset | None, ...]]:
        """For each input, as `Usage.axes` takes them."""
        return [
            tuple(size if size and size.name in self._padded else None for size in sizes)
            for sizes in self._followed
        ]

    def buckets(self, wanted: Iterable[Shapes] = ()) -> list[Shapes]:
        """That of a typical request comes first. Each of `wanted` is a bucket too."""
        total = self._requests.total()
        frequent = [shapes for shapes, count in self._requests.most_common() if count >= _FREQUENT * total]
        candidates = dict.fromkeys([*frequent, *wanted, *map(self._shapes, self._corners())])
        # An empty request fits no bucket, and runs the original ops.
        buckets = [shapes for shapes in candidates if self.bucket_of(shapes, [shapes]) is not None]
        typical = frequent[0] if frequent else self._by_size()[total // 2]
        first = self.bucket_of(typical, buckets) or 0
        return [buckets.pop(first), *buckets]

    def bucket_of(self, shapes: Shapes, buckets: Sequence[Shapes]) -> int | None:
        """The position of the smallest that holds these shapes."""
        padded = [size is not None for sizes in self.axes() for size in sizes]

        def holds(bucket: Shapes) -> bool:
            triples = zip(sum(shapes, ()), sum(bucket, ()), padded, strict=True)
            return all(0 < n <= bound if may_pad else n == bound for n, bound, may_pad in triples)

        holding = (position for position, bucket in enumerate(buckets) if holds(bucket))
        return min(holding, key=lambda position: volume(buckets[position]), default=None)

    def sizes_of(self, shapes: Shapes) -> dict[str, int]:
        """By the names that `axes` gives them."""
        pairs = zip(sum(self.axes(), ()), sum(shapes, ()), strict=True)
        return {size.name: n - size.excess for size, n in pairs if size}

    def mix(self) -> dict[Shapes, float]:
        """A few requests that stand for all, from the smallest to the largest, each with its share."""
        ordered = self._by_size()
        count = min(_MIX, len(ordered))
        picked = Counter(ordered[(2 * index + 1) * len(ordered) // (2 * count)] for index in range(count))
        return {shapes: times / count for shapes, times in picked.items()}

    def _by_size(self) -> list[Shapes]:
        return sorted(self._requests.elements(), key=lambda shapes: (volume(shapes), shapes))

    def _corners(self) -> list[dict[str, int]]:
        """All batches climb one ladder together, and all lengths another."""
        batches, lengths = self._batches, self._lengths
        if not set(lengths) <= set(self._padded):
            seen: Counter[Column] = Counter()
            for position, count in enumerate(self._requests.values()):
                seen[tuple(self._values[name][position] for name in lengths)] += count
            exact = [dict(zip(lengths, own, strict=True)) for own, _ in seen.most_common(_EXACT_LENGTHS)]
            return [batch | rest for rest in exact for batch in self._ladder(batches, _BATCH_STEPS // 2)]
        fine = self._ladder(lengths, _LENGTH_STEPS)
        if not (batches and lengths):
            return fine if lengths else self._ladder(batches, _BATCH_STEPS)
        *smaller, largest = self._ladder(batches, _BATCH_STEPS)
        few = smaller[:: max(len(smaller) // _SMALLER_BATCHES, 1)][:_SMALLER_BATCHES]
        return [largest | rest for rest in fine] + [batch | rest for batch in few for rest in fine[::-2]]

    def _ladder(self, names: Sequence[str], steps: int) -> list[dict[str, int]]:
        """The size with the widest range leads, and the others rise in proportion."""
        if not names:
            return [{}]
        ranges = {name: (min(self._values[name]), max(self._values[name])) for name in names}
        leader = max(names, key=lambda name: ranges[name][1] - ranges[name][0])
        low, high = ranges[leader]
        top, rungs = high, []
        if leader in self._batches:
            rungs = [low] * (low == 1)
            # Samples seldom reach the server's limit. A model may limit lengths, but hardly ever batches.
            counts = zip(self._values[leader], self._requests.values(), strict=True)
            is_limit = sum(count for size, count in counts if size == high) > 1
            power = 1 << (high - 1).bit_length()
            top = power if not is_limit and len(self._requests) > _MIX and high >= 0.75 * power else high
        return [
            {name: max(a - (rung - low) * (a - b) // (high - low), 1) for name, (a, b) in ranges.items()}
            for rung in sorted(
                {*rungs, *ladder(max(low, 1), top, min(steps, self._most_steps), self._digits)}
            )
        ]

    def _shapes(self, corner: Mapping[str, int]) -> Shapes:
        return tuple(
            tuple(corner[size.name] + size.excess if size else n for n, size in zip(dims, sizes, strict=True))
            for dims, sizes in zip(next(iter(self._requests)), self._followed, strict=True)
        )


def ladder(low: int, high: int, most_steps: int, digits: int = _DIGITS) -> list[int]:
    """Bounds for the sizes from `low` to `high`, so that none is padded to more than twice itself.

    Small sizes are as common as large ones but cost less, so steps grow with the root of the size.
    """
    steps = min(most_steps, max(math.ceil(math.log(high / low, _FINEST_STEP)), 1))
    even = np.linspace(math.sqrt(low), math.sqrt(high), steps + 1)[1:-1] ** 2
    rungs, covered = [], low - 1
    rounded = (_rounded(size, digits) for size in even)
    for bound in sorted({high, *(n for n in rounded if low <= n < high)}):
        halves = [bound]
        while halves[0] > 2 * (covered + 1):
            halves.insert(0, halves[0] // 2)
        rungs += halves
        covered = bound
    return rungs


def _rounded(size: float, digits: int) -> int:
    unit = 1 << max(int(size).bit_length() - digits, 0)
    return round(size / unit) * unit


def _equal_axes(requests: Sequence[Shapes]) -> list[dict[tuple[int, int], Column]]:
    """The axes that vary, grouped where they always keep their distance. Each has its sizes."""
    groups: dict[Column, dict[tuple[int, int], Column]] = {}
    for position, dims in enumerate(zip(*requests, strict=True)):
        for axis, column in enumerate(zip(*dims, strict=True)):
            start = column[0] if len(set(column)) >= _VALUES_FOR_AN_OFFSET else 0
            if len(set(column)) > 1:
                groups.setdefault(tuple(size - start for size in column), {})[position, axis] = column
    return list(groups.values())


def volume(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes))
