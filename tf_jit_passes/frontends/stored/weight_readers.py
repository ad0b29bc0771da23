"""Finds the constants of a frozen model that are as fast when they are read from variables."""

from collections.abc import Iterator

import tensorflow as tf
from tensorflow.core.protobuf.saved_object_graph_pb2 import SavedObjectGraph

from tf_jit_passes.graph import Graph, Library, Node, Tensor, element_count
from tf_jit_passes.models.object_graph import closed_over_functions
from tf_jit_passes.ops import attributes, kinds
from tf_jit_passes.passes.xla.written_cluster import FOR_GRADIENTS

# A read takes about two microseconds, which must be nothing beside the use of the value.
FEWEST_BYTES = 2**21
# Below this, the copies that a Session keeps take less than half as much as TensorFlow itself.
FEWEST_BYTES_IN_ALL = 2**25

_HANDING_ON = kinds.ops("Identity IdentityN Enter")
# Their result shares the memory of their first input, as does that of a Pack with no other.
_VIEWS = kinds.ops("Reshape ExpandDims Squeeze")
# They gain nothing from a constant. A loop or a conditional hides it from the ops inside.
_INDIFFERENT = kinds.ops("Gather GatherV2 GatherNd Shape") | kinds.LOOPS | kinds.CONDITIONALS


def movable_weights(graph: Graph, objects: SavedObjectGraph) -> list[Node]:
    """Not those that TensorFlow's own kernels compute with: Grappler and oneDNN prepare constants once."""
    readers, pinned = _Readers(graph.library), _pinned(graph.library, objects)
    large = (node for node in graph if node.op == "Const" and _byte_count(node) >= FEWEST_BYTES)
    found = [
        node
        for node in large
        if not node.controls and node.name not in pinned and readers.are_indifferent(graph, node[0])
        # One that repeats a single value takes no room in the file.
        if node.spec["value"].tensor.tensor_content
    ]
    return found if sum(map(_byte_count, found)) >= FEWEST_BYTES_IN_ALL else []


def _byte_count(constant: Node) -> int:
    dtype = tf.as_dtype(constant[0].dtype)
    are_weights = dtype.is_floating or dtype == tf.int8
    return element_count(constant.spec["value"]) * dtype.size if are_weights else 0


def _pinned(library: Library, objects: SavedObjectGraph) -> set[str]:
    """The constants that a function captures whose arguments others rely on."""
    known = closed_over_functions(objects).union(library.with_gradient, *library.calls.values())
    return {
        objects.nodes[index].constant.operation
        for name, function in objects.concrete_functions.items()
        if name in known or library.body(name) is None
        for index in function.bound_inputs
    }


class _Readers:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._consumers: dict[Graph, dict[Node, list[Node]]] = {}

    def are_indifferent(self, graph: Graph, tensor: Tensor) -> bool:
        return all(self._is_indifferent(graph, node, place) for node, place in self._uses(graph, tensor))

    def _uses(self, graph: Graph, tensor: Tensor) -> Iterator[tuple[Node, int]]:
        if graph not in self._consumers:
            self._consumers[graph] = graph.consumers()
        for node in dict.fromkeys(self._consumers[graph][tensor.node]):
            yield from ((node, place) for place, read in enumerate(node.inputs) if read == tensor)

    def _is_indifferent(self, graph: Graph, node: Node, place: int) -> bool:
        if node.op in _INDIFFERENT or attributes.ENCAPSULATED in node.notes or FOR_GRADIENTS in node.notes:
            return True
        is_view = (node.op in _VIEWS and not place) or (node.op == "Pack" and len(node.inputs) == 1)
        if is_view or node.op in _HANDING_ON:
            return self.are_indifferent(graph, node[place])
        body = self._library.body(node.spec.functions[0]) if node.op in kinds.CALLS else None
        return body is not None and self.are_indifferent(body, body.args[place][0])
