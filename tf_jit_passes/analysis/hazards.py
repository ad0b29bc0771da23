"""The nodes on which XLA could give another value than TensorFlow, or lose an error."""

from collections.abc import Iterator

from tf_jit_passes.analysis.facts import Facts
from tf_jit_passes.analysis.order import closure
from tf_jit_passes.analysis.rounding import rounding_hazards
from tf_jit_passes.graph import Graph, Node
from tf_jit_passes.ops import attributes, kinds
from tf_jit_passes.ops.meaning import Meaning, meaning

_ERRORS = ("check", "index", "integer")


def open_hazard(node: Node, static: Facts) -> Meaning | None:
    """How XLA could get this op wrong, unless its inputs prove that it will not."""
    found = meaning(node.spec.node_def)
    if found.hazard is None:
        return None
    if found.proof:
        inputs = static.inputs(node)
        values = [fact.array(tensor.dtype) for fact, tensor in zip(inputs, node.inputs, strict=True)]
        if found.proof(node.spec.node_def, values, [fact.shape for fact in inputs]):
            return None
    return found


def hazard_in_context(node: Node, static: Facts) -> Meaning | None:
    """Like `open_hazard`, and it also knows where the ops around make the last digits matter."""
    own, rounding = open_hazard(node, static), rounding_hazards(static).get(node)
    # One without a condition keeps the node out, and so goes first.
    return rounding if own is None or (own.condition and rounding and not rounding.condition) else own


def fails_unread(graph: Graph) -> bool:
    """Whether a function has an op that some values make fail, and of whose result only the shape is read."""
    roots = [*graph.boundary(), *(node for node in graph if graph.library.is_stateful(node.spec))]
    needed = closure(roots, Node.predecessors)
    read = closure(roots, lambda node: [] if node.op in kinds.SHAPE_READERS else node.predecessors())
    return any(
        meaning(node.spec.node_def).hazard in _ERRORS and any(t.node.op != "Const" for t in node.inputs[1:])
        for node in needed - read
    )


def is_compiled_call(node: Node) -> bool:
    """The user chose XLA's meaning for it."""
    return bool(node.notes and node.flag(attributes.MUST_COMPILE))


def hazardous_nodes(node: Node, static: Facts) -> Iterator[Node]:
    """The node if it has an open hazard, or the nodes inside its functions that have."""
    if node in static.bodies:
        for body in () if is_compiled_call(node) else static.bodies[node]:
            for inner in body.graph.inner_nodes():
                yield from hazardous_nodes(inner, body)
    elif (found := hazard_in_context(node, static)) and (found.condition or not found.needs_gpu):
        yield node
