"""What a hot version is raced against, and what is recorded of the outcome."""

import copy
from collections.abc import Sequence

from tf_jit_passes.frontends.hook.budget import Budget
from tf_jit_passes.frontends.hook.rewrite import Rewriter, Specialization, rewriting
from tf_jit_passes.frontends.hook.watch import Rival
from tf_jit_passes.protos.report_pb2 import Candidate, Tuning
from tf_jit_passes.tf_internals.concrete_functions import Runnable, Shapes
from tf_jit_passes.tuning.decided import Decided
from tf_jit_passes.tuning.duel import Pair, medians
from tf_jit_passes.tuning.moves import AROUND_KERNELS, Answers
from tf_jit_passes.tuning.result import ESTIMATED, UNTOUCHED, not_tuned, record_gain


class Rivals:
    """The original trace, and then a plan that leaves products and convolutions to TensorFlow.

    How fast its kernels are depends on the CPU and on oneDNN, which the estimates do not know.
    """

    def __init__(
        self,
        rewriter: Rewriter,
        budget: Budget,
        specialization: Specialization,
        shapes: Shapes,
        version: Runnable,
        notes: dict[object, str],
        tells_verdict: bool,
    ) -> None:
        """It adds to `notes`, where a later verdict takes the place of an earlier one."""
        self._rewriter, self._budget, self._notes, self._tells_verdict = (
            rewriter,
            budget,
            notes,
            tells_verdict,
        )
        self._specialization, self._shapes, self._version = specialization, shapes, version
        self._call = rewriter.describe(specialization, shapes)
        self._tuning = Tuning()
        self._tuning.candidates.add(name=UNTOUCHED, speedup=1)
        # The candidate that runs, and its answers.
        self._kept: Candidate | None = None
        self._answers: Answers | None = {}

    def in_order(self) -> list[Rival]:
        return [Rival(self._original, self._end_first), Rival(self._around_kernels, self._end_second)]

    def _original(self) -> Runnable | None:
        with rewriting:
            try:
                why = self._rewriter.obstacle_to_racing(self._specialization, self._budget.settings)
            except Exception as error:
                self._rewriter.warn("is not timed, as inspecting it", error)
                return None
            if why:
                self._notes[why] = not_tuned(why)
            return None if why else self._rewriter.traced.original

    def _around_kernels(self) -> Runnable | None:
        """None where it would be one of the two that have been timed."""
        settings = self._budget.settings.answered(AROUND_KERNELS.applied({}))
        with rewriting:
            try:
                draft = self._rewriter.draft(self._specialization, settings)
                is_new = draft.definition.signature.name.encode() != self._version.name
                return (
                    self._rewriter.register(draft).runnable if is_new and draft.report.cluster_count else None
                )
            except Exception as error:
                self._rewriter.warn("keeps its plan, as making another", error)
                return None

    def _end_first(self, wins: bool, pairs: Sequence[Pair], seconds: float) -> None:
        version, original = medians(pairs)
        untouched = self._tuning.candidates[0]
        estimated = self._tuning.candidates.add(name=ESTIMATED, speedup=Pair(original, version).speedup)
        if wins:
            self._keep(untouched, None, estimated, Candidate.OVERTAKEN)
        else:
            self._keep(estimated, {}, untouched, Candidate.NOT_FASTER)
        self._record(original[0], seconds)

    def _end_second(self, wins: bool, pairs: Sequence[Pair], seconds: float) -> None:
        held, times = self._kept, medians(pairs)
        assert held is not None
        rival = self._tuning.candidates.add(name=str(AROUND_KERNELS), speedup=held.speedup * times.speedup)
        if wins:
            self._keep(rival, AROUND_KERNELS.applied({}), held, Candidate.OVERTAKEN)
        else:
            rival.outcome = Candidate.NOT_FASTER
        self._record(times.incumbent[0] * held.speedup, seconds)

    def _keep(
        self, winner: Candidate, answers: Answers | None, loser: Candidate, fate: Candidate.Outcome
    ) -> None:
        self._kept, self._answers = winner, answers
        winner.outcome, loser.outcome = Candidate.KEPT, fate

    def _record(self, original_seconds: float, seconds: float) -> None:
        assert self._kept is not None
        self._tuning.seconds += seconds
        tuning, is_original = copy.copy(self._tuning), self._answers is None
        kept = [] if is_original else [original_seconds / self._kept.speedup]
        record_gain(tuning, [self._call], [original_seconds], kept)
        with rewriting:
            runs = "the original trace, which was faster" if is_original else "its rewritten version"
            if self._tells_verdict:
                self._notes[self._call] = f"After timing, {self._call} runs {runs}."
            try:
                self._budget.decisions.add(self._rewriter, self._shapes, Decided(self._answers, tuning))
            except OSError as error:  # The call has had its effects, so it must still return.
                self._rewriter.warn("was timed, but saving its plan", error)
