"""The outcome of comparing two models: in full for `verify`, and in short for the summary."""

from tf_jit_passes.protos.report_pb2 import Check, Difference, Verdict, Verification
from tf_jit_passes.report.wording import MOST_SHOWN, count, first_few, printable

_VERDICTS = {Verdict.SAME: "same", Verdict.DIFFERENT: "DIFFERENT", Verdict.NOT_VERIFIED: "not verified"}


def verification_table(verification: Verification) -> str:
    lines = []
    for check in verification.checks:
        calls = f" in {count(check.calls, 'call')}" if check.calls else ""
        detail = f": {printable(check.detail)}" if check.detail else ""
        lines.append(f"{printable(check.name)}: {_VERDICTS[check.verdict]}{calls}{detail}")
        lines += [f"  {printable(d.tensor)}: {_amount(d)}" for d in check.differences[:MOST_SHOWN]]
        if len(check.differences) > MOST_SHOWN:
            lines.append(f"  and {len(check.differences) - MOST_SHOWN:,} more, none further from its limit")
    return "\n".join(lines + rejection_lines(verification) + _coverage(verification))


def verification_lines(verification: Verification) -> list[str]:
    lines = []
    if same := [check for check in verification.checks if check.verdict == Verdict.SAME]:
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
