"""Which tensors XLA must know while it compiles. Every new value of one is a new compilation."""

import enum
import functools
from collections.abc import Collection, Iterable

from tf_jit_passes.analysis.counters import handed_on
from tf_jit_passes.graph import Library, Node, Spec, Tensor
from tf_jit_passes.ops import attributes, constant_inputs, kinds

_METADATA = kinds.SHAPE_READERS | {"VariableShape", "TensorListLength", "TensorListElementShape"}

_GENERATORS = {"Fill", "Range", "BroadcastTo", "Tile", "OneHot"}


class Derived(enum.IntEnum):
    """How a value follows from constants alone. An op gets the highest of its inputs' kinds."""

    LITERAL = 1
    FROM_SHAPES = 2
    # It may be far larger than any constant.
    GENERATED = 3


def derived_from_constants(order: Iterable[Node]) -> dict[Node, Derived]:
    """The nodes whose values are known once the shapes are."""
    found: dict[Node, Derived] = {}
    for node in order:
        if node.op == "Const":
            found[node] = Derived.LITERAL
        elif node.op in _METADATA:
            found[node] = Derived.FROM_SHAPES
        elif node.op in ("ZerosLike", "OnesLike"):
            found[node] = Derived.GENERATED
        elif node.inputs and not node.spec.functions and all(t.node in found for t in node.inputs):
            inherited = max(found[tensor.node] for tensor in node.inputs)
            found[node] = Derived.GENERATED if node.op in _GENERATORS else inherited
    return found


class CompileTimeConstants:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._of_spec = functools.cache(self._spec_positions)
        self.of_function = functools.cache(self._constant_args)

    def positions(self, node: Node) -> tuple[int, ...]:
        """The inputs of a node that must be constant."""
        spec = node.spec
        if attributes.CONSTANT_INPUTS in node.notes:
            return _positions(spec, [name.decode() for name in node.notes[attributes.CONSTANT_INPUTS].list.s])
        return self._of_spec(spec)

    def tensors(self, nodes: Collection[Node]) -> set[Tensor]:
        """All that must be constant when `nodes` are compiled together, their inputs included."""
        stack = [node.inputs[position] for node in nodes for position in self.positions(node)]
        found = set(stack)
        while stack:
            node, slot = stack.pop()
            if node in nodes and node.op not in _METADATA:
                slot_by_slot = node.op == "IdentityN" or node.op in kinds.LOOPS
                sources = [node.inputs[slot]] if slot_by_slot else node.inputs
                stack.extend(tensor for tensor in sources if tensor not in found)
                found.update(sources)
        return found

    def _spec_positions(self, spec: Spec) -> tuple[int, ...]:
        if spec.op not in kinds.FUNCTIONAL and spec.op not in self._library.functions:
            return _positions(spec, constant_inputs(spec.op))
        shift = 1 if spec.op in kinds.CONDITIONALS else 0
        needed = {index for name in self._library.callees(spec) for index in self.of_function(name)}
        if spec.op in kinds.LOOPS:
            needed &= handed_on(self._library, spec)
        return tuple(index + shift for index in sorted(needed) if index + shift < len(spec.input_types))

    def _constant_args(self, name: str) -> frozenset[int]:
        body = self._library.body(name)
        needed = self.tensors(set(body)) if body else set()
        return frozenset(index for index, arg in enumerate(body.args if body else ()) if arg[0] in needed)


def _positions(spec: Spec, names: Iterable[str]) -> tuple[int, ...]:
    wanted = set(names)
    return tuple(position for position, name in enumerate(spec.input_names) if name in wanted)
