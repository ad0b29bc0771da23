"""The greedy search for the fastest answers to the questions that the passes ask."""

import statistics
from collections.abc import Sequence

from tf_jit_passes.models.model import CannotRun
from tf_jit_passes.protos.report_pb2 import Candidate, Tuning
from tf_jit_passes.tuning.deadline import Deadline, OutOfTime
from tf_jit_passes.tuning.duel import Pair, Timer, duel, is_slower, medians, take_pair
from tf_jit_passes.tuning.moves import Answers, Move, moves
from tf_jit_passes.tuning.result import (
    ESTIMATED,
    UNTOUCHED,
    SearchResult,
    Trial,
    estimates_failed,
    record_gain,
)
from tf_jit_passes.tuning.variant import SearchSpace, Variant
from tf_jit_passes.verification.progress import progress_bar

_FINAL_PAIRS, _FEWEST_FINAL_PAIRS = 15, 3


def search(space: SearchSpace, deadline: Deadline, may_keep_untouched: bool = True) -> SearchResult:
    """Raises `CannotRun` if the untouched graph cannot be timed. Ctrl-C ends it with the best so far."""
    state = _Search(space, deadline)
    with progress_bar("Tuning", round(deadline.seconds)) as deadline.tick:
        try:
            state.run(may_keep_untouched)
        except OutOfTime:
            state.tuning.ending = Tuning.OUT_OF_TIME
        except KeyboardInterrupt:
            state.tuning.ending = Tuning.INTERRUPTED
    return state.finish(may_keep_untouched)


class _IncumbentFailed(Exception):
    """The fastest candidate so far failed in a duel, which must not count against its challenger."""


class _Search:
    _incumbent: Variant
    _untouched: Variant

    def __init__(self, space: SearchSpace, deadline: Deadline) -> None:
        self._space, self._deadline = space, deadline
        self.tuning = Tuning()
        self._trials: list[Trial] = []
        self._incumbents: list[Trial] = []
        self._built: list[Answers] = []
        self._digests: set[bytes] = set()
        # The seconds that each candidate took, and that the last turn did.
        self._costs: list[float] = []
        self._turn_cost = 0.0

    def run(self, may_keep_untouched: bool) -> None:
        self._untouched = self._space.build(None)
        self._untouched.load()
        untouched = self._note(UNTOUCHED, None)
        try:
            self._try(ESTIMATED, {})
            if self._incumbents:
                self._challenge(untouched, self._untouched, may_keep_untouched)
            elif may_keep_untouched:
                self._promote(untouched, self._untouched)
            self._climb()
            self._measure_gain(may_keep_untouched)
        except _IncumbentFailed as error:
            if not estimates_failed(self.tuning):
                raise CannotRun(f"it fails when it is called many times: {error}") from None
            self._incumbents.clear()

    def finish(self, may_keep_untouched: bool) -> SearchResult:
        """Makes each speed-up relative to the untouched graph. Until now it is to the first incumbent."""
        unit = self._trials[0].record.speedup if self._trials else 0
        for trial in self._trials:
            if unit and trial.record.speedup:
                trial.record.speedup /= unit
            else:
                trial.record.ClearField("speedup")
        self.tuning.seconds = self._deadline.spent()
        return SearchResult(self.tuning, self._incumbents[::-1], may_keep_untouched)

    def _climb(self) -> None:
        """Goes through all moves, and again while one of them helps, since answers depend on each other."""
        made: set[Move] = set()
        first = base = self._base()
        while True:
            move = next((move for move in moves(base.questions) if move not in made), None)
            if move is None and base is first:
                return
            if move is None:
                first, made = base, set()
                continue
            made.add(move)
            answers = move.applied(base.answers or {})
            if answers in self._built:
                continue
            needed = statistics.median(self._costs or [0]) + 2 * _FINAL_PAIRS * self._turn_cost
            if self._deadline.check() < min(needed, self._deadline.seconds / 2):
                self.tuning.ending = Tuning.OUT_OF_TIME
                return
            self._try(str(move), answers)
            base = self._base()

    def _base(self) -> Trial:
        """What the next move changes. The untouched graph asks no questions, so it cannot be that."""
        if self._incumbents and self._incumbents[-1].answers is not None:
            return self._incumbents[-1]
        return max(self._trials[1:], key=lambda trial: trial.record.speedup)

    def _try(self, name: str, answers: Answers) -> None:
        start = self._deadline.spent()
        self._built.append(answers)
        try:
            variant = self._space.build(answers)
        except Exception as error:
            if not answers:
                raise
            # A pass that fails on an unusual answer must not cost what has been found.
            self._note(name, answers).reject(f"rewriting it failed: {error!r}")
            return
        try:
            if variant.digest in self._digests:
                return
            self._digests.add(variant.digest)
            trial = Trial(answers, Candidate(name=name), variant.questions)
            try:
                variant.load()
                self._challenge(trial, variant)
            except CannotRun as error:
                trial.reject(str(error))
            finally:
                if trial.record.HasField("outcome"):
                    self._note(name, answers, trial)
            self._costs.append(self._deadline.spent() - start)
        finally:
            if not self._incumbents or variant is not self._incumbent:
                variant.free()

    def _note(self, name: str, answers: Answers | None, trial: Trial | None = None) -> Trial:
        trial = trial or Trial(answers, Candidate(name=name))
        self.tuning.candidates.append(trial.record)
        trial.record = self.tuning.candidates[-1]
        self._trials.append(trial)
        return trial

    def _challenge(self, trial: Trial, variant: Variant, may_win: bool = True) -> None:
        if not self._incumbents:
            self._promote(trial, variant)
            return
        decision = duel(self._incumbent_turn, self._timer(variant))
        trial.record.speedup = self._incumbents[-1].record.speedup * decision.speedup
        trial.record.outcome = Candidate.NOT_FASTER
        if decision.wins and may_win:
            self._promote(trial, variant)
        elif decision.wins:
            trial.record.outcome, trial.record.detail = Candidate.REJECTED, "the options rule it out"

    def _promote(self, trial: Trial, variant: Variant) -> None:
        beaten = self._incumbent if self._incumbents else None
        if self._incumbents:
            self._incumbents[-1].record.outcome = Candidate.OVERTAKEN
        trial.record.outcome, trial.record.speedup = Candidate.KEPT, trial.record.speedup or 1.0
        self._incumbents.append(trial)
        self._incumbent = variant
        if beaten and beaten is not self._untouched:
            beaten.free()

    def _timer(self, variant: Variant) -> Timer:
        def turn() -> Sequence[float]:
            left = self._deadline.check()
            seconds = variant.turn()
            self._turn_cost = self._deadline.spent() - (self._deadline.seconds - left)
            return seconds

        return turn

    def _incumbent_turn(self) -> Sequence[float]:
        try:
            return self._timer(self._incumbent)()
        except CannotRun as error:
            raise _IncumbentFailed(error) from None

    def _measure_gain(self, may_keep_untouched: bool) -> None:
        """Times the winner anew for the report. The turns in which it won are biased in its favour."""
        if not self._incumbents:
            return
        if self._incumbent is self._untouched:
            record_gain(self.tuning, self._space.calls, self._incumbent_turn())
            return
        pairs: list[Pair] = []
        try:
            while len(pairs) < _FINAL_PAIRS:
                pairs.append(take_pair(self._timer(self._untouched), self._incumbent_turn, len(pairs)))
        finally:
            if len(pairs) >= _FEWEST_FINAL_PAIRS:
                self._conclude(medians(pairs), may_keep_untouched)

    def _conclude(self, times: Pair, may_keep_untouched: bool) -> None:
        if not (may_keep_untouched and is_slower(times.speedup)):
            record_gain(self.tuning, self._space.calls, *times)
            return
        untouched = self._trials[0]
        self._incumbents[-1].record.speedup = untouched.record.speedup * times.speedup
        self._promote(untouched, self._untouched)
        record_gain(self.tuning, self._space.calls, times.incumbent)
