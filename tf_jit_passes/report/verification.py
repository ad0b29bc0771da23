"""The outcome of comparing two models: in full for `verify`, and in short for the summary."""

from collections.abc import Sequence

from tf_jit_passes.protos.report_pb2 import Accuracy, Check, Difference, Verdict, Verification
from tf_jit_passes.report.wording import MOST_SHOWN, count, first_few, printable

_VERDICTS = {Verdict.SAME: "same", Verdict.DIFFERENT: "DIFFERENT", Verdict.NOT_VERIFIED: "not verified"}


def verification_table(verification: Verification) -> str:
    lines = []
    for check in verification.checks:
        calls = f" in {count(check.calls, 'call')}" if check.calls else ""
        detail = f": {printable(check.detail)}" if check.detail else ""
        is_within = check.verdict == Verdict.SAME and verification.HasField("max_error")
        verdict = f"within {verification.max_error:g}" if is_within else _VERDICTS[check.verdict]
        lines.append(f"{printable(check.name)}: {verdict}{calls}{detail}")
        lines += _accuracy_lines(check.accuracies)
        lines += [f"  {printable(d.tensor)}: {_amount(d)}" for d in check.differences[:MOST_SHOWN]]
        if len(check.differences) > MOST_SHOWN:
            lines.append(f"  and {len(check.differences) - MOST_SHOWN:,} more, none further from its limit")
    return "\n".join(lines + rejection_lines(verification) + _coverage(verification))


def verification_lines(verification: Verification) -> list[str]:
    lines = []
    same = [check for check in verification.checks if check.verdict == Verdict.SAME]
    if same and verification.HasField("max_error"):
        lines.append(f"Verified: {_names(same)} (within an error of {verification.max_error:g})")
        worst = sorted((found for check in same for found in check.accuracies), key=lambda found: found.error)
        lines += _accuracy_lines(list({found.tensor: found for found in worst}.values()))
        lines += [f"  {printable(check.name)}: {printable(check.detail)}" for check in same if check.detail]
    elif same:
        largest = max((d.relative for check in same for d in check.differences), default=0)
        outcome = f"largest relative difference {largest:.1e}" if largest else "identical results"
        lines.append(f"Verified: {_names(same)} ({outcome})")
    by_cause: dict[str, list[Check]] = {}
    for check in verification.checks:
        if check.verdict == Verdict.NOT_VERIFIED:
            by_cause.setdefault(check.detail, []).append(check)
    lines += [f"{_names(checks)} not verified: {printable(cause)}" for cause, checks in by_cause.items()]
    return lines + rejection_lines(verification) + _coverage(verification)


def rejection_lines(verification: Verification) -> list[str]:
    by_text: dict[str, list[Check]] = {}
    for check in verification.checks:
        if check.rejected_samples:
            by_text.setdefault(check.rejected_samples, []).append(check)
    return [f"The original model ({_names(own)}) rejects {printable(text)}" for text, own in by_text.items()]


def _accuracy_lines(accuracies: Sequence[Accuracy]) -> list[str]:
    lines = []
    for found in sorted(accuracies, key=lambda found: -found.error)[:MOST_SHOWN]:
        cosine = f", cosine similarity {found.cosine:.4f}" * found.HasField("cosine")
        top = f", same top choice in {found.same_top_choice:.1%}" * found.HasField("same_top_choice")
        lines.append(f"  {printable(found.tensor)}: error {found.error:.2g}{cosine}{top}")
    rest = len(accuracies) - MOST_SHOWN
    return lines + [f"  and {rest:,} more, none with a larger error"] * (rest > 0)


def _names(checks: list[Check]) -> str:
    return first_few([printable(check.name) for check in checks], ", ")


def _amount(difference: Difference) -> str:
    if not difference.relative:
        return "identical"
    if not difference.allowed:
        return f"{100 * min(difference.relative, 1):.3g}% of the elements differ, and none may"
    return (
        f"largest difference {difference.absolute:.1e}, "
        f"relative {difference.relative:.1e} of {difference.allowed:.1e} allowed"
    )


def _coverage(verification: Verification) -> list[str]:
    ran, total = verification.clusters_run, verification.cluster_count
    advice = "The rest need other --samples or --shape, or compute constants"
    return [] if ran == total else [f"These inputs ran {ran} of {count(total, 'cluster')}. {advice}"]
