"""What became of each node, as plain data. The terminal, the JSON and the page are views of it."""

import dataclasses
import enum
from typing import NamedTuple

from tf_jit_passes.ops import kinds
from tf_jit_passes.protos.report_pb2 import Report


class Fate(str, enum.Enum):
    COMPILED = "compiled"
    LEFT_OUT = "left_out"
    INLINED = "inlined"
    PRUNED = "pruned"
    FROZEN = "frozen"
    FOLDED = "folded"
    FUSED = "fused"
    REPLACED = "replaced"
    # In a function that nothing calls.
    UNUSED = "unused"


class Sketch(NamedTuple):
    """A node at one moment."""

    op: str
    inputs: tuple[str, ...] = ()
    controls: tuple[str, ...] = ()
    callees: tuple[str, ...] = ()


def role_of(op: str) -> str:
    """A call, loop or conditional that loses its variables changes its op, and is still the same node."""
    return op.removeprefix("Stateless").removeprefix("Stateful") if op in kinds.FUNCTIONAL else op


@dataclasses.dataclass(frozen=True)
class Source:
    file: str
    line: int
    function: str
    code: str


@dataclasses.dataclass(frozen=True)
class Obstacle:
    """What keeps the two ends of an edge out of one cluster."""

    producer: str
    consumer: str
    cause: str
    detail: str
    advice: str = ""
    # The edges that would close a cycle.
    path: tuple[tuple[str, str], ...] = ()


@dataclasses.dataclass(slots=True)
class NodeStory:
    name: str
    op: str
    # The function that holds it. Empty for the top-level graph.
    graph: str
    fate: Fate = Fate.LEFT_OUT
    headline: str = ""
    detail: str = ""
    advice: str = ""
    # The name of a `Reason`, for a node that is left out.
    reason: str = ""
    cluster: str = ""
    # The pass that made it. Empty for a node of the original.
    added_by: str = ""
    # For an inlined node, `name@function` as the original has it.
    origin: str = ""
    source: Source | None = None
    # Types and expected shapes.
    outputs: str = ""
    estimated_microseconds: float = 0.0
    # The nodes that took over its work.
    stand_ins: tuple[str, ...] = ()
    obstacles: tuple[Obstacle, ...] = ()
    # The positions in `Story.graphs` of the functions that it runs.
    bodies: tuple[int, ...] = ()
    # An argument through which a function gets weights.
    is_weights: bool = False


@dataclasses.dataclass
class GraphStory:
    name: str
    # How the model comes to run it.
    role: str
    nodes: dict[str, NodeStory]
    # With calls inlined, and with all rewrites made but clusters still open.
    before: dict[str, Sketch]
    after: dict[str, Sketch]
    # The pipeline went through it. Otherwise its nodes share the fate of its caller.
    is_decided: bool = False
    # Only a method reaches it, so its work is no part of the report's shares.
    is_method: bool = False
    # What the plan calls it, which differs where a pass edited a copy.
    planned_name: str = ""
    # How much its work counts in the report's shares.
    weight: float = 0.0
    # The nodes that the report counts under each reason.
    left_out: dict[int, list[str]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class ClusterStory:
    # From 1, the costliest first.
    number: int
    name: str
    # Its position in `Story.graphs`.
    graph: int
    nodes: list[str]
    device: str
    # The input shapes that it is compiled for, a line each.
    shapes: list[str]
    # Op types, costliest first.
    ops: list[str]
    estimated_plain_microseconds: float
    estimated_compiled_microseconds: float
    notes: list[str]
    obstacles: list[Obstacle]
    is_method: bool


@dataclasses.dataclass
class Domain:
    computation: str
    # Such as a sharding. Empty where the instructions have none.
    annotation: str
    instructions: list[str]


@dataclasses.dataclass
class Module:
    """The HLO that XLA gets for a cluster, or for a function with `jit_compile`."""

    name: str
    domains: list[Domain]
    # Why there is none.
    error: str = ""


@dataclasses.dataclass
class Story:
    title: str
    report: Report
    graphs: list[GraphStory]
    clusters: list[ClusterStory]
    modules: list[Module]
    # Other names for nodes of the top-level graph, such as a signature's keys.
    aliases: dict[str, str]
    is_optimized: bool
    # The result's measured time by op type. Empty where it was not timed.
    op_times: dict[str, float] = dataclasses.field(default_factory=dict)
