"""Optimizes a stored model by timing, by the estimates or by a saved plan, and checks the result."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tf_jit_passes.analysis import names_gpu
from tf_jit_passes.analysis.fingerprint import digest, fingerprint
from tf_jit_passes.errors import InputError, MismatchError
from tf_jit_passes.frontends.settings import Settings
from tf_jit_passes.frontends.stored import planned_shapes, precision
from tf_jit_passes.frontends.stored.attempt import Request, Settled
from tf_jit_passes.frontends.stored.dumps import Dumps
from tf_jit_passes.frontends.stored.next_step import next_step
from tf_jit_passes.frontends.stored.padded_sizes import with_padding
from tf_jit_passes.frontends.stored.race_rules import rules_for
from tf_jit_passes.frontends.stored.rewrite import Attempt
from tf_jit_passes.frontends.stored.tune import StoredSpace, key_of
from tf_jit_passes.frontends.stored.withdraw import first_difference, withdraw, withdraw_all
from tf_jit_passes.models.files import PathLike
from tf_jit_passes.models.model import CannotRun, Model
from tf_jit_passes.passes.core.choices import Kernels, Timer
from tf_jit_passes.passes.core.fuel import covers
from tf_jit_passes.passes.precision.formats import FLOAT32
from tf_jit_passes.processes.remote import ProcessError
from tf_jit_passes.protos.plan_pb2 import Withdrawal
from tf_jit_passes.protos.report_pb2 import Check, Report, Verdict, Verification
from tf_jit_passes.tuning import plan_files
from tf_jit_passes.tuning.deadline import Deadline
from tf_jit_passes.tuning.decided import Decided
from tf_jit_passes.tuning.kernel_times import KernelTimer
from tf_jit_passes.tuning.race import race
from tf_jit_passes.tuning.remote_model import new_worker
from tf_jit_passes.tuning.result import SearchResult, estimates_failed, not_tuned
from tf_jit_passes.tuning.search import search
from tf_jit_passes.tuning.worker import Worker


def decide(request: Request, dump_dir: PathLike | None = None) -> tuple[list[MetaGraphDef], Report]:
    """Raises `MismatchError` if a result differs from the original's, and `withdraw` cannot help."""
    try:
        request, attempt = settle(request)
    except MismatchError:
        _dump(_prepared(request), dump_dir)
        raise
    _dump(request, dump_dir)
    return attempt.meta_graphs, attempt.report


def _dump(request: Request, folder: PathLike | None) -> None:
    """Dumps the graphs in a run of its own, so that candidates and probes leave no files."""
    if folder is not None:
        request.attempt(
            dataclasses.replace(request.settings, hooks=Dumps(Path(folder), request.settings.hooks))
        )


def settle(request: Request) -> tuple[Request, Attempt]:
    """The verified result, and the request with the answers and withdrawals that make it again."""
    settings = request.settings
    is_lowered = settings.options.precision != FLOAT32
    if is_lowered:
        precision.check_request(request)
    request = _prepared(request)
    request, attempt, tuning, notes = _lowered(request) if is_lowered else _exact(request)
    if _is_timed(settings) or is_lowered or settings.replayed is not None or settings.save_plan:
        decided = Decided(None if request.settings.untouched else request.settings.answers, tuning, notes)
        decided.record(attempt.report, _fingerprint(request.workload.models), attempt.questions)
    if step := next_step(request, attempt):
        attempt.report.next_step.CopyFrom(step)
    return request, attempt


def _is_timed(settings: Settings) -> bool:
    return settings.options.tune or settings.races()


def _exact(request: Request) -> Settled:
    return _timed(request) if _is_timed(request.settings) else Settled(*_verified(request))


def _lowered(request: Request) -> Settled:
    if request.settings.replayed is None:
        return precision.lowered(request, _exact)
    return precision.replayed(request)


def _checked(request: Request, attempt: Attempt | None = None) -> Attempt:
    attempt = attempt or request.attempt()
    if request.settings.options.verify:
        attempt.report.verification.CopyFrom(request.compare(attempt))
    return attempt


def _difference(request: Request, attempt: Attempt) -> str:
    """Empty for an untouched graph, which can differ from itself only by chance."""
    return "" if request.settings.untouched else first_difference(attempt.report.verification)


def _verified(request: Request, attempt: Attempt | None = None) -> tuple[Request, Attempt]:
    attempt = _checked(request, attempt)
    if _difference(request, attempt):
        request = request.with_settings(withdraw(request, attempt, attempt.report.verification))
        attempt = _checked(request)
    if _difference(request, attempt):  # A difference that comes and goes cannot be searched for.
        request = request.with_settings(withdraw_all(request, attempt.report.verification))
        attempt = _checked(request)
    return request, attempt


def _timed(request: Request) -> Settled:
    try:
        _check_devices(request)
        worker = new_worker(request.settings.options)
    except CannotRun as error:
        return Settled(*_verified(request), notes=[not_tuned(error)])
    with contextlib.closing(worker):
        request = request.with_settings(dataclasses.replace(request.settings, timer=_kernel_timer(worker)))
        if request.settings.races() and (settled := _raced(request, worker)):
            return settled
        # A rewrite at fault is withdrawn before timing, or it would rule out every candidate that has it.
        request, attempt = _verified(request)
        return Settled(request, attempt) if request.settings.untouched else _tuned(request, attempt, worker)


def _check_devices(request: Request) -> None:
    """Times on a CPU say nothing about a graph that will run on a GPU. `--tune` takes them all the same."""
    may_be_gpu = request.settings.races() and not request.settings.options.HasField("device")
    if may_be_gpu and any(map(_runs_on_gpu, request.workload.models)):
        raise CannotRun("the graph names a GPU; give --device to time it on one, or on the CPU")


def _runs_on_gpu(model: Model) -> bool:
    """Functions that no signature calls do not count. Keras 2 leaves its GPU's name in those for training."""
    nodes = set().union(*map(model.nodes_of, model.signatures())) or set(model.graph)
    devices = {node.device for node in nodes} | {node.device for node in model.node_defs(nodes)}
    return any(map(names_gpu, devices))


def _kernel_timer(worker: Worker) -> Timer:
    """One for all candidates. A worker that is still importing TensorFlow would disturb it, so it waits."""
    timer = KernelTimer()

    def when_quiet(kernels: Kernels, may_spend_time: bool) -> str | None:
        if may_spend_time and worker.process is not None:
            with contextlib.suppress(ProcessError):  # The race meets that failure too, and reports it.
                worker.request("ready")
        return timer(kernels, may_spend_time)

    return when_quiet


class _Found(NamedTuple):
    result: SearchResult | None
    # The winner's, if it is still at hand.
    attempt: Attempt | None
    notes: list[str]


def _find(request: Request, worker: Worker, estimated: Attempt | None = None) -> _Found:
    """Times the candidates. The worker has ended by then, which leaves its memory to the comparison."""
    settings, key = request.settings, key_of({})
    attempts = {key: estimated or request.attempt()} if settings.races() else {}
    deadline = Deadline(settings.options.budget)
    with contextlib.closing(StoredSpace(request, deadline, worker, attempts)) as space:
        try:
            if settings.races():
                report = attempts[key].report
                found = race(space, deadline, lambda: rules_for(request, report, bool(space.skipped)))
            else:
                found = search(space, deadline, request.may_stay_untouched())
        except (CannotRun, OSError) as error:  # The scratch folder's disk may be too small for the model.
            return _Found(None, attempts.get(key), [not_tuned(error)])
    winner = None if found.answers is None else attempts.get(key_of(found.answers))
    return _Found(found, winner, [f"{call} was not timed: {why}" for call, why in space.skipped.items()])


def _raced(request: Request, worker: Worker) -> Settled | None:
    """Compares only the race's winner in full, which saves time. None if any result differs."""
    found, attempt, notes = _find(request, worker)
    if found is None:
        return Settled(*_verified(request, attempt), notes=notes)
    if estimates_failed(found.tuning):
        return None
    request = request.with_settings(request.settings.answered(found.answers))
    attempt = _checked(request, attempt)
    if _difference(request, attempt):
        return None
    return Settled(request, attempt, found.tuning, [*notes, *found.notes()])


def _tuned(request: Request, attempt: Attempt, worker: Worker) -> Settled:
    """The fastest candidate that passes the comparison. `attempt` is the verified one of the estimates."""
    found, _, notes = _find(request, worker, attempt)
    if found is None:
        return Settled(request, attempt, notes=notes)
    while found.incumbents and found.answers != {}:
        tuned = request.with_settings(request.settings.answered(found.answers))
        checked = _checked(tuned)
        if not (difference := _difference(tuned, checked)):
            request, attempt = tuned, checked
            break
        found.fall_back(difference)
    if not found.incumbents and found.answers is None:
        # The estimates passed the comparison, and failed on the inputs of tuning.
        rejection = found.tuning.candidates[1]
        seen = Check(name=rejection.name, verdict=Verdict.DIFFERENT, detail=rejection.detail)
        request = request.with_settings(
            withdraw_all(request, Verification(verdict=seen.verdict, checks=[seen]))
        )
        attempt = _checked(request)
    return Settled(request, attempt, found.tuning, [*notes, *found.notes()])


def write_plan(request: Request, report: Report) -> None:
    """Write the plan of a report, if the request asks for that."""
    settings, plan = request.settings, report.plan
    if settings.save_plan is None:
        return
    decision = Decided(None if plan.untouched else {}).to_proto(plan.fingerprint)
    decision.answers.extend(plan.answers)
    for withdrawal in plan.withdrawals:
        # Without the difference, since an error's message may quote a sample.
        decision.withdrawals.add(action=withdrawal.action, op=withdrawal.op, node=withdrawal.node)
    shapes = planned_shapes.to_sets(request.workload.examples)
    decision.shapes.extend(shapes if settings.replayed is None else settings.replayed.decisions[0].shapes)
    settings.save_plan.add(settings.options, decision)


def _prepared(request: Request) -> Request:
    """It knows which sizes to pad, and has the answers, withdrawals and shapes of its saved plan, if any."""
    workload, plan = request.workload, request.settings.replayed
    if plan is None:
        return with_padding(request)
    decision = plan.decisions[0]
    if decision.fingerprint != _fingerprint(workload.models):
        raise InputError(plan_files.OTHER_GRAPH)
    examples = planned_shapes.replayed(workload.examples, decision.shapes)
    request = with_padding(
        dataclasses.replace(request, workload=dataclasses.replace(workload, examples=examples))
    )
    settings = request.settings.answered(Decided.from_proto(decision).answers)
    settings = dataclasses.replace(settings, withdrawals=list(decision.withdrawals))
    if any(withdrawal.node for withdrawal in settings.withdrawals) and not settings.untouched:
        # Another export may have other names. A withdrawal that finds no node covers all ops of its type.
        withheld = [step for fuel in request.attempt(settings).fuels for step in fuel.withheld]
        fitted = [
            w if any(covers(w, s) for s in withheld) else Withdrawal(action=w.action, op=w.op)
            for w in settings.withdrawals
        ]
        settings = dataclasses.replace(settings, withdrawals=fitted)
    return request.with_settings(settings)


def _fingerprint(models: Sequence[Model]) -> str:
    """Where there are signatures, only they count: a saver changes with the optimizer's variables."""
    parts = []
    for model in models:
        runs = [model.nodes_of(s) for s in model.signatures()]
        parts.append(fingerprint(model.graph, set().union(*runs) if runs else None))
    return digest(sorted(parts))
