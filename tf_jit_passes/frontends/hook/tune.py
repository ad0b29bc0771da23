"""Finds the answers for a live function: by timing its candidates, or in a saved plan."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_jit_passes.errors import InputError
from tf_jit_passes.frontends.hook.rehearsal import StandIns, silenced
from tf_jit_passes.frontends.hook.rewrite import Draft, Rewriter, Specialization
from tf_jit_passes.frontends.settings import Settings
from tf_jit_passes.models.model import CannotRun
from tf_jit_passes.protos.options_pb2 import Options
from tf_jit_passes.tf_internals.concrete_functions import Shapes
from tf_jit_passes.tf_internals.error_text import cause_of
from tf_jit_passes.tuning import plan_files
from tf_jit_passes.tuning.deadline import Deadline
from tf_jit_passes.tuning.decided import Decided
from tf_jit_passes.tuning.kernel_times import KernelTimer
from tf_jit_passes.tuning.moves import Answers, with_timed
from tf_jit_passes.tuning.result import not_tuned
from tf_jit_passes.tuning.runner import finishing, seconds_per_call
from tf_jit_passes.tuning.search import search
from tf_jit_passes.tuning.variant import TURN_SECONDS, Variant
from tf_jit_passes.verification import tolerance
from tf_jit_passes.verification.judge import disagreement
from tf_jit_passes.verification.session import CallResult


class Decisions:
    """The decisions for each trace of one function and each set of shapes. They share the time budget."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._seconds_left = settings, settings.options.budget
        # Only candidates are built with it. A decision holds its answers.
        self._timed_settings = dataclasses.replace(settings, timer=KernelTimer())
        self._made: dict[tuple[str, Shapes], Decided] = {}
        for decision in settings.replayed.decisions if settings.replayed else ():
            shapes = tuple(tuple(item.sizes) for found in decision.shapes for item in found.inputs)
            self._made[decision.fingerprint, shapes] = Decided.from_proto(decision)

    def find(self, rewriter: Rewriter, shapes: Shapes) -> Decided | None:
        return self._made.get((rewriter.fingerprint, shapes)) if self._made else None

    def make(
        self, rewriter: Rewriter, specialization: Specialization, shapes: Shapes, values: Sequence[Any]
    ) -> None:
        """Called before the first call that runs a version, with that call's arguments."""
        settings = self._settings
        planned = (
            {decision.fingerprint for decision in settings.replayed.decisions} if settings.replayed else ()
        )
        if planned and rewriter.fingerprint not in planned:
            raise InputError(plan_files.OTHER_GRAPH)
        if not settings.options.tune and not settings.save_plan:
            return
        key = rewriter.fingerprint, shapes
        if key not in self._made:
            self._made[key] = (
                self._tune(rewriter, specialization, values) if settings.options.tune else Decided({})
            )
        self.add(rewriter, shapes, self._made[key])

    def add(self, rewriter: Rewriter, shapes: Shapes, decided: Decided) -> None:
        self._made[rewriter.fingerprint, shapes] = decided
        if file := self._settings.save_plan:
            decision = decided.to_proto(rewriter.fingerprint)
            decision.shapes.add(inputs=[{"sizes": sizes} for sizes in shapes])
            file.add(self._settings.options, decision)

    def _tune(self, rewriter: Rewriter, specialization: Specialization, values: Sequence[Any]) -> Decided:
        _check_threads(self._settings.options)
        deadline = Deadline(self._seconds_left)
        try:
            if self._settings.options.device == "gpu" and not tf.config.list_logical_devices("GPU"):
                raise CannotRun("this machine has no GPU")
            space = _LiveSpace(rewriter, specialization, values, self._timed_settings, deadline)
            found = search(space, deadline, rewriter.may_stay_untouched(self._settings.options))
        except CannotRun as error:
            return Decided({}, notes=[not_tuned(error)])
        finally:
            self._seconds_left = max(self._seconds_left - deadline.spent(), 0)
        asked = found.incumbents[0].questions if found.incumbents else ()
        answers = None if found.answers is None else with_timed(found.answers, asked)
        return Decided(answers, found.tuning, found.notes())


def _check_threads(options: Options) -> None:
    """A running program has one set of pools, and its later calls run on them too."""
    for kind in ("intra", "inter"):
        wanted = getattr(options, f"{kind}_op_threads")
        if wanted not in (0, getattr(tf.config.threading, f"get_{kind}_op_parallelism_threads")()):
            raise InputError(
                f"to tune with {kind}_op_threads={wanted}, call "
                f"tf.config.threading.set_{kind}_op_parallelism_threads({wanted}) when the program starts"
            )


class _LiveSpace:
    def __init__(
        self,
        rewriter: Rewriter,
        specialization: Specialization,
        values: Sequence[Any],
        settings: Settings,
        deadline: Deadline,
    ) -> None:
        self.rewriter, self._specialization, self._deadline = rewriter, specialization, deadline
        self.settings = settings
        self._original = original = rewriter.original(settings)
        functions = original.library.reachable([original.definition.signature.name]).values()
        nodes = [node for function in functions for node in function.node_def]
        self.stand_ins = StandIns(values, rewriter.traced.arguments(), nodes)
        self._epsilon = tolerance.epsilon_of(nodes)
        self._expected: CallResult | None = None
        self._nudged = functools.cache(self._nudged_call)
        sizes = (",".join(map(str, value.shape)) for value in values[: rewriter.traced.argument_count])
        self.calls: Sequence[str] = [f"{rewriter.name}({'; '.join(sizes)})"]

    def build(self, answers: Answers | None) -> "_Version":
        return _Version(self, answers)

    def draft(self, answers: Answers | None, compiles: bool) -> Draft:
        self._deadline.check()
        if answers is None:
            return self._original
        return self.rewriter.draft(
            self._specialization, self.settings.for_candidate(answers, self._deadline, compiles)
        )

    def register(self, draft: Draft) -> Callable[..., Any]:
        top, *copies = silenced(draft.definition, draft.library)
        call: Callable[..., Any] = self.rewriter.traced.register(top, [*copies, *draft.helpers]).call_flat
        return call

    def first_call(self, call: Callable[..., Any], rng: np.random.Generator | None = None) -> CallResult:
        return self.stand_ins.outcome(_catching(self.stand_ins.bind(call, rng)))

    def check(self, outcome: CallResult) -> None:
        """The first outcome is the untouched graph's."""
        if self._expected is None:
            self._expected = outcome
        verifies = self.settings.options.verify and outcome is not self._expected
        if verifies and (difference := disagreement(self._expected, outcome, self._epsilon, self._nudged)):
            raise CannotRun(difference)

    def _nudged_call(self, number: int) -> CallResult:
        """Calls a new copy of the original on nudged inputs, so that its seeded streams start afresh."""
        return self.first_call(self.register(self._original), np.random.default_rng(number))


class _Version(Variant):
    _call: Callable[..., Any]
    _outcome: CallResult

    def __init__(self, space: _LiveSpace, answers: Answers | None) -> None:
        self._space, self._answers = space, answers
        self.rewrite(compiles=False)

    def start(self) -> None:
        self._call = self._space.register(self._draft)
        self._outcome = self._space.first_call(self._call)

    def check(self) -> None:
        self._space.check(self._outcome)
        del self._outcome

    def turn(self) -> Sequence[float]:
        call = finishing(self._space.stand_ins.bind(self._call))
        return [_catching(lambda: seconds_per_call(call, TURN_SECONDS, self._space.settings.options.callers))]

    def free(self) -> None:
        self.__dict__.pop("_call", None)  # TensorFlow drops a function with its last reference.

    def rewrite(self, compiles: bool) -> None:
        self._draft = self._space.draft(self._answers, compiles)
        self.questions = self._draft.questions
        # A function's name is a hash of its body, or the trace's own.
        self.digest = self._draft.definition.signature.name.encode()


def _catching(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except tf.errors.OpError as error:
        raise CannotRun(f"{type(error).__name__}: {cause_of(error)}") from None
