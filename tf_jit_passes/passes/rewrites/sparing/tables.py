"""Reads a table in place where it is both looked up and used whole, as a tied embedding is.

One lookup puts a variable in a mode for sparse updates, in which TensorFlow copies it for every whole read.
DisableCopyOnRead leaves that mode. Each call still sees the variable's current value.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tf_jit_passes.analysis import Facts, describe, written_handles
from tf_jit_passes.graph import Builder, Graph, Node, Tensor
from tf_jit_passes.ops import attributes, kinds
from tf_jit_passes.passes.core import Context, explaining, require

_KIND = "share_table"
_READ, _LOOKUP = "ReadVariableOp", "ResourceGather"
# In elements. A smaller table is copied in a few microseconds.
_SMALLEST_TABLE = 2**16
_HARMLESS_NOTES = {attributes.OUTPUT_SHAPES, "_class", "_has_manual_control_dependencies"}
# After one of these, a read may have to see what other code has written.
_HANDOVERS = kinds.PYTHON_CALLS | kinds.STAGE_GETS | kinds.RECEIVES | {"MutexLock"}


def share_tables(graph: Graph, context: Context) -> bool:
    """In a top-level graph the saver reads every table whole, so only functions are looked at."""
    if not graph.name or context.usage.differentiable:
        return False
    users: dict[Tensor, list[Node]] = defaultdict(list)
    for node in graph:
        if node.op in (_READ, _LOOKUP):
            users[node.inputs[0]].append(node)
    changed = False
    for handle, nodes in users.items():
        shape = context.static[handle].item_shape if len({node.op for node in nodes}) > 1 else None
        if shape and abs(math.prod(shape)) >= _SMALLEST_TABLE:
            with explaining(context, _KIND, nodes):
                _require_one_value(context, handle, nodes)
                if context.permits(_KIND, describe(shape), nodes, stake=0):
                    _share(graph, handle, nodes)
                    changed = True
    return changed


def _require_one_value(context: Context, handle: Tensor, nodes: Sequence[Node]) -> None:
    """One read at the start must be able to stand for them all."""
    facts, variable = context.static, context.static[handle]
    written = {facts[t].origin for node in context.order for t in written_handles(node, facts)}
    may_be_written = written and (None in written or variable.origin in {*written, None})
    require(not may_be_written, "the function may write it")
    require(not _hands_over(facts), "the function waits for other code, which may write it")
    require(not any(node.op in kinds.DATAFLOW_CONTROL for node in context.order), "it is in TF1 control flow")
    is_local = not (variable.device or context.run.spans_devices or any(map(context.is_on_gpu, nodes)))
    require(is_local, "it may lie on another device than the CPU that looks it up")
    for node in nodes:
        is_plain = node.notes.keys() <= _HARMLESS_NOTES and not context.interface.is_fixed(node)
        require(is_plain, f"its {node.op} is pinned, or has an attribute that we must keep")
        require(node.op == _READ or not node.spec["batch_dims"].i, "a lookup has batch axes")


def _hands_over(facts: Facts) -> bool:
    bodies = (body for bodies in facts.bodies.values() for body in bodies)
    return any(node.op in _HANDOVERS for node in facts.graph) or any(map(_hands_over, bodies))


def _share(graph: Graph, handle: Tensor, nodes: Sequence[Node]) -> None:
    """The mode is left on every run, since any other lookup of the variable brings it back."""
    first = next(node for node in nodes if node.op == _READ)
    add = Builder(graph, first.name, first.device)
    table = add(_READ, handle, after=[add.node("DisableCopyOnRead", handle)], dtype=first[0].dtype)
    for node in nodes:
        if node.op == _READ:
            graph.respell(node, "Identity", [table])
        else:
            axis = graph.constant(f"{node.name}/axis", 0, np.int32)
            graph.respell(node, "GatherV2", [table, node.inputs[1], axis])
        node.notes.pop("_class", None)
