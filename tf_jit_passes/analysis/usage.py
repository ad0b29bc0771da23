"""How callers use one graph, and the facts about its tensors that follow."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from tf_jit_passes.analysis.constants import CompileTimeConstants
from tf_jit_passes.analysis.effects import Effects
from tf_jit_passes.analysis.entry_points import Interface
from tf_jit_passes.analysis.facts import UNKNOWN, Fact, Facts
from tf_jit_passes.analysis.loose_shapes import LooseShapes
from tf_jit_passes.analysis.noted_code import NotedCode
from tf_jit_passes.analysis.order import topological_order
from tf_jit_passes.analysis.padding.sizes import Buckets, Offset
from tf_jit_passes.analysis.padding.survey import Survey
from tf_jit_passes.analysis.padding.walk import Walk
from tf_jit_passes.analysis.shapes import ShapeInference, feed_name
from tf_jit_passes.graph import Graph, Library, Node
from tf_jit_passes.ops import attributes

# Facts about the nodes that callers supply, by name.
Feeds = Mapping[str, Fact]
# For each feed, the name of the size that varies on each of its axes, or None.
Axes = Mapping[str, tuple[str | Offset | None, ...]]


@dataclasses.dataclass
class Usage:
    interface: Interface = dataclasses.field(default_factory=Interface)
    # What holds for the feeds on every call, beyond what they declare.
    known: Feeds = dataclasses.field(default_factory=dict)
    # The feeds' shapes that are worth compiling for, the most important first.
    profiles: Sequence[Feeds] = ({},)
    # Axes with one name are equal in every call. With any, each profile is a bucket: what is compiled
    # for it also serves the calls whose named sizes are at most its own.
    axes: Axes = dataclasses.field(default_factory=dict)
    # Where callers see to it that every call keeps to `axes` and fits a bucket: each name's least size.
    least_sizes: Mapping[str, int] = dataclasses.field(default_factory=dict)
    # A call that is more than half padding along an axis runs the original ops, which should be faster.
    limits_padding: bool = False
    # The feeds whose expected shapes are a guess that no call is likely to have.
    unsized: frozenset[str] = frozenset()
    # Outputs that are taken as given, such as a cluster's: the static ones, and then one for each profile.
    settled: dict[Node, list[tuple[Fact, ...]]] = dataclasses.field(default_factory=dict)
    # Users may take gradients through this graph later.
    differentiable: bool = False
    # Clusters run only on the shapes of `profiles`. Otherwise those are mere guesses.
    guarded: bool = True
    # How often the graph runs in one call of the model. 0 keeps it out of the report's shares.
    weight: float = 1.0
    # Functions that others know by name, each with the number of captured tensors that end its
    # arguments. They are optimized where they are, and not inlined here.
    named_functions: Mapping[str, int] = dataclasses.field(default_factory=dict)
    # For a function: its caller's device, which its unpinned nodes get, and the type of that device.
    caller_device: str = ""
    caller_kind: str = ""


class View(NamedTuple):
    """The facts about one graph: those that always hold, and those for each set of expected shapes."""

    static: Facts
    expected: Sequence[Facts]

    def bodies(self, node: Node) -> list["View"]:
        return [
            View(static, [facts.bodies[node][index] for facts in self.expected])
            for index, static in enumerate(self.static.bodies.get(node, ()))
        ]


class ModelAnalyses:
    """All the graphs of a model share them, so that each function is looked at once."""

    def __init__(self, library: Library) -> None:
        self.shapes = ShapeInference(library)
        self.effects = Effects(library)
        self.constants = CompileTimeConstants(library)
        self.host_code = NotedCode(library, attributes.OUTSIDE_COMPILATION)
        self.user_computations = NotedCode(library, attributes.COMPILE_ID)


class GraphFacts:
    """Each is worked out when it is first needed, and holds until the graph changes."""

    def __init__(self, graph: Graph, usage: Usage, analyses: ModelAnalyses) -> None:
        self._graph, self._usage, self._analyses = graph, usage, analyses

    @cached_property
    def order(self) -> list[Node]:
        return topological_order(self._graph)

    @cached_property
    def static(self) -> Facts:
        return self.infer({}, 0)

    @cached_property
    def expected(self) -> list[Facts]:
        static, profiles = self.static, self._usage.profiles
        if not static.bodies and all(fact.has_shape for facts in static.outputs.values() for fact in facts):
            return [static] * len(profiles)
        return [self.infer(profile, 1 + index) for index, profile in enumerate(profiles)]

    @property
    def view(self) -> View:
        return View(self.static, self.expected)

    @cached_property
    def loose(self) -> LooseShapes:
        """In a loop's body, an argument may be what a host op gave on the pass before."""
        hosts = set(filter(self._analyses.host_code.reaches, self._graph))
        sources = hosts.union(self._graph.args) if hosts else hosts
        return LooseShapes(self.order, sources, self.static, self.expected)

    @cached_property
    def unsized(self) -> set[Node]:
        """The nodes whose expected shapes may rest on those of `Usage.unsized`."""
        names, found = self._usage.unsized, set()
        for node in self.order if names else ():
            if any(t.node in found for t in node.inputs) or any(feed_name(t) in names for t in node.outputs):
                found.add(node)
        return found

    @cached_property
    def survey(self) -> Survey:
        walk, usage = self.new_walk(Buckets(len(self.expected))), self._usage
        return Survey(walk, self.order, usage.interface.fed, usage.axes)

    def new_walk(self, buckets: Buckets) -> Walk:
        analyses = self._analyses
        return Walk(buckets, self.static, self.expected, analyses.shapes.ops, analyses.constants)

    def infer(self, profile: Feeds, position: int = 1) -> Facts:
        """`position` is 0 for the static facts, and counts the profiles from 1."""
        usage = self._usage
        feeds = {**dict.fromkeys(usage.interface.fed, UNKNOWN), **usage.known, **profile}
        settled = {node: outputs[position] for node, outputs in usage.settled.items()}
        return self._analyses.shapes.infer(self._graph, feeds, position > 0, self.order, settled)
