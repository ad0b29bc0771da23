"""A loaded model whose signatures can be called, within a time limit."""

import threading
from collections.abc import Collection, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.step_stats_pb2 import StepStats
from tensorflow.core.protobuf.config_pb2 import ConfigProto, RunMetadata, RunOptions

from tf_jit_passes.models.model import CannotRun, Signature
from tf_jit_passes.passes.xla.written_cluster import CALL_NAME
from tf_jit_passes.tf_internals.error_text import cause_of
from tf_jit_passes.tf_internals.traces import traced_calls
from tf_jit_passes.verification.program import Program

Arrays = Mapping[str, np.ndarray]

DEFAULT_TIMEOUT = 60.0
# Grappler copies a frozen graph's weights many times before the first call starts.
_WEIGHTS_PER_SECOND = 1_000_000
# How long a cancelled call gets to end. A compiled loop never does, and is left behind.
_SECONDS_TO_CANCEL = 2.0
# Values of these types mean nothing outside the session, so they are computed but not fetched.
_OPAQUE = (tf.resource, tf.variant)


class TimedOut(CannotRun):
    """A call waits for something that never comes, or never ends."""


class CallResult(NamedTuple):
    """What a call returned, or what it raised."""

    values: Arrays
    error: tf.errors.OpError | None = None


class Session:
    """Loads a program on the CPU. A variable that no checkpoint holds is set from `start`, or initialized."""

    def __init__(
        self,
        program: Program,
        timeout: float = DEFAULT_TIMEOUT,
        start: Arrays | None = None,
        grappler: bool = True,
    ) -> None:
        self._program, self._timeout = program, timeout + program.constant_elements // _WEIGHTS_PER_SECOND
        # The names of the clusters that have run in traced calls.
        self.clusters_run: set[str] = set()
        self.last_trace = StepStats()
        self._is_stuck = False
        self._session = tf.compat.v1.Session(graph=program.graph, config=_config(grappler))
        try:
            self._run(*program.restore)
            # The first values of the variables that no checkpoint holds.
            self.start = self._fill_variables(start or {})
            self._run(*program.initialize)
        except tf.errors.OpError as error:
            self.close()
            raise CannotRun(f"loading it fails: {cause_of(error)}") from None

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._is_stuck:  # Closing waits for the calls in flight.
            self._session.close()

    def call(self, signature: Signature, feeds: Arrays, trace: bool = False) -> CallResult:
        """`feeds` are keyed like the signature's inputs, or by tensor name."""
        graph = self._program.graph
        fetches = {}
        for key, name in signature.outputs.items():
            found = graph.as_graph_element(name.removeprefix("^"))
            fetches[key] = found.op if isinstance(found, tf.Tensor) and found.dtype in _OPAQUE else found
        by_name = {signature.inputs.get(key, key): value for key, value in feeds.items()}
        try:
            values = self._run(fetches, by_name, trace)
        except tf.errors.OpError as error:
            return CallResult({}, error)
        except ValueError as error:  # Python's own check of the feeds' shapes.
            return CallResult({}, tf.errors.InvalidArgumentError(None, None, str(error)))
        return CallResult({key: _array(value) for key, value in values.items() if value is not None})

    def variables(self, among: Collection[str]) -> Arrays:
        """The values of the variables among these nodes that have one."""
        variables = {name: found for name, found in self._program.variables.items() if name in among}
        is_set = self._run({name: variable.is_set for name, variable in variables.items()})
        return self._read([name for name in variables if is_set[name]])

    def assign(self, values: Arrays) -> None:
        variables = [self._program.variables[name] for name in values]
        feeds = {
            variable.new_value: value for variable, value in zip(variables, values.values(), strict=True)
        }
        self._run([variable.assign for variable in variables], feeds)

    def _fill_variables(self, start: Arrays) -> Arrays:
        variables = self._program.variables
        is_set = self._run({name: variable.is_set for name, variable in variables.items()})
        empty = {name for name in variables if not is_set[name]}
        given = {name: start[name] for name in empty if name in start}
        given.update(self._program.model.captured_values(empty))
        self.assign(given)
        fresh = [name for name in sorted(empty - given.keys()) if variables[name].initializer]
        self._run([variables[name].initializer for name in fresh])
        return self._read([*given, *fresh])

    def _read(self, names: list[str]) -> Arrays:
        reads = {
            name: self._program.graph.get_tensor_by_name(self._program.variables[name].read) for name in names
        }
        values = self._run({name: read for name, read in reads.items() if read.dtype not in _OPAQUE})
        return {name: _array(value) for name, value in values.items()}

    def _run(self, fetches: Any, feeds: Mapping[str, Any] | None = None, trace: bool = False) -> Any:
        if not fetches:
            return fetches
        level = RunOptions.SOFTWARE_TRACE if trace else RunOptions.NO_TRACE
        options = RunOptions(timeout_in_ms=max(1, int(1000 * self._timeout)), trace_level=level)
        metadata = RunMetadata()
        future: Future[Any] = Future()

        def work() -> None:
            try:
                future.set_result(self._session.run(fetches, feeds, options, metadata))
            except BaseException as error:  # Raised again by `result`.
                future.set_exception(error)

        thread = threading.Thread(target=work, daemon=True)
        self._is_stuck = True
        thread.start()
        thread.join(self._timeout + _SECONDS_TO_CANCEL)
        self._is_stuck = not future.done()
        if self._is_stuck or isinstance(future.exception(), tf.errors.DeadlineExceededError):
            raise TimedOut(f"it did not finish in {self._timeout:g} s")
        self.last_trace = metadata.step_stats
        for device in metadata.step_stats.dev_stats:
            calls = map(CALL_NAME.search, traced_calls(device))
            self.clusters_run.update(call[1] for call in calls if call)
        return future.result()


def _array(value: Any) -> np.ndarray:
    # NumPy's own string types drop trailing zero bytes.
    return np.array(value, object if isinstance(value, bytes) else None)


def _config(grappler: bool) -> ConfigProto:
    # With threads of its own, a call that never ends holds up nobody else.
    config = ConfigProto(allow_soft_placement=True, device_count={"GPU": 0}, use_per_session_threads=True)
    options = config.graph_options
    options.optimizer_options.global_jit_level = options.optimizer_options.OFF
    options.rewrite_options.use_plugin_optimizers = options.rewrite_options.OFF
    options.rewrite_options.disable_meta_optimizer = not grappler
    return config
