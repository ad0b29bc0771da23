"""What a search has found."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from tf_jit_passes.passes.core import Question
from tf_jit_passes.protos.report_pb2 import Candidate, Tuning
from tf_jit_passes.tuning.duel import Pair
from tf_jit_passes.tuning.mix import Mix
from tf_jit_passes.tuning.moves import Answers

# The names of the graph as it came, and of the candidate that the estimates choose.
UNTOUCHED, ESTIMATED = "untouched", "estimated"
NOT_TUNED = "Not tuned, so the estimates decide: "


@dataclasses.dataclass
class Trial:
    answers: Answers | None
    record: Candidate
    questions: Sequence[Question] = ()

    def reject(self, why: str) -> None:
        self.record.outcome, self.record.detail = Candidate.REJECTED, why
        self.record.ClearField("speedup")


class SearchResult(NamedTuple):
    tuning: Tuning
    # Each candidate that was the fastest so far, the last one first. Empty if none was timed.
    incumbents: list[Trial]
    may_keep_untouched: bool

    @property
    def answers(self) -> Answers | None:
        """Where nothing was timed the estimates decide, unless they were seen to fail."""
        if self.incumbents:
            return self.incumbents[0].answers
        return None if estimates_failed(self.tuning) else {}

    def fall_back(self, why: str) -> bool:
        """Give up the fastest candidate for the one before it. False if there is none."""
        rejected = self.incumbents.pop(0)
        rejected.reject(why)
        self.tuning.ClearField("timings")
        self.tuning.ClearField("speedup")
        if not self.incumbents and self.may_keep_untouched and rejected.answers is not None:
            self.incumbents.append(Trial(None, self.tuning.candidates[0]))
        if self.incumbents:
            self.incumbents[0].record.outcome = Candidate.KEPT
        return bool(self.incumbents)

    def notes(self) -> list[str]:
        if any(candidate.HasField("speedup") for candidate in self.tuning.candidates):
            return []
        causes = {Tuning.OUT_OF_TIME: "the budget was spent", Tuning.INTERRUPTED: "it was interrupted"}
        cause = causes.get(self.tuning.ending, "every plan failed")
        if self.answers is None and estimates_failed(self.tuning):
            return [f"The estimated plan was rejected: {self.tuning.candidates[1].detail}"]
        return [not_tuned(f"{cause} before two plans were compared.")]


def estimates_failed(tuning: Tuning) -> bool:
    return any(c.name == ESTIMATED and c.outcome == Candidate.REJECTED for c in tuning.candidates)


def not_tuned(cause: object) -> str:
    return f"{NOT_TUNED}{cause}"


def record_gain(
    tuning: Tuning, calls: Sequence[str], untouched: Sequence[float], kept: Sequence[float] = ()
) -> None:
    """From the seconds of each call. `kept` is empty where the untouched graph is kept."""
    for call, seconds in zip(calls, untouched, strict=True):
        tuning.timings.add(call=call, untouched_microseconds=1e6 * seconds)
    for timing, share in zip(
        tuning.timings, untouched.shares if isinstance(untouched, Mix) else (), strict=False
    ):
        timing.share = share
    for timing, seconds in zip(tuning.timings, kept, strict=False):
        timing.tuned_microseconds = 1e6 * seconds
    if kept:
        tuning.speedup = Pair(untouched, kept).speedup
