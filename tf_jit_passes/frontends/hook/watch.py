"""Races a version that has become hot against its rivals, on the program's own calls."""

import statistics
import threading
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import tensorflow as tf

from tf_jit_passes.tf_internals.concrete_functions import Runnable
from tf_jit_passes.tuning.duel import Pair, SequentialTest

# A race starts when it would add at most 2% to the time that the function has run for. The original costs
# its first call, which is taken to last as long as rewriting did. A later rival must be compiled too.
_PATIENCE, _LEAST_SETUP_SECONDS, _FEWEST_CALLS = 50, 0.05, 200
# A turn's first call refills the caches, so it counts only if it is as long as this.
_TURN_SECONDS, _LONG_CALL_SECONDS = 0.01, 0.2
_HOLDER, _RIVAL = 0, 1


class Rival(NamedTuple):
    # It is called when the race is due. None ends all racing.
    load: Callable[[], Runnable | None]
    # Gets whether the rival has won, the turns, and the seconds that they took.
    report: Callable[[bool, Sequence[Pair], float], None]


class Watched:
    """Stands in for a version. Each call runs exactly once, in the fastest so far or in its rival."""

    def __init__(self, version: Runnable, rivals: Sequence[Rival], rewriting_seconds: float) -> None:
        self._sides = [version.call_preflattened] * 2
        self._rivals, self._setup_seconds = list(rivals), max(rewriting_seconds, _LEAST_SETUP_SECONDS)
        # Held by the one thread whose call is being timed.
        self._timing = threading.Lock()
        self._wait_for_race()
        self.call_preflattened: Callable[[Sequence[Any]], Any] = self._first_call

    def _wait_for_race(self) -> None:
        self._calls_left, self._seconds_left = _FEWEST_CALLS, _PATIENCE * self._setup_seconds
        self._has_started, self._spent = False, 0.0
        self._side, self._is_cold = _HOLDER, True
        self._turn: list[float] = []
        self._turns: dict[int, float] = {}
        self._pairs: list[Pair] = []
        self._tests: list[SequentialTest] = []
        self.call_preflattened = self._count if self._rivals else self._sides[_HOLDER]

    def _first_call(self, args: Sequence[Any]) -> Any:
        """It compiles, which is no sign of a hot function."""
        self.call_preflattened, start = self._count, perf_counter()
        outputs = self._sides[_HOLDER](args)
        self._setup_seconds += perf_counter() - start
        return outputs

    def _count(self, args: Sequence[Any]) -> Any:
        start = perf_counter()
        outputs = self._sides[_HOLDER](args)
        self._seconds_left -= perf_counter() - start
        self._calls_left -= 1
        if self._seconds_left <= 0 and self._calls_left <= 0:
            self._start()
        return outputs

    def _start(self) -> None:
        if self._timing.acquire(blocking=False):
            try:
                if not self._has_started and self._rivals and self._calls_left <= 0:
                    self._has_started, self.call_preflattened = True, self._sides[_HOLDER]
                    if rival := self._rivals[0].load():
                        self._sides[_RIVAL], self._side = rival.call_preflattened, _RIVAL
                        # A rival that wins stays, so it must win twice.
                        self._tests = [SequentialTest(is_short=True), SequentialTest(is_short=True)]
                        self.call_preflattened = self._race
            finally:
                self._timing.release()

    def _race(self, args: Sequence[Any]) -> Any:
        # Other threads follow the same side, so that each side is timed under its own load.
        if not self._timing.acquire(blocking=False):
            return self._sides[self._side](args)
        try:
            _wait_for_devices()
            start = perf_counter()
            outputs = self._sides[self._side](args)
            _wait_for_devices()
            if self._tests:
                self._add(perf_counter() - start)
            return outputs
        finally:
            self._timing.release()

    def _add(self, seconds: float) -> None:
        self._spent += seconds
        if self._is_cold:  # TensorFlow has only now prepared the rival.
            self._is_cold = False
            return
        self._turn.append(seconds)
        warm = self._turn[1:]
        if seconds < _LONG_CALL_SECONDS and sum(warm) < _TURN_SECONDS:
            return
        self._turns[self._side], self._turn = statistics.median(warm or self._turn), []
        if len(self._turns) < 2:
            self._side = 1 - self._side
            return
        # The side that went second now goes first.
        self._pairs.append(Pair([self._turns.pop(_HOLDER)], [self._turns.pop(_RIVAL)]))
        wins = self._tests[-1].add(self._pairs[-1].speedup)
        if wins is not None:
            self._tests = self._tests[:-1] if wins else []
        if not self._tests:
            self._sides = [self._sides[_RIVAL if wins else _HOLDER]] * 2
            rival, pairs, spent = self._rivals.pop(0), self._pairs, self._spent
            self._wait_for_race()
            rival.report(bool(wins), pairs, spent)


def _wait_for_devices() -> None:
    """On a GPU, and under asynchronous execution, a call returns before its work is done."""
    if tf.config.list_logical_devices("GPU") or not tf.config.experimental.get_synchronous_execution():
        tf.test.experimental.sync_devices()
