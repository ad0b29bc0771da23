"""What a live function knows about its traces."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tensorflow.core.framework.graph_debug_info_pb2 import GraphDebugInfo
from tensorflow.core.framework.step_stats_pb2 import DeviceStepStats

from tf_jit_passes.tf_internals.concrete_functions import Traced, _GraphCalls, _with_descendants

# Starting only where a word does keeps the search linear in the length of a name.
_LABEL = re.compile(r"(?<!\S)(\S+) = (\w+)\(")


class TracedOp(NamedTuple):
    name: str
    op: str
    # In nanoseconds.
    start: int
    end: int


def latest_trace(function: Any) -> Any:
    """A `tf.function`'s newest concrete function. None if it has neither one nor an input signature."""
    if function.input_signature is not None:
        return function.get_concrete_function()
    traces = function._list_all_concrete_functions()
    return traces[-1] if traces else None


def chooser_of(concrete: Any) -> Any:
    """What `redirect` has given a concrete function, or None."""
    calls = concrete._delayed_rewrite_functions
    return calls.chooser if isinstance(calls, _GraphCalls) else None


def debug_infos(traced: Traced) -> dict[str, GraphDebugInfo]:
    """The Python stacks of the nodes, for the trace and each function that it calls."""
    return {f.name.decode(): f.graph_debug_info for f in _with_descendants(traced.original)}


def traced_ops(device: DeviceStepStats) -> Iterator[TracedOp]:
    """The nodes that ran in a traced step. Only a node's label has its op."""
    for node in device.node_stats:
        if label := _LABEL.search(node.timeline_label):
            start = node.all_start_nanos + node.op_start_rel_nanos
            took = node.op_end_rel_nanos - node.op_start_rel_nanos
            yield TracedOp(label[1], label[2], start, start + took)


def traced_calls(device: DeviceStepStats) -> Iterator[str]:
    return (node.name for node in traced_ops(device) if node.op.endswith("PartitionedCall"))
