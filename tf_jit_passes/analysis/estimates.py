"""Estimated running times of nodes and clusters, in microseconds."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import tensorflow as tf
from tensorflow.core.framework.types_pb2 import DT_RESOURCE, DT_STRING, DT_VARIANT

from tf_jit_passes.analysis.counters import conjuncts, loop_functions
from tf_jit_passes.analysis.facts import Fact, Facts
from tf_jit_passes.analysis.hazards import is_compiled_call, open_hazard
from tf_jit_passes.graph import REF_OFFSET, Node, Spec, Tensor, behind_identities
from tf_jit_passes.ops import attributes, cost, kinds

# For a loop whose bound is not a constant.
_ASSUMED_TRIPS = 10
_BYTES = {DT_RESOURCE: 0, DT_VARIANT: 0, DT_STRING: 24}


class _OpCost(NamedTuple):
    plain: float
    # Without moving the bytes, which depends on what is fused.
    compiled: float
    input_bytes: tuple[int, ...]
    output_bytes: tuple[int, ...]
    loses: bool = False


_CONSTANT = _OpCost(0, 0, (), (0,))


class FormEstimate(NamedTuple):
    """For an op that a backend runs in a form of its own."""

    microseconds: float
    # The form is made of loops that fuse with their neighbours, and calls no library kernel.
    fuses: bool
    # The bytes of its own intermediate values.
    scratch: int


class Estimates:
    """Times for one graph under one choice of shapes."""

    def __init__(
        self, facts: Facts, checked: bool, lowered: Callable[[Node, Facts], FormEstimate | None] | None = None
    ) -> None:
        """`checked` says whether compiled code has run-time checks. `lowered` times its forms of ops."""
        self._lowered = lowered
        self._facts = facts
        self._checked = checked
        self._ops: dict[tuple[Spec, tuple[Fact, ...], tuple[Fact, ...]], _OpCost] = {}
        self._nodes: dict[Node, _OpCost] = {}
        self._compiled: dict[Node, _OpCost] = {}
        self._bodies: dict[int, tuple[float, float]] = {}

    def plain(self, node: Node) -> float:
        """The node's time in TensorFlow's own kernels."""
        if attributes.NARROW in node.notes:  # They widen its weights and round its input first.
            return self._cost(node).plain + sum(self._cost(node).input_bytes) * cost.WIDENED_BYTE
        return 0 if _is_fused_natively(node) else self._cost(node).plain

    def loses(self, node: Node) -> bool:
        """Whether it is so much slower when compiled that no cluster should hold it."""
        return self._compiled_cost(node).loses

    def byte_count(self, tensor: Tensor) -> int:
        return _bytes(tensor.dtype, self._facts[tensor])

    def compiled(self, nodes: Collection[Node], exported: Collection[Tensor]) -> float:
        """The time of these nodes as one cluster, given the tensors that leave it."""
        inputs = {tensor for node in nodes for tensor in node.inputs if tensor[0] not in nodes}
        launch = cost.LAUNCH_OVERHEAD + cost.ARGUMENT_OVERHEAD * (len(inputs) + len(exported))
        results = sum(self._cost(node).output_bytes[slot] for node, slot in exported)
        return launch + results * cost.RESULT_BYTE + self.fused(nodes, exported)

    def fused(self, nodes: Collection[Node], exported: Collection[Tensor]) -> float:
        """Like `compiled`, without the cost of entering the cluster."""
        total = 0.0
        stored = {tensor: self._cost(tensor[0]).output_bytes[tensor[1]] for tensor in exported}
        after_function: set[Node] = set()
        for node in nodes:
            mine, family = self._compiled_cost(node), cost.family(node.op)
            fuses = family.fuses
            waits = fuses and any(tensor[0] in after_function for tensor in node.inputs)
            if waits or family.is_long_function:
                after_function.add(node)
            is_first = not waits and node in after_function
            total += mine.compiled * cost.FIRST_FUNCTION_SHARE if is_first else mine.compiled
            for tensor, size in zip(node.inputs, mine.input_bytes, strict=False):
                inside = tensor[0] in nodes
                if inside and fuses and cost.family(tensor[0].op).fuses:
                    continue
                total += size * cost.BYTE
                if inside and tensor[0].op != "Const":
                    stored[tensor] = self._cost(tensor[0]).output_bytes[tensor[1]]
        return total + sum(cost.KERNEL_OVERHEAD + size * cost.BYTE for size in stored.values())

    def _cost(self, node: Node) -> _OpCost:
        if node.op == "Const":  # It is ready when the graph is, and so is a cluster's copy.
            return _CONSTANT
        found = self._nodes.get(node)
        if found is None:
            key = (node.spec, tuple(self._facts.inputs(node)), self._facts.outputs[node])
            found = self._ops.get(key)
            if found is None:
                found = self._ops[key] = (
                    self._functional(node) if node in self._facts.bodies else _op_cost(*key)
                )
            self._nodes[node] = found
        return found

    def _compiled_cost(self, node: Node) -> _OpCost:
        """With its form and its check. Only this asks for a form, which may mean timing it."""
        if node not in self._compiled:
            found = self._cost(node)
            if self._lowered and (form := self._lowered(node, self._facts)):
                found = found._replace(compiled=form.microseconds, loses=False)
            if self._checked and node.op != "Const" and node not in self._facts.bodies:
                found = found._replace(compiled=found.compiled + self._check(node, found))
            self._compiled[node] = found
        return self._compiled[node]

    def _check(self, node: Node, found: _OpCost) -> float:
        """A check of indices reads the smallest input at most. Other checks may read them all."""
        hazard = open_hazard(node, self._facts)
        if hazard is None or not found.input_bytes:
            return 0
        read = min(found.input_bytes) if hazard.hazard == "index" else sum(found.input_bytes)
        return cost.KERNEL_OVERHEAD + read * cost.CHECKED_BYTE

    def _functional(self, node: Node) -> _OpCost:
        bodies = self._facts.bodies[node]
        runs = runs_per_call(node, self._facts)
        checked = self._checked and not is_compiled_call(node)
        plain, compiled = (
            runs * sum(times) for times in zip(*(self._body(body, checked) for body in bodies), strict=True)
        )
        if node.op in kinds.LOOPS:
            plain += runs * cost.LOOP_VARIABLE_OVERHEAD * len(node.inputs)
            compiled += runs * cost.COMPILED_LOOP_OVERHEAD
        elif is_compiled_call(node):
            plain = compiled + cost.LAUNCH_OVERHEAD
        # The bodies have paid for the bytes.
        return _OpCost(
            plain + cost.OP_OVERHEAD, compiled, (), (0,) * len(node.spec.output_types), compiled > plain
        )

    def _body(self, facts: Facts, checked: bool) -> tuple[float, float]:
        if id(facts) not in self._bodies:
            inner = Estimates(facts, checked)
            inner._bodies = self._bodies
            boundary = facts.graph.boundary()
            nodes = dict.fromkeys(node for node in facts.graph if node not in boundary)
            # A result that is handed on unchanged is not stored again.
            results = [_source(result.inputs[0]) for result in facts.graph.results]
            exported = [tensor for tensor in results if tensor.node in nodes]
            self._bodies[id(facts)] = (sum(map(inner.plain, nodes)), inner.fused(nodes, exported))
        return self._bodies[id(facts)]


def _bytes(dtype: int, fact: Fact) -> int:
    dtype %= REF_OFFSET
    return fact.size * int(_BYTES[dtype] if dtype in _BYTES else tf.as_dtype(dtype).size)


def _op_cost(spec: Spec, inputs: tuple[Fact, ...], outputs: tuple[Fact, ...]) -> _OpCost:
    family = cost.family(spec.op)
    read = tuple(map(_bytes, spec.input_types, inputs))
    written = tuple(map(_bytes, spec.output_types, outputs))
    if family.free:
        return _OpCost(cost.FREE_OP_OVERHEAD, 0, (0,) * len(read), written)
    if family.sparse and any(written):
        read = tuple(min(size, sum(written)) for size in read)
    # An op without outputs, such as an update, works on as much as its last input holds.
    result = outputs[0] if outputs and any(written) else inputs[-1] if inputs else Fact()
    dims = [tuple(map(abs, fact.shape or ())) for fact in (*inputs, result)]
    family = cost.sized_family(spec, dims[:-1])
    plain, compiled = family.times(spec, dims[:-1], dims[-1])
    if family.elementwise and any(1 < fact.size < result.size for fact in inputs) and spec.op != "BiasAdd":
        plain += sum(written) * cost.BROADCAST_BYTE
    return _OpCost(plain + (sum(read) + sum(written)) * cost.BYTE, compiled, read, written, family.loses)


def _is_fused_natively(node: Node) -> bool:
    """Grappler makes a bias, and an activation after it, part of the kernel before them."""
    biases, activations = cost.EPILOGUE
    if node.op in activations:
        node = node.inputs[0].node
    return node.op in biases and cost.family(node.inputs[0].node.op).heavy


def _source(tensor: Tensor) -> Tensor:
    return behind_identities(tensor, ops=kinds.IDENTITIES)


def runs_per_call(node: Node, facts: Facts) -> float:
    """How often each function of a call, loop or conditional runs, on average."""
    return _trip_count(node, facts) if node.op in kinds.LOOPS else 1 / len(facts.bodies[node])


def _trip_count(loop: Node, facts: Facts) -> float:
    """Read off a condition of the form `counter < limit and ...`."""
    condition, _ = loop_functions(loop, facts)
    counts = []
    for test in conjuncts(condition.graph):
        if test.op == "Less" and (counter := _source(test.inputs[0]).node).op == "_Arg":
            start = facts[loop.inputs[condition.graph.args.index(counter)]]
            limit = condition[test.inputs[1]]
            if start.has_value and limit.has_value and start.value and limit.value:
                counts.append(max(limit.value[0] - start.value[0], 0))
    return float(min(counts, default=_ASSUMED_TRIPS))
