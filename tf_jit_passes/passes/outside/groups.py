"""The groups of a graph, what they depend on, and where they run."""

import graphlib
from collections.abc import Mapping, Sequence

from tf_jit_passes.analysis import placement
from tf_jit_passes.analysis.devices import host_of
from tf_jit_passes.analysis.order import forward_predecessors
from tf_jit_passes.errors import InputError
from tf_jit_passes.graph import Graph, Node
from tf_jit_passes.ops.attributes import OUTSIDE_COMPILATION


def group_of(node: Node, attribute: str = OUTSIDE_COMPILATION) -> str | None:
    """The name that the attribute gives the node's group, or None if it is in none."""
    return node.text(attribute) if attribute in node.notes else None


def group_dependencies(graph: Graph, attribute: str = OUTSIDE_COMPILATION) -> dict[str, list[str]]:
    """For each group, the others from which a data or control edge leads straight into it, sorted.

    A group that depends on none has no entry. The back edge of a TF1 loop does not count.
    """
    found: dict[str, set[str]] = {}
    for node in graph:
        if (group := group_of(node, attribute)) is not None:
            for source in forward_predecessors(node):
                if (other := group_of(source, attribute)) not in (None, group):
                    found.setdefault(group, set()).add(str(other))
    return {group: sorted(others) for group, others in sorted(found.items())}


def group_order(dependencies: Mapping[str, Sequence[str]]) -> list[str]:
    """The groups, each after those that it depends on.

    Raises:
        InputError: Some depend on each other in a circle.
    """
    try:
        return list(graphlib.TopologicalSorter(dependencies).static_order())
    except graphlib.CycleError as error:
        circle = " -> ".join(map(repr, error.args[1]))
        raise InputError(
            f"outside compilation groups depend on each other in a circle: {circle}; "
            "give each scope a name of its own, or none"
        ) from None


def host_device(device: str, default_kind: str) -> str:
    """The CPU beside a device, in the same job and task. A CPU, named or implied, stays as it is."""
    return device if placement(device, default_kind).kind == "CPU" else host_of(device)
