"""Runs two models on the same inputs and finds out whether they agree."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from tf_jit_passes.analysis import Effects
from tf_jit_passes.graph import Node
from tf_jit_passes.models.model import CannotRun, Model, Signature
from tf_jit_passes.ops import kinds
from tf_jit_passes.passes.xla.written_cluster import clusters_called
from tf_jit_passes.protos.report_pb2 import Check, Verdict, Verification
from tf_jit_passes.tf_internals.error_text import cause_of
from tf_jit_passes.verification import tolerance
from tf_jit_passes.verification.accuracy import Call, judge_accuracy
from tf_jit_passes.verification.inputs import RECIPES, Recipe, make_feeds
from tf_jit_passes.verification.judge import judge
from tf_jit_passes.verification.program import Refused, check_safe
from tf_jit_passes.verification.replay import Record, Replayer, Script
from tf_jit_passes.verification.session import DEFAULT_TIMEOUT, Arrays, CallResult, TimedOut

# Enough for a wrong update to show in what the next call returns.
_CALLS_WITH_STATE = 3
# The other model may take this many times as long as the original, since it has to compile.
_PATIENCE_WITH_OTHER = 10
# When some outputs of a call fail, the outputs are split into at most this many parts.
_MOST_PARTS = 64

_Item = TypeVar("_Item")


class Case(NamedTuple):
    """The inputs of one call, by key: those that a sample has, and the shapes of those to make up."""

    given: Arrays
    shapes: Mapping[str, Sequence[int]]
    # The keys for which even the rank is a guess.
    rankless: frozenset[str] = frozenset()
    # Where sizes vary, the share of the requests that it stands for.
    share: float = 0.0
    # The file and the record that the sample came from.
    source: str = ""

    def shapes_for(self, recipe: Recipe) -> dict[str, Sequence[int]]:
        return {
            key: (1,) * recipe.rank if key in self.rankless else dims for key, dims in self.shapes.items()
        }

    def all_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = {**self.shapes, **{key: array.shape for key, array in self.given.items()}}
        return {key: tuple(dims) for key, dims in sorted(shapes.items())}


class Task(NamedTuple):
    signature: Signature
    # Empty for outputs that are not run, because too many groups of outputs have effects.
    cases: Sequence[Case]

    def only(self, keys: Sequence[str], model: Model) -> "Task":
        """The task for some of the outputs, with the inputs that they need."""
        signature = self.signature
        outputs = {key: signature.outputs[key] for key in keys}
        nodes = model.nodes_run(outputs.values(), signature.inputs.values())
        read = {tensor for node in nodes for tensor in node.inputs}.union(map(model.tensor, outputs.values()))
        inputs = {key: name for key, name in signature.inputs.items() if model.tensor(name) in read}
        cases = [
            case._replace(given=_among(case.given, inputs), shapes=_among(case.shapes, inputs))
            for case in self.cases
        ]
        return Task(Signature(signature.name, inputs, outputs), cases)


def _among(items: Mapping[str, _Item], keys: Container[str]) -> dict[str, _Item]:
    return {key: item for key, item in items.items() if key in keys}


class Conditions(NamedTuple):
    # Seconds for one call of the original.
    timeout: float = DEFAULT_TIMEOUT
    # Where the model is meant to run. Checks always run on the CPU.
    device: str = "cpu"
    # Only the first difference is of interest, and not its cause.
    is_probe: bool = False
    # The relative error that each output may have. Without it, only rounding is allowed.
    max_error: float | None = None


def compare(
    original: Model, other: Model, tasks: Sequence[Task], conditions: Conditions, advance: Callable[[], None]
) -> Verification:
    """A check for each task, or several where only some outputs fail. `advance` follows each task."""
    twins = counterparts((task.signature for task in tasks), original, other)
    obstacles = {t.signature.name: _obstacle(original, t, other, twins[t.signature.name]) for t in tasks}
    checks = {name: [obstacle] if obstacle else [] for name, obstacle in obstacles.items()}
    pairs = [(task, twin) for task in tasks if (twin := twins[task.signature.name]) and not checks[twin.name]]
    common = original.graph.nodes.keys() & other.graph.nodes.keys()
    first = Replayer(original, [task.signature for task, _ in pairs], conditions.timeout, common)
    second = Replayer(
        other, [twin for _, twin in pairs], conditions.timeout * _PATIENCE_WITH_OTHER, common, traces=True
    )
    clusters: set[str] = set()
    with contextlib.closing(first), contextlib.closing(second):
        for task, twin in pairs:
            found = checks[twin.name] = _check_outputs(first, second, task, twin, conditions)
            node_defs = other.node_defs(other.nodes_of(twin))
            # A BatchFunction runs its body on threads that a trace does not see.
            if any(c.calls for c in found) and all(node.op != kinds.BATCH_FUNCTION for node in node_defs):
                clusters |= clusters_called(node_defs)
            advance()
            if conditions.is_probe and any(check.verdict == Verdict.DIFFERENT for check in found):
                break
    result = Verification(cluster_count=len(clusters), clusters_run=len(clusters & second.clusters_run))
    for name, found in checks.items():
        for check in found:
            result.checks.add(name=name).MergeFrom(check)
    return result


def counterparts(
    signatures: Iterable[Signature], original: Model, other: Model
) -> dict[str, Signature | None]:
    """By name, how the other model is called in place of each. None where it lacks a signature.

    A signature's tensors may have other names in the other model. A graph's outputs may not.
    """
    twins: dict[str, Signature | None] = {signature.name: signature for signature in signatures}
    twins.update(dict.fromkeys(signature.name for signature in original.signatures()))
    return twins | {signature.name: signature for signature in other.signatures()}


def _check_outputs(
    first: Replayer, second: Replayer, task: Task, twin: Signature, conditions: Conditions
) -> list[Check]:
    """One fetch that fails takes the whole call with it, so its outputs are then tried in halves."""
    model, signature = first.model, task.signature
    by_node: dict[Node, list[str]] = {}
    for key, name in signature.outputs.items():
        by_node.setdefault(model.tensor(name).node, []).append(key)
    whole = _SignatureCheck(first, second, task, twin, conditions)
    check = whole.run()
    if check.verdict == Verdict.DIFFERENT or not whole.has_failed or len(by_node) < 2:
        return [check]
    prefix = f"{signature.name}: " * (signature.name in model.meta_graph.signature_def)
    checks, parts = [], _halves(list(by_node.values()))
    for part in parts:
        keys = [key for own in part for key in own]
        own = task.only(keys, model)
        own_twin = Signature(twin.name, _among(twin.inputs, own.signature.inputs), _among(twin.outputs, keys))
        trial = _SignatureCheck(first, second, own, own_twin, conditions)
        found = trial.run()
        if (
            found.verdict != Verdict.DIFFERENT
            and trial.has_failed
            and len(part) > 1
            and len(parts) < _MOST_PARTS
        ):
            parts += _halves(part)
        else:
            found.name = prefix + keys[0] + f" and {len(keys) - 1} more" * (len(keys) > 1)
            checks.append(found)
    # Where no part fares better than the whole, one line says it all.
    return (
        [check] if all(found.verdict == check.verdict == Verdict.NOT_VERIFIED for found in checks) else checks
    )


def _halves(items: list[_Item]) -> list[list[_Item]]:
    return [items[: len(items) // 2], items[len(items) // 2 :]]


def check_callable(model: Model, signature: Signature) -> None:
    """Raises `CannotRun` if a call would be unsafe, or would never end."""
    nodes = model.nodes_of(signature)
    check_safe(model, nodes)
    ops = {node_def.op for node_def in model.node_defs(nodes)}
    if ops & kinds.STAGE_GETS and not ops & kinds.STAGE_PUTS:
        raise CannotRun("it waits for a queue that another call fills")


def _obstacle(original: Model, task: Task, other: Model, twin: Signature | None) -> Check | None:
    """What settles a check before anything runs."""
    signature = task.signature
    if not task.cases:
        return Check(
            verdict=Verdict.NOT_VERIFIED, detail="too many outputs have effects; pick with --outputs"
        )
    try:
        check_callable(original, signature)
    except CannotRun as error:
        return Check(verdict=Verdict.NOT_VERIFIED, detail=str(error))
    if twin is None:
        return Check(verdict=Verdict.DIFFERENT, detail="the other model does not have it")
    if odd := (signature.inputs.keys() ^ twin.inputs.keys()) | (
        signature.outputs.keys() ^ twin.outputs.keys()
    ):
        return Check(verdict=Verdict.DIFFERENT, detail=f"only one of the models has {min(odd)!r}")
    try:
        check_safe(other, other.nodes_of(twin))
    except CannotRun as error:
        return _other_cannot_run(error)
    return None


def _other_cannot_run(error: CannotRun) -> Check:
    verdict = Verdict.NOT_VERIFIED if isinstance(error, Refused) else Verdict.DIFFERENT
    return Check(verdict=verdict, detail=f"in the other model, {error}")


class _SignatureCheck:
    """One signature of both models."""

    def __init__(
        self, first: Replayer, second: Replayer, task: Task, twin: Signature, conditions: Conditions
    ) -> None:
        self._first, self._second, self._twin, self._conditions = first, second, twin, conditions
        self._signature, self._cases = task.signature, task.cases
        # Whether some call of the original failed with every recipe. Known after `run`.
        self.has_failed = True
        nodes = first.model.nodes_of(task.signature)
        self._has_state = _has_effects(first.model, nodes) or _has_effects(
            second.model, second.model.nodes_of(twin)
        )
        self._epsilon = tolerance.epsilon_of(first.model.node_defs(nodes))

    def run(self) -> Check:
        """Try the recipes for inputs until the original gives numbers."""
        best: Check | None = None
        makes_up = any(case.shapes for case in self._cases)
        for recipe in RECIPES if makes_up else RECIPES[:1]:
            try:
                script = self._script(recipe)
                expected = self._first.play(self._signature, script)
            except CannotRun as error:
                self.has_failed &= not isinstance(error, TimedOut)  # Each part would wait as long again.
                return best or Check(verdict=Verdict.NOT_VERIFIED, detail=str(error))
            errors = [outcome.error for outcome in expected.outcomes if outcome.error]
            self.has_failed &= bool(errors)
            if sum(map(self._lacks_kernel, errors)) == len(script.calls):
                check = Check(verdict=Verdict.NOT_VERIFIED, detail=f"it fails here: {cause_of(errors[0])}")
            else:
                check = self._check(script, expected)
            if check.verdict == Verdict.SAME and len(errors) == len(script.calls):
                inputs = "the inputs that were made up (give --samples)" if makes_up else "these inputs"
                check = Check(detail=f"both models fail on {inputs}: {cause_of(errors[0])}")
            if rejected := self._rejected_samples(expected):
                check.rejected_samples = rejected
            if check.verdict == Verdict.DIFFERENT or not (errors or any(map(has_nan, expected.outcomes))):
                return check
            if best is None or check.verdict == Verdict.SAME:
                best = check
        assert best is not None
        return best

    def _rejected_samples(self, expected: Record) -> str:
        """Two models that fail alike agree, so the verdict alone would not tell the user."""
        pairs = zip(self._cases, expected.outcomes, strict=False)
        sampled = [(case, outcome.error) for case, outcome in pairs if case.given]
        rejected = [(case, error) for case, error in sampled if error and not self._lacks_kernel(error)]
        if not rejected:
            return ""
        case, error = rejected[0]
        share = (
            f"{len(rejected):,} of your {len(sampled):,} samples, first" if sampled[1:] else "your sample,"
        )
        made_up = f" (with made-up values for {', '.join(case.shapes)})" * bool(case.shapes)
        return f"{share} {case.source}{made_up}: {cause_of(error)}"

    def _lacks_kernel(self, error: tf.errors.OpError) -> bool:
        """The CPU's kernels refuse layouts that a GPU's and XLA's take, with errors of any kind."""
        return self._conditions.device != "cpu" or isinstance(error, tf.errors.UnimplementedError)

    def _script(self, recipe: Recipe) -> Script:
        count = max(len(self._cases), _CALLS_WITH_STATE if self._has_state else 1)
        cases = (self._cases[index % len(self._cases)] for index in range(count))
        calls = [
            {
                **make_feeds(self._first.model, self._signature, case.shapes_for(recipe), recipe, seed),
                **case.given,
            }
            for seed, case in enumerate(cases)
        ]
        return Script(calls, self._has_state)

    def _check(self, script: Script, expected: Record) -> Check:
        def play(replayer: Replayer, signature: Signature, **how: Any) -> list[CallResult]:
            """A call that the original has no kernel for counts for nothing."""
            pairs = zip(
                expected.outcomes,
                replayer.play(signature, script, expected.start, **how).outcomes,
                strict=True,
            )
            return [own if own.error and self._lacks_kernel(own.error) else other for own, other in pairs]

        try:
            actual = play(self._second, self._twin)
        except CannotRun as error:
            return _other_cannot_run(error)
        if self._conditions.max_error is not None:
            return self._within_budget(script, expected, actual, self._conditions.max_error)
        check = judge(expected.outcomes, actual, self._epsilon)
        if check.verdict == Verdict.SAME:
            return check
        original = functools.partial(play, self._first, self._signature)
        # If one of these further runs fails, the verdict stays as it is.
        with contextlib.suppress(CannotRun):
            rerun, nudged = original(), []
            for seed in range(tolerance.NUDGED_RUNS):
                nudged.append(original(rng=np.random.default_rng(seed)))
                check = judge(expected.outcomes, actual, self._epsilon, nudged, rerun)
                if check.verdict == Verdict.SAME:
                    return check
            if not self._conditions.is_probe:
                # Users run both with Grappler, so agreeing without it is a hint and changes no verdict.
                plain = judge(
                    original(grappler=False), play(self._second, self._twin, grappler=False), self._epsilon
                )
                check.detail += "; with Grappler off the two agree" * (plain.verdict == Verdict.SAME)
        return check

    def _within_budget(
        self, script: Script, expected: Record, actual: Sequence[CallResult], max_error: float
    ) -> Check:
        calls = list(zip(map(Call, script.calls, expected.outcomes, actual), itertools.cycle(self._cases)))
        sampled, made_up = (
            [call for call, case in calls if bool(case.given) == kind] for kind in (True, False)
        )
        return judge_accuracy(sampled, made_up, max_error)


def _has_effects(model: Model, nodes: set[Node]) -> bool:
    return any(map(Effects(model.graph.library), {node.spec for node in nodes}))


def has_nan(outcome: CallResult) -> bool:
    return any(tolerance.is_float(array) and np.isnan(array).any() for array in outcome.values.values())
