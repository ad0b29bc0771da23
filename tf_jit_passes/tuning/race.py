"""The short race that `optimize` runs by default: the estimates, a few coarse rivals, and the original."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tf_jit_passes.models.model import CannotRun
from tf_jit_passes.protos.report_pb2 import Candidate, Tuning
from tf_jit_passes.tuning.deadline import Deadline, OutOfTime
from tf_jit_passes.tuning.duel import Pair, is_slower, medians, short_duel
from tf_jit_passes.tuning.moves import Answers, Move
from tf_jit_passes.tuning.result import ESTIMATED, UNTOUCHED, SearchResult, Trial, record_gain
from tf_jit_passes.tuning.variant import OutOfMemory, SearchSpace, Variant
from tf_jit_passes.verification.progress import progress_bar


class Rules(NamedTuple):
    """What the race may put in the place of the estimated plan."""

    rivals: Sequence[Move] = ()
    # Why the untouched graph may not win. Empty if it may.
    kept_because: str = ""


def race(space: SearchSpace, deadline: Deadline, rules: Callable[[], Rules]) -> SearchResult:
    """Raises `CannotRun` if nothing can be timed. `rules` is called once the space knows its calls."""
    state = _Race(space, deadline)
    with progress_bar("Timing"):
        try:
            state.run(rules)
        except OutOfTime:
            state.tuning.ending = Tuning.OUT_OF_TIME
    return state.finish()


class _Leader(NamedTuple):
    """A plan that was the fastest of the rewritten ones, and its duel with the untouched graph."""

    trial: Trial
    loses: bool
    times: Pair


class _Race:
    """The untouched graph meets each leader, and no other plan.

    So it wins only by being faster than the best of them, and a plan that is merely level with it stays.
    """

    def __init__(self, space: SearchSpace, deadline: Deadline) -> None:
        self._space, self._deadline = space, deadline
        self.tuning = Tuning()
        self._leaders: list[_Leader] = []
        self._rules = Rules()

    def run(self, rules: Callable[[], Rules]) -> None:
        self._untouched = self._space.build(None)
        self._untouched.load()
        self._rules = rules()
        self.tuning.candidates.add(name=UNTOUCHED, outcome=Candidate.NOT_FASTER)
        best = self._space.build({})
        try:
            best.load()
            self._lead(ESTIMATED, {}, best)
        except OutOfMemory:
            raise
        except CannotRun as error:
            self._reject(ESTIMATED, str(error))
            return
        seen = {best.digest}
        for move in self._rules.rivals:
            best = self._challenge(best, move, seen)

    def finish(self) -> SearchResult:
        tuning, because = self.tuning, self._rules.kept_because
        tuning.seconds = self._deadline.spent()
        incumbents: list[Trial] = []
        for leader in reversed(self._leaders):
            if leader.loses and not because:
                incumbents.append(Trial(None, tuning.candidates[0]))
                break
            incumbents.append(leader.trial)
        if incumbents:
            best, untouched = self._leaders[-1], tuning.candidates[0]
            untouched.speedup, incumbents[0].record.outcome = 1, Candidate.KEPT
            is_untouched = incumbents[0].answers is None
            record_gain(
                tuning, self._space.calls, best.times.incumbent, () if is_untouched else best.times[1]
            )
            if best.loses and because:
                untouched.outcome, untouched.detail = Candidate.REJECTED, because
        return SearchResult(tuning, incumbents, may_keep_untouched=False)

    def _challenge(self, best: Variant, move: Move, seen: set[bytes]) -> Variant:
        """Gives the faster of the two, and frees the other."""
        name, answers = str(move), move.applied({})
        self._deadline.check()
        try:
            rival = self._space.build(answers)
        except Exception as error:  # A pass that fails on an unusual answer must not cost the estimated plan.
            self._reject(name, f"rewriting it failed: {error!r}")
            return best
        try:
            if rival.digest not in seen:
                seen.add(rival.digest)
                rival.load()
                wins, pairs = short_duel(best.turn, rival.turn)
                if wins:
                    self._lead(name, answers, rival)
                    best, rival = rival, best
                else:
                    speedup = self._leaders[-1].trial.record.speedup * medians(pairs).speedup
                    self.tuning.candidates.add(name=name, outcome=Candidate.NOT_FASTER, speedup=speedup)
        except CannotRun as error:
            self._reject(name, str(error))
        rival.free()
        return best

    def _lead(self, name: str, answers: Answers, variant: Variant) -> None:
        loses, pairs = short_duel(variant.turn, self._untouched.turn)
        times = Pair(*reversed(medians(pairs)))
        record = self.tuning.candidates.add(name=name, outcome=Candidate.OVERTAKEN, speedup=times.speedup)
        loses = loses or is_slower(times.speedup)
        self._leaders.append(_Leader(Trial(answers, record, variant.questions), loses, times))

    def _reject(self, name: str, why: str) -> None:
        self.tuning.candidates.add(name=name, outcome=Candidate.REJECTED, detail=why)
