"""Fits the advice for a reason to the node: to its place in the model, and to what the user has given."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tf_jit_passes.ops import kinds
from tf_jit_passes.protos.plan_pb2 import Reason
from tf_jit_passes.protos.report_pb2 import Report
from tf_jit_passes.report.reasons import REASONS, SPECIAL_ADVICE
from tf_jit_passes.report.story import GraphStory, NodeStory

# XLA could take the nodes that stay out for these reasons.
_COMPILABLE = {"NO_GAIN", "TOO_SMALL", "FASTER_IN_TENSORFLOW"}
# With less than this share of the compilable work on one side, a node is at the model's edge.
_NEXT_TO_NOTHING = 0.01
_GENERAL = REASONS[Reason.NO_KERNEL].advice
_STRINGS = SPECIAL_ADVICE["XLA has no strings"]
_SHAPES = REASONS[Reason.DATA_DEPENDENT_SHAPE].advice
_FREEZE = REASONS[Reason.REF_VARIABLE].advice


class _Place(NamedTuple):
    # The most compilable work on a path that leads to the node, and on one that leaves it.
    before: float = 0.0
    after: float = 0.0
    follows_string_input: bool = False


class _Situation(NamedTuple):
    node: NodeStory
    is_first: bool
    is_last: bool
    follows_string_input: bool
    report: Report


# The advice that is replaced, when, and by what. The first match counts.
_FITTED: tuple[tuple[tuple[str, ...], Callable[[_Situation], object], str], ...] = (
    ((_STRINGS,), lambda s: s.node.op == "Const", "Nothing to do: a constant string costs no time."),
    (
        (_GENERAL, _STRINGS),
        lambda s: s.is_first,
        "Nothing to do: it runs before the ops that could be compiled, so it splits no cluster.",
    ),
    (
        (_GENERAL, _STRINGS),
        lambda s: s.is_last,
        "Nothing to do: no op that could be compiled waits for it, so it splits no cluster.",
    ),
    (
        (_STRINGS,),
        lambda s: not s.follows_string_input,
        "The model makes these strings itself, as for a message or a key. Use the numbers where you can.",
    ),
    (
        (_SHAPES,),
        lambda s: "XLA pads a result" in s.node.detail,
        "The values decide the size of its result. A mask of fixed size in its place would compile.",
    ),
    (
        (_SHAPES,),
        lambda s: not s.report.guesses,
        "The shapes of the model's inputs do not settle it. Pad to a fixed size, or try --any-shape.",
    ),
    (
        (_FREEZE,),
        lambda s: s.report.options.freeze or s.node.op not in ("Variable", "VariableV2", "Identity"),
        "Export the model with resource variables, which XLA can update.",
    ),
)


def fit_advice(graphs: Sequence[GraphStory], report: Report) -> None:
    """A caller must come before the graphs that it runs."""
    least = _NEXT_TO_NOTHING * max(sum(map(_work, graph.nodes.values())) for graph in graphs)
    callers: dict[int, tuple[NodeStory, _Place]] = {}
    for index, graph in enumerate(graphs):
        caller, around = callers.get(index, (None, _Place()))
        places = _places(graph, around, caller is None) if graph.is_decided else {}
        for node in graph.nodes.values():
            place = places.get(node.name, around)
            if node.name in places:
                sides = place.before <= least, place.after <= least
                situation = _Situation(node, *sides, place.follows_string_input, report)
                fitting = (new for old, holds, new in _FITTED if node.advice in old and holds(situation))
                node.advice = next(fitting, node.advice)
            elif caller and not graph.is_decided:
                node.advice = caller.advice
            # In a loop, the rest of the body comes both before and after.
            inside = place._replace(before=math.inf, after=math.inf) if node.op in kinds.LOOPS else place
            for body in node.bodies:
                callers.setdefault(body, (node, inside))


def _work(node: NodeStory) -> float:
    is_compilable = node.cluster or node.reason in _COMPILABLE
    return node.estimated_microseconds if is_compilable and node.op not in kinds.TRIVIAL else 0.0


def _places(graph: GraphStory, around: _Place, is_entry: bool) -> dict[str, _Place]:
    order = _in_order({name: (*s.inputs, *s.controls) for name, s in graph.after.items()})
    before, after = dict.fromkeys(order, around.before), dict.fromkeys(order, around.after)
    strings: set[str] = set()
    for name, sources in order.items():
        node = graph.nodes[name]
        before[name] = max([before[name], *(before[s] + _work(graph.nodes[s]) for s in sources)])
        is_fed = node.op in kinds.FEEDS and (is_entry or around.follows_string_input)
        if ((is_fed or "GetNext" in node.op) and "string" in node.outputs) or strings.intersection(sources):
            strings.add(name)
    for name, sources in reversed(order.items()):
        for source in sources:
            after[source] = max(after[source], after[name] + _work(graph.nodes[name]))
    return {name: _Place(before[name], after[name], name in strings) for name in order}


def _in_order(sources: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Each node after its sources, without the edges that close a TF1 loop."""
    order: dict[str, list[str]] = {}
    seen: set[str] = set()
    stack = [(name, False) for name in reversed(list(sources))]
    while stack:
        name, is_ready = stack.pop()
        if is_ready:
            order[name] = [source for source in sources[name] if source in order]
        elif name in sources and name not in seen:
            seen.add(name)
            stack += [(name, True), *((source, False) for source in sources[name])]
    return order
