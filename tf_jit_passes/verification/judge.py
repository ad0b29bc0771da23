"""Says whether two records of the same calls agree."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tf_jit_passes.analysis import describe
from tf_jit_passes.protos.report_pb2 import Check, Difference, Verdict
from tf_jit_passes.tf_internals.error_text import cause_of
from tf_jit_passes.verification import tolerance
from tf_jit_passes.verification.session import CallResult

# A result may be this many times as far from the original's as a nudge moves the original's own.
_NOISE_FACTOR = 4
# Past this, agreeing within the noise shows nothing.
_MOST_NOISE = 1e-2
_ROUNDING = ", but a few roundings change the original as much"
_CHANCE = ", but the original differs as much from one run to the next"


def judge(
    expected: Sequence[CallResult],
    actual: Sequence[CallResult],
    epsilon: float,
    nudged: Sequence[Sequence[CallResult]] = (),
    rerun: Sequence[CallResult] | None = None,
) -> Check:
    """`epsilon` is that of the coarsest float type in the model.

    The rest are more runs of the original. `nudged` ones show how it magnifies rounding, which explains
    only one finite fraction in place of another. A `rerun` on the same inputs shows what it leaves to chance.
    """
    check, rerun = Check(calls=len(expected), verdict=Verdict.SAME), rerun or expected
    differences = _differences(expected, actual, epsilon)
    by_chance = _differences(expected, rerun, epsilon)
    noises = [_differences(expected, other, epsilon, tolerance.finite_distance) for other in nudged]
    # What is wrong, and why that shows nothing, if it does not.
    findings = []
    if detail := error_mismatch(expected, actual):
        findings.append((detail, _CHANCE if error_mismatch(expected, rerun) else ""))
    for name, difference in sorted(differences.items(), key=lambda item: _excess(item[1]), reverse=True):
        if difference.relative <= difference.allowed:
            continue
        noise = _NOISE_FACTOR * max((found[name].relative for found in noises if name in found), default=0)
        is_rounding = difference.relative <= noise and _are_fractions(difference, [*expected, *actual])
        is_chance = name in by_chance and difference.relative <= _NOISE_FACTOR * by_chance[name].relative
        if is_rounding and difference.relative <= _MOST_NOISE:
            difference.allowed = min(noise, _MOST_NOISE)
        else:
            excuse = _CHANCE if is_chance else _ROUNDING if is_rounding else ""
            findings.append((_describe(difference, expected, actual), excuse))
    check.differences.extend(sorted(differences.values(), key=_excess, reverse=True))
    if findings:
        detail, excuse = min(findings, key=lambda finding: bool(finding[1]))
        check.verdict, check.detail = Verdict.NOT_VERIFIED if excuse else Verdict.DIFFERENT, detail + excuse
    return check


def disagreement(
    expected: CallResult, actual: CallResult, epsilon: float, nudged: Callable[[int], CallResult]
) -> str | None:
    """How one call's results differ beyond what rounding explains. `nudged` gives the n-th nudged run."""
    if odd := expected.values.keys() ^ actual.values.keys():
        return f"only one of them has {min(odd)!r}"
    for count in range(tolerance.NUDGED_RUNS + 1):
        check = judge([expected], [actual], epsilon, [[nudged(number)] for number in range(count)])
        if check.verdict != Verdict.DIFFERENT:
            return None
    return check.detail


def _are_fractions(difference: Difference, outcomes: Sequence[CallResult]) -> bool:
    """Whole numbers count as integers in a float type too, as the results of `floor` and `//` do."""
    arrays = (
        outcome.values[difference.tensor] for outcome in outcomes if difference.tensor in outcome.values
    )
    return math.isfinite(difference.relative) and not all(map(tolerance.is_whole, arrays))


def _excess(difference: Difference) -> float:
    if not difference.relative:
        return 0
    return difference.relative / difference.allowed if difference.allowed else math.inf


def error_mismatch(expected: Sequence[CallResult], actual: Sequence[CallResult]) -> str | None:
    """Messages name nodes, which rewriting renames, so only the kinds of error are compared."""

    def spell(outcome: CallResult) -> str:
        error = outcome.error
        return "succeeds" if error is None else f"raises {type(error).__name__} ({cause_of(error)})"

    for wanted, got in zip(expected, actual, strict=True):
        if type(wanted.error) is not type(got.error):
            return f"the original {spell(wanted)} and the other {spell(got)}"
    return None


def _differences(
    expected: Sequence[CallResult],
    actual: Sequence[CallResult],
    epsilon: float,
    distance: Callable[[np.ndarray, np.ndarray], tolerance.Distance] = tolerance.distance,
) -> dict[str, Difference]:
    """The largest over all calls, for each tensor that both have."""
    found: dict[str, Difference] = {}
    for wanted, got in zip(expected, actual, strict=True):
        for name, array in wanted.values.items():
            if name in got.values:
                absolute, relative = distance(array, got.values[name])
                worst = found.setdefault(
                    name, Difference(tensor=name, allowed=tolerance.allowed(array, epsilon))
                )
                worst.absolute, worst.relative = max(worst.absolute, absolute), max(worst.relative, relative)
    return found


def _describe(difference: Difference, expected: Sequence[CallResult], actual: Sequence[CallResult]) -> str:
    name = difference.tensor

    def layout(values: Mapping[str, np.ndarray]) -> str:
        return f"{values[name].dtype}{describe(values[name].shape)}"

    for wanted, got in zip(expected, actual, strict=True):
        if name in wanted.values and name in got.values and layout(wanted.values) != layout(got.values):
            return f"{name} is {layout(wanted.values)} in the original and {layout(got.values)} in the other"
    if math.isinf(difference.relative):
        return f"{name} has NaN or infinity in other places"
    if not difference.allowed:
        return f"{name} differs in {100 * difference.relative:.3g}% of its elements"
    return f"{name} differs by up to {difference.absolute:.3g}"
