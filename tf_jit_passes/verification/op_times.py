"""Measures where a call spends its time, from TensorFlow's own trace of it."""

import bisect
import contextlib
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tensorflow.core.framework.step_stats_pb2 import StepStats

from tf_jit_passes.models.model import CannotRun, Model
from tf_jit_passes.ops import kinds
from tf_jit_passes.passes.xla.written_cluster import CALL_NAME
from tf_jit_passes.tf_internals.traces import traced_ops
from tf_jit_passes.verification.comparison import Task, check_callable
from tf_jit_passes.verification.inputs import RECIPES, make_feeds
from tf_jit_passes.verification.program import Program
from tf_jit_passes.verification.session import Session

# In place of an op type: all of our clusters together.
CLUSTERS = "(clusters)"
_MOST_SIGNATURES, _MOST_CALLS, _SECONDS = 4, 7, 0.5
# Grappler and oneDNN put kernels of their own in the place of an op and its neighbours.
_REPLACEMENT = re.compile(r"^_(?=Mkl|Fused)(Mkl)?(Native)?(Fused(?!BatchNorm))?")
# They do no work, and some only wait.
_HANDING_ON = kinds.ENDS | kinds.TRIVIAL | kinds.DATAFLOW_CONTROL | kinds.RECEIVES | kinds.ops("NoOp _Send")


def op_times(model: Model, tasks: Sequence[Task]) -> dict[str, float]:
    """Nanoseconds by op type, for the most frequent case of each signature. Empty if none can run."""
    callable_tasks = [task for task in tasks if task.cases and _can_call(model, task)][:_MOST_SIGNATURES]
    if not callable_tasks:
        return {}
    times: dict[str, float] = defaultdict(float)
    with contextlib.suppress(CannotRun):
        with Session(Program(model, [task.signature for task in callable_tasks])) as session:
            for task in callable_tasks:
                # Whatever else the machine does can only make a call slower.
                quickest = min(_traces(session, model, task), key=lambda own: sum(own.values()), default={})
                for op, nanoseconds in quickest.items():
                    times[op] += nanoseconds
        return dict(times)
    return {}


def _can_call(model: Model, task: Task) -> bool:
    with contextlib.suppress(CannotRun):
        check_callable(model, task.signature)
        # Its body runs on threads that a trace does not see.
        return all(
            node.op != kinds.BATCH_FUNCTION for node in model.node_defs(model.nodes_of(task.signature))
        )
    return False


def _traces(session: Session, model: Model, task: Task) -> Iterator[dict[str, float]]:
    case = max(task.cases, key=lambda case: case.share)
    for recipe in RECIPES if case.shapes else RECIPES[:1]:
        feeds = {**make_feeds(model, task.signature, case.shapes_for(recipe), recipe), **case.given}
        if not session.call(task.signature, feeds).error:  # This call also compiles.
            break
    deadline = time.perf_counter() + _SECONDS
    for _ in range(_MOST_CALLS):
        if session.call(task.signature, feeds, trace=True).error:
            return
        yield _by_op(session.last_trace)
        if time.perf_counter() > deadline:
            return


def _by_op(trace: StepStats) -> dict[str, float]:
    ran = [op for device in trace.dev_stats for op in traced_ops(device)]
    starts = sorted(op.start for op in ran)
    times: dict[str, float] = defaultdict(float)
    for name, op, start, end in ran:
        if op in kinds.CALLS and CALL_NAME.search(name):
            times[CLUSTERS] += end - start
        elif op in kinds.FUNCTIONAL and bisect.bisect_left(starts, end) > bisect.bisect_right(starts, start):
            continue  # The ops of its body are in the trace themselves.
        elif op not in _HANDING_ON:
            times[_REPLACEMENT.sub("", op)] += end - start
    return times
