"""Reading and writing saved plans, and the options that travel with them."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from google.protobuf import json_format

from tf_jit_passes.errors import InputError
from tf_jit_passes.models.destination import staged
from tf_jit_passes.protos.options_pb2 import Options
from tf_jit_passes.protos.saved_plan_pb2 import Decision, SavedPlan, ShapeSet

# These options say how a plan is found and checked. All others shape the graph, and are saved with it.
_OF_THE_RUN = {
    "format_version",
    "verify",
    "warm_up",
    "warm_up_with_samples",
    "tune",
    "budget",
    "intra_op_threads",
    "inter_op_threads",
    "callers",
}
_SHAPING = [name for name in Options.DESCRIPTOR.fields_by_name if name not in _OF_THE_RUN]
OTHER_GRAPH = "the plan was made for another graph: their ops or sizes differ. Tune this one anew"
_MOST_BYTES = 16 << 20


@dataclasses.dataclass(frozen=True)
class PlanFile:
    path: Path
    # The steps of a Keras model share a file, and each sees only its own decisions.
    step: str = ""
    _added: dict[object, Decision] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, given: object) -> "PlanFile":
        if isinstance(given, cls):
            return given
        if not isinstance(given, str | os.PathLike):
            raise InputError(f"a plan is given by its path, not as a {type(given).__name__}")
        return cls(Path(given))

    def read(self) -> SavedPlan:
        plan = read_plan(self.path)
        if any(bool(decision.step) != bool(self.step) for decision in plan.decisions):
            raise InputError(f"{self.path} was made {'without' if self.step else 'by'} hook_keras")
        own = [decision for decision in plan.decisions if decision.step == self.step]
        return SavedPlan(options=plan.options, decisions=own)

    def check_writable(self) -> None:
        """Raises `InputError` before any time is spent on tuning. A plan replaces only another plan."""
        path = self.path
        if not os.path.lexists(path):
            folder = next(parent for parent in path.absolute().parents if parent.exists())
            if not (folder.is_dir() and os.access(folder, os.W_OK)):
                raise InputError(f"cannot write the plan {path}: {folder} is not a writable folder")
            return
        with contextlib.suppress(InputError):
            if path.is_file() and (not path.stat().st_size or read_plan(path)):
                return
        raise InputError(f"{path} exists and is not a plan; save the plan to another file")

    def add(self, options: Options, decision: Decision) -> None:
        """Writes the file anew, with all that has been added."""
        if self.step:
            decision.step = self.step
        self._added[decision.step, decision.fingerprint, str(decision.shapes)] = decision
        _write_plan(self.path, options, self._added.values())


def read_plan(path: Path) -> SavedPlan:
    try:
        with path.open("rb") as file:
            content = json.loads(file.read(_MOST_BYTES))
    except OSError as error:
        raise InputError(f"{path}: cannot read the plan: {error.strerror}") from None
    except (ValueError, RecursionError):
        raise InputError(f"{path}: not a plan, or a damaged one; write one with --save-plan") from None
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{path}: not a plan, as it has no format_version; write one with --save-plan")
    if version > SavedPlan().format_version:
        raise InputError(f"{path}: the plan has format version {version}: upgrade tf-jit-passes")
    try:
        plan: SavedPlan = json_format.ParseDict(content, SavedPlan())
    except (json_format.ParseError, TypeError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"{path}: the plan is damaged, or from a newer release: {cause}") from None
    answers = (answer for decision in plan.decisions for answer in decision.answers)
    is_whole = all(d.fingerprint for d in plan.decisions) and all(a.kind and a.answer for a in answers)
    is_whole &= all(d.untouched or w.action for d in plan.decisions for w in d.withdrawals)
    if not plan.decisions or not is_whole:
        raise InputError(f"{path}: the plan is damaged: a decision is missing or incomplete")
    return plan


def _write_plan(path: Path, options: Options, decisions: Iterable[Decision]) -> None:
    default = Options()
    shaping = {name: getattr(options, name) for name in _SHAPING}
    own = Options(**{name: value for name, value in shaping.items() if value != getattr(default, name)})
    if options.HasField("fuel"):  # A fuel of 0 equals the default, but an unset fuel means no limit.
        own.fuel = options.fuel
    plan = SavedPlan(format_version=SavedPlan().format_version, options=own, decisions=decisions)
    with staged(path) as staging:
        staging.write_text(json_format.MessageToJson(plan, preserving_proto_field_name=True) + "\n", "utf-8")


def adopt_options(options: Options, plan: SavedPlan, path: Path) -> None:
    """Give `options` those that the plan was made with. Any that they state must agree."""
    for field, value in options.ListFields():
        planned = getattr(plan.options, field.name)
        if field.name in _SHAPING and value != planned:
            raise InputError(
                f"{path} was made with {field.name}={planned!r}, not {value!r}; leave that out, or tune again"
            )
    options.MergeFrom(Options(**{f.name: v for f, v in plan.options.ListFields() if f.name in _SHAPING}))
    options.passes[:] = plan.options.passes


def shape_set(shapes: Mapping[str, Sequence[int]], requests: int | None = None) -> ShapeSet:
    inputs = [ShapeSet.Input(name=name, sizes=sizes) for name, sizes in shapes.items()]
    return ShapeSet(inputs=inputs, requests=requests)
