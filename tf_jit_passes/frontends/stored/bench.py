"""Races stored models and TensorFlow's own modes, each in a process of its own."""

import contextlib
import dataclasses
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf_jit_passes.errors import InputError
from tf_jit_passes.frontends.stored.cases import Cases
from tf_jit_passes.frontends.stored.workload import Workload
from tf_jit_passes.models.files import ModelFile, blaming
from tf_jit_passes.models.model import CannotRun, Model
from tf_jit_passes.models.packed import open_model
from tf_jit_passes.processes.remote import ProcessError
from tf_jit_passes.protos.options_pb2 import Options
from tf_jit_passes.tuning.mix import Mix
from tf_jit_passes.tuning.remote_model import Reference, RemoteModel, new_worker
from tf_jit_passes.tuning.worker import REPLY_SECONDS, STOCK_MODES, Worker, in_turn
from tf_jit_passes.verification.progress import progress_bar

_TURN_SECONDS, _FEWEST_ROUNDS = 0.1, 3
_PLAIN = "plain"


@dataclasses.dataclass
class Row:
    """One model in one mode, for one signature and set of shapes. Times are in seconds."""

    call: str
    model: str
    mode: str
    first_call: float | None = None
    median: float | None = None
    p99: float | None = None
    calls_per_second: float | None = None
    # The median of the first model in plain TensorFlow, over this one.
    speedup: float | None = None
    calls: int = 0
    # How its outputs differ from that model's.
    difference: str | None = None
    # Why it has no times.
    failure: str | None = None
    # Where sizes vary, the share of the requests that the call stands for.
    share: float | None = None


@dataclasses.dataclass
class MixRow:
    """One model in one mode, over all the sizes. Times are in seconds."""

    model: str
    mode: str
    mean: float
    p95: float
    # The mean of the first model in plain TensorFlow, over this one.
    speedup: float | None = None


@dataclasses.dataclass
class _Lane:
    row: Row
    remote: RemoteModel | None = None
    # The position of the row's call among those of `remote`.
    index: int = 0
    latencies: list[float] = dataclasses.field(default_factory=list)
    seconds: float = 0.0


def bench(
    paths: Sequence[str],
    modes: Sequence[str],
    seconds: float,
    options: Options,
    **calling: Any,
) -> tuple[list[Row], dict[str, str]]:
    """The rows, and why each call that has none is left out.

    The first model also runs in `modes`. `calling` has the arguments of `Workload.of`.
    """
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(open_model(path)) for path in paths]
        return _bench(paths, files, modes, seconds, options, calling)


def _bench(
    paths: Sequence[str],
    files: Sequence[ModelFile],
    modes: Sequence[str],
    seconds: float,
    options: Options,
    calling: dict[str, Any],
) -> tuple[list[Row], dict[str, str]]:
    models = [min(file.models(), key=_serving_first) for file in files]
    workload = dataclasses.replace(Workload.of(files[0], **calling), models=models[:1])
    with blaming(paths[0]):
        (tasks,) = workload.tasks(Cases.to_time)
    rivals = [(paths[0], models[0], mode) for mode in dict.fromkeys(modes) if mode != _PLAIN]
    rivals += [(path, model, _PLAIN) for path, model in zip(paths[1:], models[1:], strict=True)]
    with contextlib.ExitStack() as stack:

        def start(mode: str) -> Worker:
            worker = new_worker(options, STOCK_MODES[mode].xla_flags)
            stack.callback(worker.close)
            return worker

        with progress_bar("Loading", 1 + len(rivals)) as advance:
            try:
                workers = [start(mode) for mode in (_PLAIN, *(mode for _, _, mode in rivals))]
                for worker in workers:  # None may still be starting when a first call is timed.
                    worker.request("ready")
                reference = Reference(workers[0], models[0], tasks, lambda: REPLY_SECONDS)
                stack.callback(reference.remote.close)
                if not reference.remote.calls:
                    raise CannotRun(
                        next(iter(reference.skipped.values()), "it has no signature and no output")
                    )
            except (CannotRun, ProcessError) as error:
                raise InputError(f"{paths[0]} cannot be timed: {error}") from None
            calls = zip(reference.remote.calls, reference.first_calls, strict=True)
            lanes = [
                [
                    _Lane(
                        Row(str(call), paths[0], _PLAIN, first[0], share=call.share or None),
                        reference.remote,
                        index,
                    )
                ]
                for index, (call, first) in enumerate(calls)
            ]
            for worker, (path, model, mode) in zip(workers[1:], rivals, strict=True):
                advance()
                # An optimized MetaGraph is written without a checkpoint, and uses the original's.
                model = dataclasses.replace(model, checkpoint=model.checkpoint or models[0].checkpoint)
                for own, lane in zip(lanes, _enter(stack, worker, model, path, mode, reference), strict=True):
                    own.append(lane)
        _race(lanes, seconds, options.callers)
    return [_finished(lane, own[0]) for own in lanes for lane in own], reference.skipped


def mix_rows(rows: Sequence[Row]) -> list[MixRow]:
    """One for each model and mode that ran at every size. None unless sizes vary."""
    by_contender: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        by_contender.setdefault((row.model, row.mode), []).append(row)
    found = []
    for (model, mode), own in by_contender.items():
        if all(row.share and row.median for row in own):
            mix = Mix([row.median or 0 for row in own], [row.share or 0 for row in own])
            found.append(MixRow(model, mode, mix.mean, mix.p95))
    if found and (found[0].model, found[0].mode) == next(iter(by_contender)):
        for row_of_mix in found:
            row_of_mix.speedup = found[0].mean / row_of_mix.mean
    return found


def _serving_first(model: Model) -> tuple[bool, int]:
    return "serve" not in model.tags, len(model.tags)


def _enter(
    stack: contextlib.ExitStack, worker: Worker, model: Model, path: str, mode: str, reference: Reference
) -> list[_Lane]:
    """Loads a rival and makes its first calls. It gets a lane for each of the reference's calls."""
    lanes = [_Lane(Row(str(call), path, mode, share=call.share or None)) for call in reference.remote.calls]
    signatures = reference.signatures_in(model)
    try:
        remote = RemoteModel(worker, model, signatures, lambda: REPLY_SECONDS, STOCK_MODES[mode].jit_compile)
        stack.callback(remote.close)
        remote.load()
    except CannotRun as error:
        for lane in lanes:
            lane.row.failure = str(error)
        return lanes
    for index, (lane, call) in enumerate(zip(lanes, reference.remote.calls, strict=True)):
        try:
            if all(signature.name != call.signature.name for signature in signatures):
                raise CannotRun("it does not have the signature")
            lane.row.first_call, first = remote.call(call, keep=True)
            lane.remote, lane.index = remote, len(remote.calls) - 1
            # Auto-clustering compiles on a later call, and those are the ones that are timed.
            *_, later = (remote.call(call, keep=False)[1] for _ in range(2))
            lane.row.difference = reference.disagreement(index, first) or reference.disagreement(index, later)
        except CannotRun as error:
            lane.remote, lane.row.failure = None, str(error)
    return lanes


def _race(lanes: Sequence[Sequence[_Lane]], seconds: float, callers: int) -> None:
    rounds = max(round(seconds / _TURN_SECONDS), _FEWEST_ROUNDS)
    with progress_bar("Racing", rounds) as advance:
        for number in range(rounds):
            for lane in (lane for own in lanes for lane in in_turn(own, number)):
                # Where one call outlasts a turn, the seconds are used up in fewer rounds.
                turn = seconds / rounds * (lane.row.share or 1)
                if number < _FEWEST_ROUNDS or lane.seconds < turn * (number + 2):
                    _take_turn(lane, turn, callers)
            advance()


def _take_turn(lane: _Lane, seconds: float, callers: int) -> None:
    if lane.remote is None:
        return
    try:
        latencies, together = lane.remote.ask("take_turn", lane.index, seconds, callers)
    except CannotRun as error:
        lane.remote, lane.latencies, lane.row.failure = None, [], str(error)
        return
    lane.latencies += latencies
    lane.seconds += together


def _finished(lane: _Lane, plain: _Lane) -> Row:
    row, latencies = lane.row, lane.latencies
    if latencies:
        row.median, row.p99 = statistics.median(latencies), float(np.percentile(latencies, 99))
        row.calls, row.calls_per_second = len(latencies), len(latencies) / lane.seconds
        row.speedup = statistics.median(plain.latencies) / row.median if plain.latencies else None
    return row
