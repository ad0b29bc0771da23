"""A stored model in a worker process, loaded the way its users load it."""

import contextlib
import functools
import itertools
import signal
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tf_jit_passes.models.examples import spell
from tf_jit_passes.models.model import CannotRun, Model, Signature
from tf_jit_passes.models.op_libraries import op_libraries
from tf_jit_passes.processes.remote import ProcessError
from tf_jit_passes.protos.options_pb2 import Options
from tf_jit_passes.scratch import scratch_folder
from tf_jit_passes.tuning.variant import OutOfMemory
from tf_jit_passes.tuning.worker import Worker, model_worker
from tf_jit_passes.verification import safety, tolerance
from tf_jit_passes.verification.comparison import Case, Task, check_callable, counterparts, has_nan
from tf_jit_passes.verification.inputs import RECIPES, make_feeds
from tf_jit_passes.verification.judge import disagreement
from tf_jit_passes.verification.program import Program
from tf_jit_passes.verification.session import Arrays, CallResult

# Gives the seconds that the next request may take.
Patience = Callable[[], float]

MADE_UP = "the inputs that were made up (give --samples)"
_keys = itertools.count()
_MOST_INPUTS_NAMED = 3


def new_worker(options: Options, xla_flags: str | None = None) -> Worker:
    """One that runs on the device and with the threads that the options name."""
    if options.device == "gpu" and not tf.config.list_physical_devices("GPU"):
        raise CannotRun("this machine has no GPU")
    start = options.intra_op_threads, options.inter_op_threads, options.device, list(map(str, op_libraries()))
    return model_worker(start, xla_flags)


class Call(NamedTuple):
    signature: Signature
    feeds: Arrays
    # Where sizes vary, the share of the requests that it stands for.
    share: float = 0.0

    def __str__(self) -> str:
        inputs = [f"{key}={spell(a.shape)}" if a.shape else key for key, a in sorted(self.feeds.items())]
        more = ["..."] * (len(inputs) > _MOST_INPUTS_NAMED)
        return " ".join([self.signature.name, *inputs[:_MOST_INPUTS_NAMED], *more])


class RemoteModel:
    """Its methods raise `CannotRun`. If the worker's process has died, it is loaded into the next one."""

    def __init__(
        self,
        worker: Worker,
        model: Model,
        signatures: Sequence[Signature],
        patience: Patience,
        jit_compile: bool = False,
    ) -> None:
        self._worker, self._patience, self._jit_compile = worker, patience, jit_compile
        self._key = next(_keys)
        # The process that it was last loaded into.
        self._home: object = None
        program = Program(model, signatures)
        is_loaded = _suits_loader(model, signatures)
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(scratch_folder())
            self._source = (
                _for_loader(model, folder) if is_loaded else _for_session(program, signatures, folder)
            )
            self._files = stack.pop_all()
        # The calls that each turn repeats.
        self.calls: list[Call] = []

    def call(self, call: Call, keep: bool) -> tuple[float, CallResult]:
        seconds, values = self.ask("call", call.signature.name, call.feeds, keep)
        self.calls += [call] * keep
        return seconds, CallResult(values)

    def ask(self, method: str, *arguments: object) -> Any:
        """Calls a method of `Runner` that takes a model's key."""
        self.load()
        return self._request(method, *arguments)

    def load(self) -> None:
        if not self._is_loaded():
            self._request("load", self._source, self._jit_compile)
            for call in self.calls:
                self._request("call", call.signature.name, call.feeds, True)
            self._home = self._worker.process

    def close(self) -> None:
        try:
            if self._is_loaded():
                self._worker.request("unload", self._key)
        except ProcessError:
            self._worker.close()
        self._home = None
        self._files.close()

    def _is_loaded(self) -> bool:
        return self._home is not None and self._home is self._worker.process

    def _request(self, method: str, *arguments: object) -> Any:
        try:
            return self._worker.request(method, self._key, *arguments, timeout=self._patience())
        except ProcessError as error:
            self._patience()  # Raises `OutOfTime` if the budget has ended, which is no fault of the model.
            if str(error).startswith(f"the process exited with {-signal.SIGKILL}:"):
                raise OutOfMemory("its process was killed, as happens when memory runs out") from None
            raise CannotRun(str(error)) from None


def _suits_loader(model: Model, signatures: Sequence[Signature]) -> bool:
    """`tf.saved_model.load` takes the whole model as it is, so nothing in it may reach outside."""
    meta_graph, library = model.meta_graph, model.graph.library
    defined = meta_graph.signature_def
    if not meta_graph.object_graph_def.nodes or model.assets is None:
        return False
    # The loader restores an optimizer's slots only with Keras 2, and a Session has no use for them.
    if any(node.slot_variables for node in meta_graph.object_graph_def.nodes):
        return False
    if any(signature.name not in defined for signature in signatures):
        return False
    infos = (
        i for s in signatures for i in (*defined[s.name].inputs.values(), *defined[s.name].outputs.values())
    )
    functions = library.reachable(meta_graph.object_graph_def.concrete_functions).values()
    return all(info.name for info in infos) and not any(
        node.op == "PrintV2" or safety.refusal(node, library) for f in functions for node in f.node_def
    )


def _for_loader(model: Model, scratch: Path) -> dict[str, object]:
    _write_with_links(model, scratch / "model")
    return {"folder": str(scratch / "model"), "tags": list(model.tags)}


def _write_with_links(model: Model, folder: Path) -> None:
    folder.mkdir()
    message = SavedModel(saved_model_schema_version=1, meta_graphs=[model.meta_graph])
    (folder / "saved_model.pb").write_bytes(message.SerializeToString())
    for name, path in {
        "assets": model.assets,
        "variables": model.checkpoint and model.checkpoint.parent,
    }.items():
        if path and path.exists():
            (folder / name).symlink_to(path.absolute())


def _for_session(program: Program, signatures: Sequence[Signature], folder: Path) -> dict[str, object]:
    (folder / "graph.pb").write_bytes(program.graph_def().SerializeToString())
    return {
        "graph": str(folder / "graph.pb"),
        "signatures": {s.name: (dict(s.inputs), dict(s.outputs)) for s in signatures},
        "steps": [program.restore, program.initialize],
        "initializers": {v.is_set: v.initializer for v in program.variables.values() if v.initializer},
    }


class Reference:
    """The original model in a worker, with a call that works for as many of the cases as have one."""

    def __init__(self, worker: Worker, model: Model, tasks: Sequence[Task], patience: Patience) -> None:
        self.model = model
        # Why a signature, or one of its shapes, is not timed.
        self.skipped: dict[str, str] = {}
        # The seconds and the outcome of each of the calls in `remote`.
        self.first_calls: list[tuple[float, CallResult]] = []
        tasks = [task for task in tasks if task.cases and self._is_callable(task.signature)]
        self.remote = RemoteModel(worker, model, [task.signature for task in tasks], patience)
        self._nudged = functools.cache(self._nudged_call)
        try:
            if tasks:
                self.remote.load()
            for signature, case in ((task.signature, case) for task in tasks for case in task.cases):
                self._add(signature, case)
        except CannotRun:
            self.remote.close()
            raise

    def signatures_in(self, other: Model) -> list[Signature]:
        """Another model's counterparts of the timed signatures, where it has them."""
        timed = {call.signature.name: call.signature for call in self.remote.calls}
        twins = counterparts(timed.values(), self.model, other)
        return [twin for name in timed if (twin := twins[name])]

    def disagreement(self, index: int, actual: CallResult) -> str | None:
        """How another model's first result of a call differs. None too if it depends on state or chance."""
        model, call = self.model, self.remote.calls[index]
        node_defs, library = model.node_defs(model.nodes_of(call.signature)), model.graph.library
        if any(safety.leaves_a_trace(n, library) or safety.takes_seeds(n.op, library) for n in node_defs):
            return None
        differs = functools.partial(
            disagreement,
            self.first_calls[index][1],
            epsilon=tolerance.epsilon_of(node_defs),
            nudged=functools.partial(self._nudged, index),
        )
        difference = differs(actual)
        # Where the original disagrees with itself, as by reading a clock, a difference shows nothing.
        return difference if difference and not differs(self.remote.call(call, keep=False)[1]) else None

    def _is_callable(self, signature: Signature) -> bool:
        try:
            check_callable(self.model, signature)
        except CannotRun as error:
            self.skipped[signature.name] = str(error)
        return signature.name not in self.skipped

    def _add(self, signature: Signature, case: Case) -> None:
        """A NaN would send checked clusters down their slow path, so inputs that give none come first."""
        working: list[tuple[float, Call]] = []
        name, failure = signature.name, ""
        for recipe in RECIPES if case.shapes else RECIPES[:1]:
            try:
                feeds = make_feeds(self.model, signature, case.shapes_for(recipe), recipe)
                call = Call(signature, {**feeds, **case.given}, case.share)
                name = str(call)
                seconds, outcome = self.remote.call(call, keep=False)
            except CannotRun as error:
                failure = failure or str(error)
                continue
            working.insert(len(working) * has_nan(outcome), (seconds, call))
            if not has_nan(outcome):
                break
        if working:
            _, outcome = self.remote.call(working[0][1], keep=True)
            self.first_calls.append((max(seconds for seconds, _ in working), outcome))
        else:
            inputs = MADE_UP if case.shapes else f"the samples ({case.source})"
            self.skipped[name] = f"it fails on {inputs}: {failure}"

    def _nudged_call(self, index: int, number: int) -> CallResult:
        signature, feeds, _ = self.remote.calls[index]
        rng = np.random.default_rng(number)
        nudged = {key: tolerance.nudge(array, rng) for key, array in feeds.items()}
        return self.remote.call(Call(signature, nudged), keep=False)[1]
