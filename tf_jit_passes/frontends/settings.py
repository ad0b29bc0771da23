"""The options of one call, checked."""

import copy
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from tf_jit_passes.analysis import Fact
from tf_jit_passes.errors import InputError
from tf_jit_passes.graph import Library
from tf_jit_passes.passes.core import Context, Hooks, Pass, Run
from tf_jit_passes.passes.core.choices import Choices, Timer
from tf_jit_passes.passes.pipeline import resolve_passes
from tf_jit_passes.passes.precision.formats import FLOAT32, LADDERS
from tf_jit_passes.passes.xla.backend import XlaBackend
from tf_jit_passes.protos.options_pb2 import Options
from tf_jit_passes.protos.plan_pb2 import Withdrawal
from tf_jit_passes.protos.saved_plan_pb2 import SavedPlan
from tf_jit_passes.tuning.deadline import Deadline
from tf_jit_passes.tuning.moves import Answers
from tf_jit_passes.tuning.plan_files import PlanFile, adopt_options
from tf_jit_passes.verification.accuracy import check_max_error
from tf_jit_passes.verification.trial import TrialCompilation

_MOST_THREADS = 1024


@dataclasses.dataclass(frozen=True)
class Settings:
    options: Options
    passes: Sequence[Pass]
    hooks: Hooks = dataclasses.field(default_factory=Hooks)
    # The answers of a tuner or a saved plan, as `Choices` takes them.
    answers: Answers = dataclasses.field(default_factory=dict)
    # It settles what those leave open about the forms of single ops.
    timer: Timer | None = None
    # The tuner or the saved plan has chosen to leave the graph as it came.
    untouched: bool = False
    withdrawals: Sequence[Withdrawal] = ()
    # A saved plan to follow, and the file to save the decisions to.
    replayed: SavedPlan | None = None
    save_plan: PlanFile | None = None

    @classmethod
    def of(
        cls, options: Options | None = None, *, plan: Any = None, save_plan: Any = None, **overrides: Any
    ) -> "Settings":
        """`overrides` are fields of `Options`, where None means unset. `passes` may also hold functions."""
        merged = Options()
        if options is not None:
            merged.CopyFrom(options)
        if merged.format_version > Options().format_version:
            raise InputError(
                f"the options have format version {merged.format_version}: upgrade tf-jit-passes"
            )
        if unknown := overrides.keys() - Options.DESCRIPTOR.fields_by_name.keys():
            raise TypeError(f"unknown option {min(unknown)!r}")
        wanted = overrides.pop("passes", None) or list(merged.passes)
        passes = resolve_passes(wanted.replace(",", " ").split() if isinstance(wanted, str) else wanted)
        for name, value in overrides.items():
            try:
                merged.MergeFrom(Options(**{name: value}))
            except (TypeError, ValueError):
                raise InputError(f"{value!r} is not a valid {name}") from None
        merged.format_version = Options().format_version
        merged.passes[:] = [step.__name__ for step in passes] if wanted else []
        saved = None
        if plan is not None:
            if merged.tune:
                raise InputError("a plan replays a decision without timing; give either --plan or --tune")
            saved = PlanFile.of(plan).read()
            adopt_options(merged, saved, PlanFile.of(plan).path)
            passes = passes if wanted else resolve_passes(merged.passes)
        _check(merged)
        if save_plan is not None:
            save_plan = PlanFile.of(save_plan)
            save_plan.check_writable()
        hooks = TrialCompilation() if merged.verify else Hooks()
        return cls(merged, passes, hooks, replayed=saved, save_plan=save_plan)

    def refuse_freezing(self) -> None:
        if self.options.freeze:
            raise InputError("freeze is for stored models: a running program's variables may still change")
        if self.options.precision != FLOAT32:
            raise InputError("precision is for stored models, whose weights are final and can be checked")

    def races(self) -> bool:
        """Whether a few plans are timed, which is the default. `options.tune` asks for the long search."""
        return not self.options.HasField("tune") and self.options.verify and self.replayed is None

    def insists_on(self) -> str:
        """The flag that asks for a particular result, which a race must then not overrule. Or ""."""
        options = self.options
        given = {
            "--no-cost-model": not options.cost_model,
            "--passes": bool(options.passes),
            "--fuel": options.HasField("fuel"),
            "--any-shape": options.any_shape,
            "--pad-batch": options.pad_batch,
            "clustering=False": not options.clustering,
        }
        return next((flag for flag, is_given in given.items() if is_given), "")

    def with_options(self, **changes: Any) -> "Settings":
        """None leaves an option as it is."""
        options = copy.copy(self.options)
        options.MergeFrom(Options(**changes))
        return dataclasses.replace(self, options=options)

    def without_clustering(self) -> "Settings":
        return self.with_options(clustering=False)

    def answered(self, answers: Answers | None) -> "Settings":
        """None stands for the untouched graph."""
        return dataclasses.replace(self, answers=answers or {}, untouched=answers is None)

    def for_candidate(self, answers: Answers, deadline: Deadline, compiles: bool) -> "Settings":
        """`compiles` asks for trial compilation."""
        hooks = _InTime(deadline, TrialCompilation() if compiles and self.options.verify else Hooks())
        return dataclasses.replace(self.answered(answers), hooks=hooks)

    def start(self, library: Library) -> Run:
        run = Run(
            library, self.options, self.passes, XlaBackend, self.hooks, Choices(self.answers, self.timer)
        )
        run.fuel.withdrawals = self.withdrawals
        return run


def _check(options: Options) -> None:
    if options.device not in ("cpu", "gpu"):
        raise InputError(f'the device must be "cpu" or "gpu", not {options.device!r}')
    if not 0 < options.budget < math.inf:
        raise InputError(f"the budget must be a positive number of seconds, not {options.budget:g}")
    if options.precision not in (FLOAT32, *LADDERS):
        raise InputError(f'the precision must be "float32", "bfloat16" or "int8", not {options.precision!r}')
    check_max_error(options.max_error)
    if options.precision == FLOAT32 and options.HasField("max_error"):
        raise InputError("--max-error is the budget of --precision; float32 results stay the same")
    for name, least in {"callers": 1, "intra_op_threads": 0, "inter_op_threads": 0}.items():
        if not least <= getattr(options, name) <= _MOST_THREADS:
            raise InputError(f"{name} must be from {least} to {_MOST_THREADS}, not {getattr(options, name)}")


class _InTime(Hooks):
    """Ends a run when the time for tuning is up."""

    def __init__(self, deadline: Deadline, inner: Hooks) -> None:
        super().__init__(inner)
        self._deadline = deadline

    def after_pass(self, step: Pass, context: Context) -> None:
        self._deadline.check()

    def compile_error(self, library: Library, function: str, args: Sequence[Fact]) -> str | None:
        self._deadline.check()
        return super().compile_error(library, function, args)
