"""Decides when a trace is rewritten, and which of its versions a call runs."""

import copy
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, cast

from tf_jit_passes.analysis import fits, is_complete
from tf_jit_passes.analysis.padding.buckets import Shapes as KnownShapes
from tf_jit_passes.errors import InputError
from tf_jit_passes.frontends.compile_limits import MOST_COUNTED, MOST_SHAPES, OFTEN
from tf_jit_passes.frontends.hook.budget import Budget
from tf_jit_passes.frontends.hook.ranges import Bucket, Ranges
from tf_jit_passes.frontends.hook.rewrite import Draft, Rewriter, Specialization, Version, guessed, rewriting
from tf_jit_passes.frontends.hook.rivals import Rivals
from tf_jit_passes.frontends.hook.watch import Watched
from tf_jit_passes.frontends.settings import Settings
from tf_jit_passes.protos.plan_pb2 import Reason
from tf_jit_passes.protos.report_pb2 import Report
from tf_jit_passes.report.wording import count
from tf_jit_passes.tf_internals.concrete_functions import Runnable, Shapes, Traced, is_saving, redirect
from tf_jit_passes.tf_internals.polymorphic_functions import enclosing_owner
from tf_jit_passes.tuning.decided import Decided
from tf_jit_passes.tuning.result import not_tuned

# Where ops that cannot be padded do this share of the work, exact shapes are compiled as well.
_MUCH_UNPADDED = 0.1
_PRIVATE_STATE = (
    "a change of version would restart its seeded random ops; tune=True times it before its first call"
)


class Hook(Budget):
    """Gives each trace of a function its versions."""

    def adopt(self, concrete: Any) -> None:
        traced = Traced(concrete)
        redirect(concrete, traced, Versions(traced, self))

    def sibling(self) -> "Hook":
        return Hook(self.settings, self.takes_over)


class Versions:
    """One trace. It has a version for each shape and bucket that it compiles. Others run the original."""

    def __init__(self, traced: Traced, budget: Budget) -> None:
        self._original, self._budget = traced.original, budget
        self._rewriter = Rewriter(traced, budget.takes_over)
        # By specialization, and by whether it had been decided, and how many plans had been timed.
        self._built: dict[tuple[Specialization, bool, int], Version] = {}
        self._running: dict[Shapes, Runnable] = {}
        # Set where a single version must serve every call.
        self._only: Runnable | None = None
        self._calls: Counter[Shapes] = Counter()
        self._call_count = 0
        self._ranges = Ranges()
        self._padded: dict[Bucket, Runnable] = {}
        self._pads_well = True
        # The shapes that the budget has paid for.
        self._admitted: set[Shapes] = set()
        # What the report has to say about buckets and races, besides that of the first shapes.
        self._notes: dict[object, str] = {}

    def for_call(self, shapes: Shapes, values: Sequence[Any]) -> Runnable:
        return self._only or self._running.get(shapes) or self._meet(shapes, values)

    def for_graph(self, shapes: Shapes) -> Runnable:
        outer = enclosing_owner()
        if outer and self._budget.decides_like(outer):
            return self._original  # Rewritten as part of the outer function, clusters can cross the call.
        with rewriting:
            if is_saving():
                return self.for_inspection()
            if not all(map(is_complete, shapes)):
                shapes = self._expected()[0]
            if not self._admit(shapes):
                return self._original
            return self._version(self._specialize([shapes], portable=True), shapes).runnable

    def for_inspection(self) -> Runnable:
        return self._general().runnable

    def report(self) -> Report:
        return self._with_notes(self._general().report)

    def replay(self, watch: Callable[[Settings], Settings]) -> Report:
        """Rewrites again what `report` describes, under the settings that `watch` makes of ours."""
        with rewriting:
            shapes = self._expected()
            decided = self._budget.decisions.find(self._rewriter, shapes[0])
            draft = self._draft(self._specialize(shapes), watch(self._budget.settings), decided)
            return self._with_notes(draft.report)

    def _with_notes(self, report: Report) -> Report:
        if self._notes:
            report = copy.copy(report)
            report.notes.extend(list(self._notes.values()))
        return report

    def _general(self) -> Version:
        """The version that takes any call, with every shape that is compiled so far behind its guards."""
        with rewriting:
            shapes = self._expected()
            return self._version(self._specialize(shapes, portable=is_saving()), shapes[0])

    def _meet(self, shapes: Shapes, values: Sequence[Any]) -> Runnable:
        rewriter = self._rewriter
        with rewriting:
            if self._only:
                return self._only
            # Whether XLA takes a loop or conditional depends on the shapes, so each gets its own plan.
            one_plan_fits = self._budget.settings.options.any_shape and not rewriter.has_control_flow
            if rewriter.has_private_state or one_plan_fits:
                # A change of version would restart a random stream, so the first call decides for good.
                is_admitted = self._admit(shapes)
                guarded = self._specialize([shapes])
                self._only = self._first_version(guarded, shapes, values) if is_admitted else self._original
                if self._only is not self._original and self._budget.is_open_to_racing():
                    self._notes[_PRIVATE_STATE] = not_tuned(_PRIVATE_STATE)
                return self._only
            if len(self._calls) >= MOST_COUNTED:
                self._calls.clear()
                self._call_count = 0
            self._calls[shapes] += 1
            self._call_count += 1
            # A shape that has a large share of the calls is worth a version without padding.
            if self._calls[shapes] >= max(OFTEN, self._pads_well * self._call_count / MOST_SHAPES):
                self._admit(shapes)
            if shapes not in self._admitted and (padded := self._padded_version(shapes, values)):
                return padded
            if not self._admit(shapes, self._calls[shapes]):
                return self._original
            self._running[shapes] = self._start(self._specialize([shapes], exact=True), shapes, values)
            return self._running[shapes]

    def _padded_version(self, shapes: Shapes, values: Sequence[Any]) -> Runnable | None:
        """The original while the call's bucket is rare. None if it has none, or padding gains nothing."""
        options = self._budget.settings.options
        may_pad = options.xla and options.clustering and not options.any_shape and self._takes(shapes)
        bucket = self._ranges.meet(cast(KnownShapes, shapes)) if may_pad else None
        if bucket is None:
            return None
        if bucket not in self._padded:
            if not self._budget.spend_on_bucket(self._ranges.calls[bucket]):
                return self._original if self._ranges.calls[bucket] < OFTEN else None
            specialization = Specialization((bucket.shapes,), bucket=bucket)
            self._padded[bucket] = self._start(specialization, bucket.shapes, values)
            report = self._version(specialization, bucket.shapes).report
            call = self._rewriter.describe(specialization, bucket.shapes)
            self._notes[bucket] = f"{call} has {count(report.cluster_count, 'cluster')}."
            unpadded = sum(group.share for group in report.reasons if group.reason == Reason.SHOWS_PADDING)
            self._pads_well &= unpadded < _MUCH_UNPADDED
        return None if self._padded[bucket] is self._original else self._padded[bucket]

    def _start(self, specialization: Specialization, shapes: Shapes, values: Sequence[Any]) -> Runnable:
        start = time.perf_counter()
        version = self._first_version(specialization, shapes, values)
        if version is self._original or not self._budget.is_open_to_racing():
            return version
        is_in_report = not specialization.bucket and shapes == self._expected()[0]
        rivals = Rivals(
            self._rewriter, self._budget, specialization, shapes, version, self._notes, not is_in_report
        )
        return Watched(version, rivals.in_order(), time.perf_counter() - start)

    def _admit(self, shapes: Shapes, calls: int = OFTEN) -> bool:
        # A flat signature lets any shape through, and the original decides what comes of that.
        if shapes not in self._admitted and self._takes(shapes) and self._budget.spend(shapes, calls):
            self._admitted.add(shapes)
        return shapes in self._admitted

    def _takes(self, shapes: Shapes) -> bool:
        declared = self._rewriter.declared
        return len(shapes) == len(declared) and all(map(fits, shapes, declared))

    def _expected(self) -> list[Shapes]:
        """Saving traces the function anew, so the shapes that its other traces have met count too."""
        met = dict.fromkeys(filter(self._takes, self._budget.shapes))
        return list(met) or [guessed(self._rewriter.declared)]

    def _specialize(
        self, shapes: list[Shapes], exact: bool = False, portable: bool = False
    ) -> Specialization:
        if all(map(is_complete, self._rewriter.declared)):
            return Specialization(portable=portable)
        return Specialization(tuple(shapes), exact and not self._rewriter.needs_open_shapes, portable)

    def _first_version(
        self, specialization: Specialization, shapes: Shapes, values: Sequence[Any]
    ) -> Runnable:
        """For the first call with these shapes, which may have to be tuned."""
        try:
            self._budget.decisions.make(self._rewriter, specialization, shapes, values)
        except (InputError, OSError):
            raise
        except Exception as error:
            self._rewriter.warn("is not tuned, as timing it", error)
        return self._version(specialization, shapes).runnable

    def _version(self, specialization: Specialization, shapes: Shapes) -> Version:
        """It gets the answers that were found for `shapes`."""
        settings, decided = self._budget.settings, self._budget.decisions.find(self._rewriter, shapes)
        timed = len(decided.tuning.candidates) if decided and decided.tuning else 0
        key = specialization, decided is not None, timed
        if key not in self._built:
            try:
                self._built[key] = self._rewriter.register(self._draft(specialization, settings, decided))
            except InputError:
                raise
            except Exception as error:  # A fault of ours must not end a run that works without us.
                self._rewriter.warn("runs unchanged, as rewriting it", error)
                self._built[key] = self._rewriter.register(self._rewriter.original(settings))
        return self._built[key]

    def _draft(self, specialization: Specialization, settings: Settings, decided: Decided | None) -> Draft:
        if decided is None:
            return self._rewriter.draft(specialization, settings)
        draft = self._rewriter.draft(specialization, settings.answered(decided.answers))
        decided.record(draft.report, self._rewriter.fingerprint, draft.questions)
        return draft
