"""Compares two records of the same calls where their numbers may differ within a budget."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf_jit_passes.errors import InputError
from tf_jit_passes.protos.report_pb2 import Accuracy, Check, Verdict
from tf_jit_passes.verification.judge import error_mismatch
from tf_jit_passes.verification.session import Arrays, CallResult
from tf_jit_passes.verification.tolerance import is_float

# Made-up inputs are unlike real ones, and may fare much worse. An error past this is a fault all the same.
_GROSS_ERROR = 0.5
# An entry of this size that has not moved is a mask, such as -10000 for a token that is barred.
_MASK, _UNMOVED = 5e3, 1e-4


def check_max_error(max_error: float) -> None:
    if not 0 < max_error < math.inf:
        raise InputError(f"--max-error must be a positive number, such as 0.05, not {max_error:g}")


class Call(NamedTuple):
    feeds: Arrays
    expected: CallResult
    actual: CallResult


def judge_accuracy(sampled: Sequence[Call], made_up: Sequence[Call], max_error: float) -> Check:
    """The budget holds for the samples. Only where there are none does it hold for made-up inputs."""
    calls = [*sampled, *made_up]
    sampled = [call for call in sampled if not call.expected.error]
    check = Check(calls=len(calls), verdict=Verdict.SAME, accuracies=accuracies(sampled or made_up))
    faults = [error_mismatch([call.expected for call in calls], [call.actual for call in calls])]
    faults += (_describe(found, max_error) for found in check.accuracies)
    if sampled:
        floats = [Call(feeds, _floats_of(expected), actual) for feeds, expected, actual in made_up]
        gross = (_describe(found, max(max_error, _GROSS_ERROR)) for found in accuracies(floats, True))
        faults += (f"on made-up inputs, {fault}" for fault in gross if fault)
    else:
        check.detail = "no sample gives a result for it, so its inputs were made up"
    if fault := next(filter(None, faults), None):
        check.verdict, check.detail = Verdict.DIFFERENT, fault
    return check


def _floats_of(outcome: CallResult) -> CallResult:
    return CallResult({name: array for name, array in outcome.values.items() if is_float(array)})


def _describe(found: Accuracy, max_error: float) -> str:
    if found.error <= max_error:
        return ""
    if math.isinf(found.error):
        return f"{found.tensor} has another type, or NaN or infinity in other places"
    return f"{found.tensor} has an error of {found.error:.3g}, and {max_error:g} is allowed"


def accuracies(calls: Sequence[Call], skips_other_shapes: bool = False) -> list[Accuracy]:
    """For each tensor that both have, the largest error first."""
    by_name: dict[str, list[tuple[np.ndarray, np.ndarray, bool]]] = {}
    for feeds, expected, actual in calls:
        is_finite = all(np.isfinite(array).all() for array in feeds.values() if is_float(array))
        for name in (name for name in expected.values if name in actual.values):
            wanted, got = expected.values[name], actual.values[name]
            if wanted.shape == got.shape or not skips_other_shapes:
                by_name.setdefault(name, []).append((wanted, got, is_finite))
    return sorted((_accuracy(name, results) for name, results in by_name.items()), key=lambda a: -a.error)


def _accuracy(name: str, results: Sequence[tuple[np.ndarray, np.ndarray, bool]]) -> Accuracy:
    """A result of another shape, such as a list with one more detection, counts as wholly wrong."""
    if any(wanted.dtype != got.dtype for wanted, got, _ in results):
        return Accuracy(tensor=name, error=math.inf)
    if not is_float(results[0][0]):
        sizes = [max(wanted.size, got.size) for wanted, got, _ in results]
        same = sum(np.sum(wanted == got) for wanted, got, _ in results if wanted.shape == got.shape)
        return Accuracy(tensor=name, error=(sum(sizes) - same) / max(sum(sizes), 1))
    alike = [result for result in results if result[0].shape == result[1].shape]
    if not all(_keeps_special_values(*result) for result in alike):
        return Accuracy(tensor=name, error=math.inf)
    pairs = [_comparable(wanted, got) for wanted, got, _ in alike if wanted.size]
    found = Accuracy(tensor=name, error=max(_worst_error(pairs), len(alike) < len(results)))
    rows = [[x.reshape(-1, x.shape[-1]) for x in pair] for pair in pairs if pair[0].shape[-1:] > (1,)]
    _compare_rows(found, [(a[a.any(1)], b[a.any(1)]) for a, b in rows if a.any()])
    return found


def _keeps_special_values(wanted: np.ndarray, got: np.ndarray, has_finite_inputs: bool) -> bool:
    """A row shares one scale, so NaN or infinity among the inputs may spread further. It may not vanish."""
    special = ~np.isfinite(wanted)
    if not has_finite_inputs:
        return not np.isfinite(got[special]).any()
    places = special | ~np.isfinite(got)
    return np.array_equal(wanted[places].astype(complex), got[places].astype(complex), equal_nan=True)


def _comparable(wanted: np.ndarray, got: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With zeros for what is not finite, and for masks, whose size would excuse any error in the rest."""
    a, b = (
        np.stack([x.real, x.imag], -1).astype(float) if np.iscomplexobj(x) else x.astype(float)
        for x in (wanted, got)
    )
    is_finite = np.isfinite(a) & np.isfinite(b)
    a, b = np.where(is_finite, a, 0), np.where(is_finite, b, 0)
    is_mask = (np.abs(a) >= _MASK) & (np.abs(a - b) <= _UNMOVED * np.abs(a))
    return np.where(is_mask, 0, a), np.where(is_mask, 0, b)


def _worst_error(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
    """A result that happens to be near zero is measured against the median result."""
    sizes = [math.sqrt(np.mean(a * a)) for a, _ in pairs]
    gaps = [math.sqrt(np.mean((a - b) ** 2)) for a, b in pairs]
    typical = float(np.median([size for size in sizes if size] or [1.0]))
    return max((gap / max(size, typical) for size, gap in zip(sizes, gaps, strict=True)), default=0.0)


def _compare_rows(found: Accuracy, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> None:
    if not pairs:
        return
    lengths, others = (np.concatenate([np.linalg.norm(pair[i], axis=1) for pair in pairs]) for i in (0, 1))
    products = np.concatenate([np.sum(a * b, 1) for a, b in pairs])
    found.cosine = min(1.0, np.min(products / lengths / np.maximum(others, np.finfo(float).tiny)))
    if not np.allclose(lengths, 1, atol=1e-3):  # Embeddings have no top choice.
        tops = [[np.where(a == 0, -np.inf, x).argmax(1) for x in (a, b)] for a, b in pairs]
        found.same_top_choice = np.mean(np.concatenate([first == second for first, second in tops]))
