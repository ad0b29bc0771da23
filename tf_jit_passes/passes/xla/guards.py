"""Tells at run time whether a cluster's inputs are ones that it is compiled for."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import tensorflow as tf

from tf_jit_passes.analysis import Facts, describe
from tf_jit_passes.graph import Builder, Graph, Node, Tensor
from tf_jit_passes.ops import attributes
from tf_jit_passes.ops.cost import Dims

# A guard's nodes have this after the name of their cluster.
GUARD_SCOPE = "/guard"


class Guard:
    """Compares the shapes that can vary, and the values that XLA would take as constants.

    It also asks whether `variables` are initialized. A cluster reads them on entry, where the original
    ops might only write them, or read them in a branch that is not taken.
    """

    def __init__(
        self,
        inputs: Sequence[Tensor],
        constants: Collection[Tensor],
        static: Facts,
        expected: Sequence[Facts],
        variables: Sequence[Tensor] = (),
    ) -> None:
        self._static, self._variables = static, variables
        self._shaped = [tensor for tensor in inputs if not static[tensor].has_shape]
        self._valued = [tensor for tensor in inputs if tensor in constants and not static[tensor].has_value]
        watched = [*self._shaped, *self._valued]
        self._expected = list(
            {tuple(facts[tensor] for tensor in watched): facts for facts in expected}.values()
        )

    def is_needed(self) -> bool:
        return bool(self._shaped or self._valued or self._variables)

    def is_possible(self) -> bool:
        return all(
            all(facts[tensor].has_shape for tensor in self._shaped)
            and all(facts[tensor].has_value for tensor in self._valued)
            for facts in self._expected
        )

    def describe(self) -> list[str]:
        return [
            ", ".join(
                [f"{tensor.name}{describe(facts[tensor].shape)}" for tensor in self._shaped]
                + [f"{tensor.name}={list(facts[tensor].value or ())}" for tensor in self._valued]
            )
            for facts in self._expected
            if self._shaped or self._valued
        ]

    def build(self, graph: Graph, name: str, device: str, host: str) -> Tensor:
        """A boolean scalar. Nothing here constrains a shape, or Grappler would fold the guard away.

        Shapes are read on `device`, and compared on `host`, where a Switch needs the answer.
        """
        add = Builder(graph, f"{name}{GUARD_SCOPE}", host)

        def equals(tensor: Tensor, value: object) -> Tensor:
            same = add("Equal", tensor, value, incompatible_shape_error=False)
            return add("All", add("Reshape", same, [-1]), 0)

        def join(op: str, tests: list[Tensor]) -> Tensor:
            return tests[0] if len(tests) == 1 else add(op, add("Pack", *tests), 0)

        required = [add.on("")("VarIsInitializedOp", handle) for handle in self._variables]
        parts = []
        for tensor in self._shaped:
            shape = add.on(device)("Shape", tensor)
            parts += [add("Shape", shape), shape] if self._static[tensor].shape is None else [shape]
        values = [add("Identity", tensor) for tensor in self._valued]
        add.anchors.append(add.added[0])
        if not (parts or values):
            return join("All", required)
        sizes = [add("ConcatV2", *parts, 0)] if len(parts) > 1 else parts
        matches = []
        for facts in self._expected:
            tests = [equals(vector, self._sizes(facts)) for vector in sizes]
            tests += [equals(v, facts[t].array(t.dtype)) for v, t in zip(values, self._valued, strict=True)]
            matches.append(join("All", tests))
        return join("All", [*required, join("Any", matches)])

    def _sizes(self, facts: Facts) -> list[int]:
        sizes: list[int] = []
        for tensor in self._shaped:
            shape = facts[tensor].shape or ()
            sizes += [len(shape), *shape] if self._static[tensor].shape is None else shape
        return sizes


def admitted_shapes(guard: Iterable[Node], args: Mapping[Tensor, Node]) -> list[dict[Tensor, Dims]]:
    """Reads back what `Guard.build` wrote. `args` has the function's argument for each of the inputs."""
    found = []
    for test in sorted((node for node in guard if node.op == "Equal"), key=lambda n: (len(n.name), n.name)):
        vector, wanted = (tensor.node for tensor in test.inputs)
        parts = [tensor.node for tensor in vector.inputs[:-1]] if vector.op == "ConcatV2" else [vector]
        if all(part.op == "Shape" for part in parts):
            shapes, sizes = {}, iter(tf.make_ndarray(wanted.spec["value"].tensor).tolist())
            for tensor in (part.inputs[0] for part in parts if part.inputs[0] in args):
                static = args[tensor].notes[attributes.OUTPUT_SHAPES].list.shape[0]
                # Where a rank is open, it stands before the sizes.
                rank = next(sizes) if static.unknown_rank else len(static.dim)
                shapes[tensor] = tuple([next(sizes) for _ in range(rank)])
            found.append(shapes)
    return found
