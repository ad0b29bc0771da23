"""Gives a stored model a lower precision, within the error that is allowed and only where that is no slower.

The float32 model is settled first, with its exact comparison. That withdraws any rewrite that is at fault,
which a budget could hide, and it is what the narrow model has to beat.
"""

import contextlib
import dataclasses
from collections.abc import Callable

from tf_jit_passes.errors import InputError, MismatchError
from tf_jit_passes.frontends.stored.attempt import Request, Settled, has_narrow_layers
from tf_jit_passes.frontends.stored.output import is_frozen
from tf_jit_passes.frontends.stored.rewrite import Attempt
from tf_jit_passes.frontends.stored.sensitivity import simulating
from tf_jit_passes.frontends.stored.tune import StoredSpace, key_of
from tf_jit_passes.frontends.stored.withdraw import first_difference
from tf_jit_passes.models.model import VARIABLES, CannotRun
from tf_jit_passes.passes.core import ON, Hooks
from tf_jit_passes.passes.precision.choosing import (
    INACCURATE,
    KINDS,
    PRODUCTS,
    SENSITIVE,
    SLOWER,
    TABLES,
    UNCOMPILED,
)
from tf_jit_passes.passes.precision.formats import FLOAT32
from tf_jit_passes.passes.precision.uses import LOOKUPS
from tf_jit_passes.passes.xla.written_cluster import holds_clusters
from tf_jit_passes.protos.report_pb2 import Candidate, Tuning, Verdict
from tf_jit_passes.tuning.deadline import Deadline, OutOfTime
from tf_jit_passes.tuning.duel import is_slower, medians, short_duel
from tf_jit_passes.tuning.moves import NO_CLUSTER, Answers
from tf_jit_passes.tuning.remote_model import new_worker
from tf_jit_passes.tuning.result import NOT_TUNED, record_gain

# The shares of the budget that the simulated model aims at, in turn. Compiled code rounds some inputs the
# other way, so its error is not quite the same, and inputs that were not sampled need a margin too.
_AIMS = (0.9, 0.75, 0.5)


def check_request(request: Request) -> None:
    """Raises `InputError` before any time is spent."""
    workload, options = request.workload, request.settings.options
    is_replayed = request.settings.replayed is not None
    served = (node for model in workload.models for s in model.signatures() for node in model.nodes_of(s))
    refusals = {
        "changes the results, and needs --samples to measure by how much": (
            options.verify and not workload.examples.samples
        ),
        "needs the comparison that --no-verify skips": not options.verify and not is_replayed,
        "is for inference, so leave out --trainable": options.trainable,
        "is for CPUs, so leave out --device gpu": options.device != "cpu",
        "needs the original, and this model is optimized already": any(
            holds_clusters(model.meta_graph) for model in workload.models
        ),
        "needs weights that are constants, so add --freeze": (
            not is_frozen(workload, options) and any(node.op in VARIABLES for node in served)
        ),
    }
    for why in (why for why, applies in refusals.items() if applies):
        raise InputError(f"--precision {options.precision} {why}")


def replayed(request: Request) -> Settled:
    """A plan says which layers take which precision. With other weights, that may be too coarse."""
    attempt = _compared(request) if request.settings.options.verify else request.attempt()
    if difference := first_difference(attempt.report.verification):
        advice = "Optimize without --plan to choose the layers anew"
        message = f"the plan does not suit this model, so nothing was written.\n{difference}\n{advice}"
        raise MismatchError(message, attempt.report.verification)
    return Settled(request, attempt)


def lowered(request: Request, settle_exactly: Callable[[Request], Settled]) -> Settled:
    options = request.settings.options
    exact = settle_exactly(request.with_settings(request.settings.with_options(precision=FLOAT32)))
    if exact.attempt.report.verification.verdict != Verdict.SAME:
        checks = exact.attempt.report.verification.checks
        why = next((check.detail for check in checks if check.verdict != Verdict.SAME), "nothing can be run")
        raise InputError(f"--precision {options.precision} needs to measure its error, but {why}")
    request = request.with_settings(dataclasses.replace(exact.request.settings, options=options))
    if not all(withdrawal.action for withdrawal in request.settings.withdrawals):
        return exact  # Any rewrite changed its results.
    # What timing has kept out of clusters in float32 says nothing about products that only XLA runs well.
    answers = {
        key: answer
        for key, answer in request.settings.answers.items()
        if not key[0].startswith("compile_") and (*key, answer) != NO_CLUSTER
    }
    refusal, notes = INACCURATE, []
    for own in (answers, {**request.settings.answers, (PRODUCTS, ""): SLOWER}):
        try:
            narrow, attempt = _within_budget(_answered(request, own))
        except CannotRun as error:
            notes.append(f"All layers stay float32: {error}")
            break
        if not has_narrow_layers(attempt):
            return _in_float32(exact, narrow, attempt)
        if settled := _unless_slower(Settled(narrow, attempt), exact):
            return settled
        refusal = SLOWER
        if all(layer.op in LOOKUPS for layer in attempt.report.plan.layers if layer.precision != FLOAT32):
            break
    request = _answered(request, {**answers, (PRODUCTS, ""): refusal, (TABLES, ""): refusal})
    return _in_float32(exact._replace(notes=[*exact.notes, *notes]), request, _unchecked(request))


def _answered(request: Request, answers: Answers) -> Request:
    return request.with_settings(request.settings.answered(answers))


def _unchecked(request: Request) -> Attempt:
    return request.attempt(dataclasses.replace(request.settings, hooks=Hooks()))


def _compared(request: Request) -> Attempt:
    attempt = request.attempt()
    attempt.report.verification.CopyFrom(request.compare(attempt))
    return attempt


def _in_float32(exact: Settled, declined: Request, attempt: Attempt) -> Settled:
    """The float32 result, with the answers and the reasons for which no layer is narrow."""
    report, settings = exact.attempt.report, exact.request.settings
    report.options.CopyFrom(declined.settings.options)
    report.plan.layers.extend(attempt.report.plan.layers)
    answers = {key: answer for key, answer in declined.settings.answers.items() if key[0] in KINDS}
    settings = dataclasses.replace(settings, options=report.options, answers={**settings.answers, **answers})
    questions = [*exact.attempt.questions, *(q for q in attempt.questions if q.kind in KINDS)]
    return exact._replace(
        request=declined.with_settings(settings), attempt=exact.attempt._replace(questions=questions)
    )


def _within_budget(request: Request) -> tuple[Request, Attempt]:
    """The attempt has passed the comparison, if it has a narrow layer. Raises `CannotRun` if none passes."""
    attempt = _unchecked(request)
    if outside := [layer.key for layer in attempt.report.plan.layers if layer.is_uncompiled]:
        request = _answered(request, {**request.settings.answers, **{(UNCOMPILED, k): ON for k in outside}})
        attempt = _unchecked(request)
    if not has_narrow_layers(attempt):
        return request, attempt
    plan, answers = attempt.report.plan, request.settings.answers
    time = sum(cluster.estimated_plain_microseconds for cluster in plan.clusters[:1])
    time += sum(node.estimated_microseconds for node in plan.left_out)
    coarsest, difference = {layer.key: layer.precision for layer in plan.layers}, ""
    with simulating(request, plan.layers, time) as sensitivities:
        for aim in _AIMS:
            precisions = sensitivities.refine(aim * request.settings.options.max_error)
            if precisions is None:
                break
            finer = {(SENSITIVE, key): name for key, name in precisions.items() if name != coarsest[key]}
            request = _answered(request, {**answers, **finer})
            is_narrow = any(name != FLOAT32 for name in precisions.values())
            attempt = _compared(request) if is_narrow else _unchecked(request)
            if not (difference := first_difference(attempt.report.verification)):
                for layer in (own for own in attempt.report.plan.layers if own.key in sensitivities.alone):
                    layer.error_alone = sensitivities.alone[layer.key]
                return request, attempt
    raise CannotRun(difference)


def _unless_slower(narrow: Settled, exact: Settled) -> Settled | None:
    """Times the two, and the original for the summary. None if the float32 model is measurably faster."""
    if exact.tuning is None:
        return narrow._replace(notes=exact.notes)
    request, options = narrow.request, narrow.request.settings.options
    answers, in_float32 = request.settings.answers, {(PRODUCTS, ""): SLOWER, (TABLES, ""): SLOWER}
    attempts = {key_of(answers): narrow.attempt, key_of(in_float32): exact.attempt}
    deadline, tuning = Deadline(options.budget), Tuning(candidates=exact.tuning.candidates)
    try:
        with contextlib.closing(StoredSpace(request, deadline, new_worker(options), attempts)) as space:
            original, own = space.build(None), space.build(answers)
            rival = original if exact.request.settings.untouched else space.build(in_float32)
            for variant in dict.fromkeys([original, own, rival]):
                variant.start()  # Their results have been compared already.
            loses, pairs = short_duel(own.turn, rival.turn)
            times = medians(pairs if rival is original else short_duel(own.turn, original.turn)[1])
            record_gain(tuning, space.calls, times.challenger, times.incumbent)
    except (CannotRun, OSError, OutOfTime) as error:
        why = str(error) or "the budget ran out"
        return narrow._replace(
            notes=[f"{NOT_TUNED}: {options.precision} was not timed against float32: {why}"]
        )
    gain = 1 / medians(pairs).speedup
    loses = loses or is_slower(gain)
    record = (exact.tuning if loses else tuning).candidates
    for candidate in (c for c in record if c.outcome == Candidate.KEPT and not loses):
        candidate.outcome = Candidate.OVERTAKEN
    outcome = Candidate.NOT_FASTER if loses else Candidate.KEPT
    record.add(name=options.precision, outcome=outcome, speedup=tuning.speedup)
    tuning.seconds, tuning.ending = exact.tuning.seconds + deadline.spent(), exact.tuning.ending
    note = f"In {options.precision} it runs at {gain:.2f} times the speed of the best float32 plan."
    return None if loses else narrow._replace(tuning=tuning, notes=[*exact.notes, note])
