"""Where the optimized model spends its time: as a trace has measured it, or else as estimated."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from tf_jit_passes.report.story import Fate, NodeStory, Story
from tf_jit_passes.verification.op_times import CLUSTERS

# An op type, and whether it is compiled.
_Key = tuple[str, bool]


class Spending(NamedTuple):
    """The nodes of one op type, on one side of the compiler."""

    op: str
    is_compiled: bool
    share: float
    # With their graphs' positions, the costliest first.
    nodes: list[tuple[int, NodeStory]]


def remaining_time(story: Story) -> list[Spending]:
    """The largest first. XLA fuses ops, so those of a cluster share its time as they did before."""
    ratios = {
        cluster.name: cluster.estimated_compiled_microseconds / (cluster.estimated_plain_microseconds or 1)
        for cluster in story.clusters
    }
    times: dict[_Key, float] = defaultdict(float)
    nodes: dict[_Key, list[tuple[int, NodeStory]]] = defaultdict(list)
    for index, graph in enumerate(story.graphs):
        for name, sketch in graph.after.items():
            node = graph.nodes[name]
            time = graph.weight * node.estimated_microseconds * ratios.get(node.cluster, 1)
            # A model that stays as it came has no estimates.
            if time or (story.report.plan.untouched and node.fate == Fate.LEFT_OUT):
                times[sketch.op, bool(node.cluster)] += time
                nodes[sketch.op, bool(node.cluster)].append((index, node))
    if story.op_times:
        times = _as_measured(times, story.op_times)
    total = sum(times.values())
    return [
        Spending(*key, time / total, sorted(nodes[key], key=lambda pair: -pair[1].estimated_microseconds))
        for key, time in sorted(times.items(), key=lambda item: -item[1])
        if time
    ]


def _as_measured(estimates: Mapping[_Key, float], measured: Mapping[str, float]) -> dict[_Key, float]:
    """A trace cannot look into a cluster, so the estimates divide the clusters' time."""
    compiled = {key: time for key, time in estimates.items() if key[1]}
    scale = measured.get(CLUSTERS, 0) / (sum(compiled.values()) or 1)
    outside = {(op, False): time for op, time in measured.items() if op != CLUSTERS}
    return {key: scale * time for key, time in compiled.items()} | outside
