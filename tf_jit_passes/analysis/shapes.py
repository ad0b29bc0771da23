"""Shape inference over a graph and the functions that it calls.

Facts only flow forwards, so an op on one path never narrows a tensor that another path reads.
Static facts hold on every run. Optimistic ones describe the runs that we expect, and code that is
specialised to them sits behind a guard.
"""

import functools
from collections.abc import Mapping, Sequence

from tensorflow.core.framework.types_pb2 import DT_RESOURCE

from tf_jit_passes.analysis.counters import handed_on
from tf_jit_passes.analysis.facts import UNKNOWN, Fact, Facts, is_complete, narrow, widen
from tf_jit_passes.analysis.op_shapes import INDEX_TYPES, OpShapes, Outputs
from tf_jit_passes.analysis.order import closure, topological_order
from tf_jit_passes.graph import Graph, Library, Node, Spec, Tensor
from tf_jit_passes.ops import attributes, is_elementwise, kinds
from tf_jit_passes.ops.meaning import constant_inputs, meaning
from tf_jit_passes.tf_internals.shape_functions import shape_from_proto

_FORWARDERS = kinds.IDENTITIES | kinds.ENTERS | kinds.EXITS | kinds.NEXT_ITERATIONS | {"LoopCond"}
# The shared_name that gives every VarHandleOp a variable of its own.
_ANONYMOUS = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347"


def feed_name(tensor: Tensor) -> str:
    """The tensor's key among feeds: `n` for a node's first output, and `n:1` for its second."""
    return tensor.name if tensor.slot else tensor.node.name


class ShapeInference:
    def __init__(self, library: Library) -> None:
        self._library = library
        self.ops = OpShapes(library.producer)
        self.infer_function = functools.cache(self._infer_function)
        self._shape_positions = functools.cache(_shape_positions)

    def infer(
        self,
        graph: Graph,
        feeds: Mapping[str, Fact],
        optimistic: bool = False,
        order: Sequence[Node] | None = None,
        settled: Mapping[Node, Outputs] | None = None,
    ) -> Facts:
        """`feeds` has a fact for each node that callers supply. It adds to what the node declares.

        The outputs of the nodes in `settled` are taken as given.
        """
        order = topological_order(graph) if order is None else order
        wanted = self._wanted_values(order)
        back_edges = [
            (node, tensor)
            for node in order
            if node.op in kinds.MERGES
            for tensor in node.inputs
            if tensor.node.op in kinds.NEXT_ITERATIONS
        ]
        carried: dict[Node, Fact] = {}
        settled = dict(settled or {})
        while True:
            facts = Facts(graph)
            for node in order:
                if node in settled:
                    outputs = settled[node]
                else:
                    outputs = self._outputs(node, facts, node in wanted, optimistic, carried)
                if node.name in feeds:
                    outputs = self._fed(node, outputs, feeds)
                facts.outputs[node] = outputs
            before = {merge: facts.outputs[merge][0] for merge, _ in back_edges}
            carried = {merge: _either(before[merge], facts[back], optimistic) for merge, back in back_edges}
            unstaged = _unstaged(order, facts, settled) if optimistic else {}
            settled.update(unstaged)
            if unstaged:
                carried = {}
            elif carried == before:
                return facts

    def extend(self, facts: Facts, node: Node, optimistic: bool) -> None:
        """Adds a node that is new to the graph. `facts` must have its inputs."""
        facts.outputs[node] = self._outputs(node, facts, True, optimistic, {})

    def _wanted_values(self, order: Sequence[Node]) -> set[Node]:
        """The nodes whose values can decide a shape or prove an op harmless. Only they are evaluated."""
        specs = {node.spec for node in order if node.inputs}
        curious = {spec for spec in specs if self._reads_values(spec)}
        starts = [tensor[0] for node in order if node.spec in curious for tensor in node.inputs]
        readers = (node for node in order if node.inputs)
        starts += [node.inputs[i][0] for node in readers for i in self._shape_positions(node.spec)]
        return closure(starts, lambda n: () if n.op in kinds.SHAPE_READERS else (t.node for t in n.inputs))

    def _reads_values(self, spec: Spec) -> bool:
        """A function may need its arguments' values, and a loop's bound says how long it runs."""
        is_bound = spec.op == "Less" and spec.input_types[0] in INDEX_TYPES
        return bool(is_bound or self._library.callees(spec) or meaning(spec.node_def).proof)

    def _outputs(
        self, node: Node, facts: Facts, wanted: bool, optimistic: bool, carried: Mapping[Node, Fact]
    ) -> Outputs:
        op, spec = node.op, node.spec
        if op in kinds.MERGES:
            arriving = [facts[tensor] for tensor in node.inputs if tensor.node in facts.outputs]
            merged = carried.get(node) or (arriving[0] if arriving else UNKNOWN)
            for fact in arriving:
                merged = _either(merged, fact, optimistic)
            return (merged, Fact(()))
        inputs = facts.inputs(node)
        if op == "Const":
            return self.ops.infer(spec, (), wanted, False)
        if op in _FORWARDERS:
            return tuple(inputs)
        if op in kinds.SWITCHES:
            return (inputs[0],) * len(spec.output_types)
        if op == "PlaceholderWithDefault":
            declared = shape_from_proto(spec["shape"].shape)
            return (Fact(narrow(declared, inputs[0].shape) if optimistic else declared),)
        if op == "_Arg" or attributes.ENCAPSULATED in node.notes:
            outputs: Outputs = (UNKNOWN,) * len(spec.output_types)
        elif op in kinds.FUNCTIONAL or op == kinds.BATCH_FUNCTION or op in self._library.functions:
            outputs = self._through_bodies(node, tuple(inputs), facts, optimistic)
        else:
            if not (wanted and all(fact.value is not None for fact in inputs)):
                # Without the values that cannot matter, far more nodes ask the same question.
                positions = self._shape_positions(spec)
                inputs = [
                    f if f.value is None or i in positions else Fact(f.shape) for i, f in enumerate(inputs)
                ]
            if spec.input_types[:1] == (DT_RESOURCE,):
                inputs = [Fact(f.shape, f.value, f.items) for f in inputs]
            outputs = self.ops.infer(spec, tuple(inputs), wanted, optimistic)
        if op == "VarHandleOp":
            return (outputs[0]._replace(origin=_variable_name(node), device=node.device),)
        for fact in outputs:
            if fact.shape is None:
                return _with_hints(node, outputs, inputs if optimistic else ())
        return outputs

    @staticmethod
    def _fed(node: Node, declared: Outputs, feeds: Mapping[str, Fact]) -> Outputs:
        given = (feeds.get(feed_name(tensor), UNKNOWN) for tensor in node.outputs)
        return tuple(
            fact._replace(shape=narrow(fact.shape, own.shape))
            for fact, own in zip(given, declared, strict=False)
        )

    def _through_bodies(
        self, node: Node, inputs: tuple[Fact, ...], facts: Facts, optimistic: bool
    ) -> Outputs:
        names = self._library.callees(node.spec)
        if node.op in kinds.CONDITIONALS:
            inputs = inputs[1:]
        bodies = [self._library.body(name) for name in names]
        count = len(node.spec.output_types)
        if not bodies or any(body is None or len(body.args) != len(inputs) for body in bodies):
            return (UNKNOWN,) * count

        def either(first: Outputs, second: Outputs) -> Outputs:
            return tuple(_either(a, b, optimistic) for a, b in zip(first, second, strict=False))

        outputs = None
        if node.op in kinds.LOOPS:
            body, kept = node.spec["body"].func.name, handed_on(self._library, node.spec)
            # A value that each pass computes anew is no constant for XLA, even if it is always the same.
            inputs = tuple(
                fact if at in kept else fact._replace(value=None) for at, fact in enumerate(inputs)
            )
            while outputs != inputs:
                inputs = outputs or inputs
                outputs = either(inputs, self.infer_function(body, inputs, optimistic).results())
        facts.bodies[node] = [self.infer_function(name, inputs, optimistic) for name in names]
        if outputs is None:
            outputs = functools.reduce(either, (inside.results() for inside in facts.bodies[node]))
        return outputs if len(outputs) == count else (UNKNOWN,) * count

    def _infer_function(self, name: str, args: tuple[Fact, ...], optimistic: bool) -> Facts:
        body = self._library.body(name)
        assert body is not None
        feeds = {node.name: fact for node, fact in zip(body.args, args, strict=True)}
        return self.infer(body, feeds, optimistic)


def _shape_positions(spec: Spec) -> tuple[int, ...]:
    """The inputs whose values may decide the shape of a result."""
    named = constant_inputs(spec.op)
    plain = is_elementwise(spec.op) or spec.op in _FORWARDERS or spec.op in kinds.SHAPE_READERS
    inputs = enumerate(zip(spec.input_names, spec.input_types, strict=True))
    return tuple(i for i, (name, dtype) in inputs if name in named or (dtype in INDEX_TYPES and not plain))


def _either(first: Fact, second: Fact, optimistic: bool) -> Fact:
    """What holds for a tensor that may be either. Repeating it reaches a fixed point."""
    if first == second:
        return first
    shape = widen(first.shape, second.shape)
    join = narrow if optimistic else widen
    items = tuple((dtype, join(a, b)) for (dtype, a), (_, b) in zip(first.items, second.items, strict=False))
    same_variable = first.origin == second.origin
    return Fact(
        shape,
        first.value if first.value == second.value and first.shape == second.shape else None,
        items or (first.items or second.items if optimistic else ()),
        first.length if first.length == second.length else None,
        first.origin if same_variable else None,
        first.device if same_variable else "",
    )


def _unstaged(order: Sequence[Node], facts: Facts, settled: Mapping[Node, Outputs]) -> dict[Node, Outputs]:
    """Expect an Unstage to give what its Stage takes."""
    staged = {node.spec["shared_name"].s: facts.inputs(node) for node in order if node.op == "Stage"}
    found = {}
    for node in order if staged else ():
        if node.op == "Unstage" and node not in settled:
            shapes = [fact.shape for fact in staged.get(node.spec["shared_name"].s, ())]
            if len(shapes) == len(node.spec.output_types) and all(map(is_complete, shapes)):
                found[node] = tuple(map(Fact, shapes))
    return found


def _variable_name(node: Node) -> str:
    name = node.spec["shared_name"].s
    if name in (b"", _ANONYMOUS):
        name = node.name.encode()
    return repr(node.spec["container"].s + b"/" + name)


def _with_hints(node: Node, outputs: Outputs, inputs: Sequence[Fact]) -> Outputs:
    """Where inference knows nothing, believe the node's own record.

    Given `inputs`, also guess that an op we cannot see into keeps the shape of its first input.
    """
    note = node.notes.get(attributes.OUTPUT_SHAPES)
    recorded = () if note is None else note.list.shape
    like = inputs[0].shape if inputs and (node.op in kinds.PYTHON_CALLS or not node.spec.definition) else None
    if attributes.OUTSIDE_COMPILATION in node.notes:  # Its readers are compiled for what it really gives.
        like = None
    hinted = []
    for slot, fact in enumerate(outputs):
        if fact.shape is None:
            shape = shape_from_proto(recorded[slot]) if slot < len(recorded) else None
            if shape and like and shape[0] < 0:
                shape = (like[0], *shape[1:])
            fact = fact._replace(shape=narrow(shape, like))
        hinted.append(fact)
    return tuple(hinted)
