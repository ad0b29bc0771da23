"""The few lines with which `optimize` ends. `explain` shares most of them."""

import shlex
import statistics
from collections import Counter
from collections.abc import Sequence

from tf_jit_passes.protos.plan_pb2 import Withdrawal
from tf_jit_passes.protos.report_pb2 import Candidate, Guess, ReasonSummary, Report, SizeRange, Tuning
from tf_jit_passes.report.precision import precision_lines
from tf_jit_passes.report.reasons import REASONS
from tf_jit_passes.report.verification import verification_lines
from tf_jit_passes.report.wording import MOST_SHOWN, count, duration, first_few, gain, printable
from tf_jit_passes.tuning.duel import LEAST_GAIN, is_slower
from tf_jit_passes.tuning.mix import Mix
from tf_jit_passes.tuning.result import NOT_TUNED, UNTOUCHED

_ENDINGS = {Tuning.OUT_OF_TIME: ", until the budget ran out", Tuning.INTERRUPTED: ", until interrupted"}
_MOST_SIZES = 10


def summary(report: Report) -> str:
    """It starts with what was measured, and ends with what to try next."""
    untimed = [note for note in report.notes if note.startswith(NOT_TUNED)]
    lines = [*map(printable, untimed)] or tuning_lines(report) or ["Not timed, so the speed-up is unknown"]
    lines += [*rewrite_lines(report), *precision_lines(report), headline(report)]
    if report.reasons:
        lines.append("Stayed out (`tf-jit-passes explain` says why):")
    lines += map(reason_line, report.reasons[:MOST_SHOWN])
    lines += [*caveats(report), *verification_lines(report.verification)]
    lines += (printable(note) for note in report.notes if note not in untimed)
    lines.append(f"TensorFlow Serving needs {report.serving_flag or 'no flag'}")
    if report.HasField("next_step"):
        lines.append(f"Next, try {report.next_step.flag}: {report.next_step.why}")
    return "\n".join(lines)


def headline(report: Report) -> str:
    clusters = count(report.cluster_count, "cluster")
    return f"{clusters}, {report.compiled_share:.0%} of the estimated work compiled"


def reason_line(group: ReasonSummary) -> str:
    ops = first_few([printable(op) for op in group.ops], ", ")
    return f"  {group.share:4.0%}  {REASONS[group.reason].title}: {count(group.node_count, 'op')} ({ops})"


def rewrite_lines(report: Report) -> list[str]:
    """A method repeats a signature's rewrites, and they count again."""
    kinds = Counter(rewrite.kind for rewrite in report.plan.rewrites).most_common()
    listed = first_few([f"{printable(kind)} ({number:,})" for kind, number in kinds], ", ")
    return [f"Rewrites: {listed}"] * bool(kinds) + _withdrawal_lines(report.plan.withdrawals)


def _withdrawal_lines(withdrawals: Sequence[Withdrawal]) -> list[str]:
    lines = [printable(f"  {_withdrawn(w)} ({w.difference or 'by the plan'})") for w in withdrawals]
    return ["Withdrawn, since a result differed:", *lines] if lines else []


def _withdrawn(withdrawal: Withdrawal) -> str:
    if not withdrawal.action:
        return "every rewrite, so the model stays as it came"
    return f"{withdrawal.action} " + (
        repr(withdrawal.node) if withdrawal.node else f"any {withdrawal.op or 'op'}"
    )


def tuning_lines(report: Report) -> list[str]:
    if not report.HasField("tuning"):
        return []
    tuning = report.tuning
    effort = f"{count(len(tuning.candidates), 'plan')} in {tuning.seconds:.0f} s"
    lines = [f"{_outcome(report)} (timed {effort}{_ENDINGS.get(tuning.ending, '')})"]
    if len(tuning.timings) > 1 and tuning.HasField("speedup"):
        calls = [
            f"  {printable(timing.call)}: {gain(timing.untouched_microseconds, timing.tuned_microseconds)}"
            for timing in tuning.timings
        ]
        shown = len(calls) if _is_mix(tuning) and len(calls) <= _MOST_SIZES else MOST_SHOWN
        lines += [*calls[:shown], *["  ..."] * (len(calls) > shown)]
    barred = (c for c in tuning.candidates if c.name == UNTOUCHED and c.outcome == Candidate.REJECTED)
    return lines + [f"  The original was faster, but is not kept: {candidate.detail}" for candidate in barred]


def _outcome(report: Report) -> str:
    tuning, timings = report.tuning, report.tuning.timings
    per_call = "a call" + f", as the mean of {len(timings)}" * (len(timings) > 1)
    per_call = "a request over the whole mix" if _is_mix(tuning) else per_call
    before = [timing.untouched_microseconds for timing in timings]
    after = [timing.tuned_microseconds for timing in timings]
    if not all(withdrawal.action for withdrawal in report.plan.withdrawals):
        return "No plan gave the same results, so the model stays as it came"
    if report.plan.untouched:
        time = f", at {mean_time(tuning, before)} {per_call}" if timings else ""
        return f"Nothing was faster, so the model stays as it came{time}"
    if not tuning.HasField("speedup"):
        return "The speed-up was not confirmed"
    verdict = "Faster" if tuning.speedup > LEAST_GAIN else "No faster"
    verdict = "Slower" if is_slower(tuning.speedup) else verdict
    times = f"from {mean_time(tuning, before)} to {mean_time(tuning, after)}"
    line = f"{verdict}: {tuning.speedup:.2f}x, {times} {per_call}"
    if _is_mix(tuning):
        line += f", and p95 from {duration(_mix(tuning, before).p95)} to {duration(_mix(tuning, after).p95)}"
    return line


def _is_mix(tuning: Tuning) -> bool:
    return any(timing.share for timing in tuning.timings)


def _mix(tuning: Tuning, microseconds: Sequence[float]) -> Mix:
    return Mix(microseconds, [timing.share for timing in tuning.timings])


def mean_time(tuning: Tuning, microseconds: Sequence[float]) -> str:
    mean = _mix(tuning, microseconds).mean if _is_mix(tuning) else statistics.geometric_mean(microseconds)
    return duration(round(mean, 3))


def guessed_shapes(report: Report) -> list[str]:
    """As `--shape` takes them."""
    sizes = ((printable(guess.input), ",".join(map(str, guess.shape))) for guess in report.guesses)
    return [f"{name}={dims}" if dims else f"{name} (a scalar)" for name, dims in sizes]


def _shape_hint(guesses: Sequence[Guess]) -> str:
    """A scalar's shape is no example of how to write one."""
    guess = next((guess for guess in guesses if guess.shape), None)
    if guess is None:
        return ""
    sizes = ",".join("1..8" if size == 1 and not guess.is_compiled else str(size) for size in guess.shape)
    return f", or like --shape {shlex.quote(f'{printable(guess.input)}={sizes}')}"


def _spans(own: SizeRange) -> str:
    return ",".join(str(a) if a == b else f"{a}..{b}" for a, b in zip(own.least, own.most, strict=True))


def caveats(report: Report) -> list[str]:
    """Where the compiled code does not run, or does not mean the same."""
    lines = []
    if report.guesses:
        shapes = guessed_shapes(report)
        unsized = [guess for guess in report.guesses if not guess.is_compiled]
        lines.append(f"Guessed shapes: {first_few(shapes, ' ')}")
        if unsized:
            effect = "Nothing is compiled for a guessed length, so only what needs no shapes is applied."
        else:
            effect = "Others run the original ops."
        lines.append(f"  {effect} Give yours with --samples{_shape_hint(unsized or report.guesses)}")
    if report.cluster_count and report.ranges:
        ranges = [f"{printable(own.input)}={_spans(own)}" for own in report.ranges]
        lines.append(f"Sizes covered: {first_few(ranges, ' ')}. Others run the original ops.")
    if report.cluster_count and report.shapes_without_gain:
        skipped = first_few(list(map(printable, report.shapes_without_gain)), "; ")
        lines.append(f"Not all is compiled for {skipped}, since no gain is expected there")
    if report.cluster_count and report.HasField("samples_compiled_share"):
        lines.append(f"Samples that take the compiled path: {report.samples_compiled_share:.0%}")
    if relaxed := [printable(node) for cluster in report.plan.clusters for node in cluster.relaxed_nodes]:
        lines.append(f"With XLA's meaning: {count(len(relaxed), 'op')} ({first_few(relaxed, ', ')})")
    return lines
