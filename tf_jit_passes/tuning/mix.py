"""The times of requests that differ in size, taken together."""

import itertools
from collections.abc import Iterable, Sequence

_TAIL = 0.95


class Mix(list[float]):
    """Each time stands for a share of the traffic, so the long ones count for more than their number."""

    def __init__(self, times: Iterable[float], shares: Sequence[float]) -> None:
        super().__init__(times)
        self.shares = shares

    @property
    def mean(self) -> float:
        return sum(time * share for time, share in zip(self, self.shares, strict=True)) / sum(self.shares)

    @property
    def p95(self) -> float:
        times, shares = zip(*sorted(zip(self, self.shares, strict=True)), strict=True)
        reached = zip(times, itertools.accumulate(shares), strict=True)
        return float(next(time for time, so_far in reached if so_far >= _TAIL * sum(shares)))
