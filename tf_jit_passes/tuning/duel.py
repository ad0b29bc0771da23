"""Decides from alternating turns whether a challenger is faster than the incumbent, beyond noise.

Each pair of turns is a win for the challenger or it is not, so no assumption is made about how the
noise is distributed, and a slow spell of the machine hits both alike. Wald's sequential test on those
wins stops as soon as the answer is clear.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tf_jit_passes.tuning.mix import Mix

# One turn gives the seconds a call for each signature and set of shapes.
Timer = Callable[[], Sequence[float]]

# Two copies of one model can differ by less than this for as long as they are loaded.
LEAST_GAIN = 1.02
# The test tells a challenger that wins this share of the pairs from one that wins at most half.
_GOOD_SHARE = 0.8
# For one test: the most that it passes a challenger that is no faster, and fails a good one.
_FALSE_WIN, _FALSE_LOSS = 0.05, 0.1
_MOST_PAIRS = 40
# A short test gives up sooner, and counts a pair for more where one side is this many times as fast.
_MOST_SHORT_PAIRS, _CLEAR_GAIN, _CLEAR_WEIGHT = 16, 1.25, 2.2
# It takes at least so many pairs, since their medians are reported.
_FEWEST_SHORT_PAIRS = 3
# A plan can be slow for a quarter of a second while its rival is not. That spans three pairs whose calls
# together take less than these seconds, so a duel of such calls takes more pairs.
_QUICK_SECONDS, _FEWEST_QUICK_PAIRS = 0.1, 8


class Pair(NamedTuple):
    incumbent: Sequence[float]
    challenger: Sequence[float]

    @property
    def speedup(self) -> float:
        if isinstance(self.incumbent, Mix) and isinstance(self.challenger, Mix):
            return self.incumbent.mean / self.challenger.mean
        return statistics.geometric_mean(a / b for a, b in zip(self.incumbent, self.challenger, strict=True))


class DuelResult(NamedTuple):
    wins: bool
    # The challenger's speed over the incumbent's.
    speedup: float


def take_pair(incumbent: Timer, challenger: Timer, number: int) -> Pair:
    """The two take turns at going first, so that a drift in the machine's speed favours neither."""
    if number % 2:
        first = challenger()
        return Pair(incumbent(), first)
    return Pair(incumbent(), challenger())


def duel(incumbent: Timer, challenger: Timer) -> DuelResult:
    """Of many challengers some pass one test by luck, so a win must be repeated on fresh turns."""
    screening = _test(incumbent, challenger)
    return _test(incumbent, challenger) if screening.wins else screening


def short_duel(incumbent: Timer, challenger: Timer) -> tuple[bool, list[Pair]]:
    """Whether the challenger wins, and the turns. Among a few challengers, one test is enough."""
    return _run(SequentialTest(is_short=True), incumbent, challenger, _FEWEST_QUICK_PAIRS)


def is_slower(speedup: float) -> bool:
    """Whether a reported speed-up is a loss. No plan is kept with one, however unclear its duel was."""
    return speedup < 1 / LEAST_GAIN


def medians(pairs: Sequence[Pair]) -> Pair:
    def of(turns: Sequence[Sequence[float]]) -> Sequence[float]:
        found = [statistics.median(times) for times in zip(*turns, strict=True)]
        return Mix(found, turns[0].shares) if isinstance(turns[0], Mix) else found

    return Pair(*map(of, zip(*pairs, strict=True)))


class SequentialTest:
    def __init__(self, is_short: bool = False) -> None:
        self._is_short, self._evidence, self._pairs = is_short, 0.0, 0

    def add(self, speedup: float) -> bool | None:
        """Takes a pair's speed-up, and says whether the challenger wins. None while that is open."""
        is_clear = self._is_short and max(speedup, 1 / speedup) > _CLEAR_GAIN
        share = _GOOD_SHARE if speedup > LEAST_GAIN else 1 - _GOOD_SHARE
        self._evidence += math.log(2 * share) * (_CLEAR_WEIGHT if is_clear else 1)
        self._pairs += 1
        if self._is_short and self._pairs < _FEWEST_SHORT_PAIRS:
            return None
        if self._evidence >= -math.log(_FALSE_WIN):
            return True
        is_over = self._pairs >= (_MOST_SHORT_PAIRS if self._is_short else _MOST_PAIRS)
        return False if is_over or self._evidence <= math.log(_FALSE_LOSS) else None


def _test(incumbent: Timer, challenger: Timer) -> DuelResult:
    wins, pairs = _run(SequentialTest(), incumbent, challenger)
    return DuelResult(wins, statistics.median(pair.speedup for pair in pairs))


def _run(
    test: SequentialTest, incumbent: Timer, challenger: Timer, fewest_if_quick: int = 0
) -> tuple[bool, list[Pair]]:
    pairs: list[Pair] = []
    while True:
        pairs.append(take_pair(incumbent, challenger, len(pairs)))
        is_quick = any(sum(map(sum, pair)) < _QUICK_SECONDS for pair in pairs)
        is_early = is_quick and len(pairs) < fewest_if_quick
        if (wins := test.add(pairs[-1].speedup)) is not None and not is_early:
            return wins, pairs
