"""Respells the nodes of a cluster, so that they keep their meaning under XLA."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from tf_jit_passes.analysis.constants import CompileTimeConstants
from tf_jit_passes.analysis.counters import handed_on
from tf_jit_passes.graph import Builder, Graph, Node, Tensor
from tf_jit_passes.ops import attributes, kinds
from tf_jit_passes.ops.meaning import meaning, meaning_beside_reduction
from tf_jit_passes.passes.core.deep_edit import keep_functional
from tf_jit_passes.passes.xla.opaque import make_opaque, xla_notes


def _relu(add: Builder, x: Tensor) -> list[Tensor]:
    zero = add("ZerosLike", x)
    return [add("LessEqual", x, zero), zero, x]


# The inputs of the select. Ties go the way that keeps the op's gradient.
_SELECTS: dict[str, Callable[..., list[Tensor]]] = {
    "Relu": _relu,
    "Maximum": lambda add, x, y: [add("Less", x, y), y, x],
    "Minimum": lambda add, x, y: [add("Greater", x, y), y, x],
}


def for_xla(constants: CompileTimeConstants, graph: Graph, nodes: Sequence[Node]) -> bool:
    changed = make_opaque(graph, nodes)
    for node in filter(_needs_select, nodes):
        _select(graph, node)
        changed = True
    changed |= _keep_sizes_constant(constants, graph, nodes)
    return keep_functional(graph, nodes) or changed  # XLA refuses Switch and Merge.


def _keep_sizes_constant(constants: CompileTimeConstants, graph: Graph, nodes: Sequence[Node]) -> bool:
    """By itself, XLA forgets a size that goes into a loop or a branch, and one that a loop hands on."""
    holders = [node for node in nodes if node.op in kinds.LOOPS | kinds.CONDITIONALS]
    readers = [node for node in holders if constants.positions(node)]
    for node in readers:
        node.set_note(attributes.PROPAGATE_CONSTANTS, True)
    needed, moves = constants.tensors(set(nodes)) if holders else (), {}
    for loop in (node for node in holders if node.op in kinds.LOOPS):
        add = Builder(graph, loop.name, loop.device, notes=xla_notes(loop))
        for slot in sorted(handed_on(graph.library, loop.spec)):
            if loop[slot] in needed:
                moves[loop[slot]] = add("Identity", loop.inputs[slot], after=[loop])
    graph.rewire(moves, {})
    return bool(readers or moves)


def _select(graph: Graph, node: Node) -> None:
    """XLA fuses a maximum or minimum near a reduction into a library call that loses NaN.

    So the sum of a Relu of NaN comes out as zero. A comparison and a select keep the NaN, at no cost.
    """
    add = Builder(graph, node.name, node.device, notes=xla_notes(node))
    graph.respell(node, "SelectV2", _SELECTS[node.op](add, *node.inputs))


def _needs_select(node: Node) -> bool:
    if node.op not in _SELECTS or not tf.as_dtype(node[0].dtype).is_floating:
        return False
    return meaning_beside_reduction(node.spec.node_def) != meaning(node.spec.node_def)
