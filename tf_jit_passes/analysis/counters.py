"""The variables of a While that never change, those that count, and how often its body runs."""

from collections.abc import Container, Iterator
from typing import NamedTuple

from tensorflow.core.framework.types_pb2 import DT_INT32, DT_INT64

from tf_jit_passes.analysis.facts import Facts
from tf_jit_passes.graph import Graph, Library, Node, Spec, Tensor, behind_identities, constant_value
from tf_jit_passes.ops import kinds


class _Test(NamedTuple):
    """For `counter OP limit`: the sign of the steps that end the loop, and whether the limit passes."""

    sign: int
    inclusive: bool


TESTS = {
    "Less": _Test(1, False),
    "LessEqual": _Test(1, True),
    "Greater": _Test(-1, False),
    "GreaterEqual": _Test(-1, True),
}
_SIGNS = {"Add": 1, "AddV2": 1, "Sub": -1}
_LARGEST = 2**31 - 1


class Counter(NamedTuple):
    start: int
    step: int


class Counting(NamedTuple):
    """A loop that only its counters end. It runs as often as the tightest bound allows."""

    # By position among the loop's variables.
    counters: dict[int, Counter]
    # The passes that each constant limit allows.
    passes: list[int]
    # For each other limit: its position, and the start of the counter that rises to it in steps of one.
    limits: list[tuple[int, int]]

    @property
    def trips(self) -> int | None:
        return None if self.limits else min(self.passes)


def unchanged_positions(body: Graph, identities: Container[str] = ("Identity",)) -> set[int]:
    """The loop variables that a body hands on unchanged."""
    sources = (behind_identities(result.inputs[0], ops=identities).node for result in body.results)
    return {i for i, (arg, source) in enumerate(zip(body.args, sources, strict=False)) if source is arg}


def handed_on(library: Library, loop: Spec) -> set[int]:
    """The variables of a loop that XLA can take as constants."""
    body = library.body(loop["body"].func.name)
    return unchanged_positions(body, kinds.IDENTITIES) if body else set()


def loop_functions(loop: Node, facts: Facts) -> tuple[Facts, Facts]:
    """The facts inside its condition, and inside its body."""
    inside = {each.graph.name: each for each in facts.bodies[loop]}
    return inside[loop.spec["cond"].func.name], inside[loop.spec["body"].func.name]


def conjuncts(condition: Graph) -> Iterator[Node]:
    """The tests that must all hold for a loop to go on."""
    tests = [result.inputs[0] for result in condition.results]
    while tests:
        test = behind_identities(tests.pop()).node
        if test.op == "LogicalAnd":
            tests += test.inputs
        else:
            yield test


def counting(loop: Node, facts: Facts) -> Counting | None:
    """None unless the condition only compares int32 counters with limits that do not change."""
    condition, body = loop_functions(loop, facts)
    narrow = {p: c for p, c in counters(loop, facts, body).items() if loop.inputs[p].dtype == DT_INT32}
    found = Counting(narrow, [], [])
    position = {arg[0]: index for index, arg in enumerate(condition.graph.args)}
    unchanged = unchanged_positions(body.graph)
    for test in conjuncts(condition.graph):
        if test.op not in TESTS:
            return None
        sign, inclusive = TESTS[test.op]
        left, right = map(behind_identities, test.inputs)
        counter = found.counters.get(position.get(left, -1))
        if counter is None or counter.step * sign < 0 or condition[right].shape != ():
            return None
        limit = scalar(right, condition)
        if limit is not None:
            passes = max(-((counter.start - limit - sign * inclusive) // counter.step), 0)
            if abs(counter.start + passes * counter.step) > _LARGEST:
                return None  # The counter would wrap round.
            found.passes.append(passes)
        elif position.get(right) in unchanged and (test.op, counter.step) == ("Less", 1):
            found.limits.append((position[right], counter.start))
        else:
            return None
    return found


def counters(loop: Node, outer: Facts, body: Facts) -> dict[int, Counter]:
    found = {}
    for position, (arg, result) in enumerate(zip(body.graph.args, body.graph.results, strict=True)):
        update = behind_identities(result.inputs[0]).node
        if arg[0].dtype in (DT_INT32, DT_INT64) and update.op in _SIGNS:
            start, step = scalar(loop.inputs[position], outer), scalar(update.inputs[1], body)
            if start is not None and step and behind_identities(update.inputs[0]).node is arg:
                found[position] = Counter(start, step * _SIGNS[update.op])
    return found


def scalar(tensor: Tensor, facts: Facts) -> int | None:
    """Inference skips the values that decide no shape. Inside a function nobody can feed a constant."""
    fact = facts[tensor]
    if fact.shape != ():
        return None
    value = constant_value(behind_identities(tensor).node) if facts.graph.name else None
    return int(value) if value is not None else fact.value[0] if fact.value else None
