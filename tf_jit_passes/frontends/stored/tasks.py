"""What to call on a model, and with which shapes, so that all that was compiled runs."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tf_jit_passes.analysis import Effects, Interface, spread_bits
from tf_jit_passes.frontends.stored.cases import Cases
from tf_jit_passes.graph import Node, split_tensor_name
from tf_jit_passes.models.examples import Examples, Input
from tf_jit_passes.models.model import Model, Signature
from tf_jit_passes.models.profiles import choose_profiles
from tf_jit_passes.ops import kinds
from tf_jit_passes.verification.comparison import Case, Task
from tf_jit_passes.verification.safety import refusal

# Each group of outputs costs a session. Those past this count are not run.
_MOST_GROUPS = 32


class Survey(NamedTuple):
    """How a tag set is called, as the optimizer sees it."""

    interface: Interface
    inputs: Sequence[Input]
    # Those whose shapes the optimizer chooses.
    shaped: Sequence[Input]


def find_tasks(
    model: Model,
    survey: Survey,
    examples: Examples,
    outputs: Sequence[str],
    inputs: Sequence[str],
    pick: Callable[[Cases], list[Case]],
) -> list[Task]:
    """The model's signatures, and the other outputs that the optimizer keeps for callers."""
    by_tensor, given = {_canonical(item.node): item for item in survey.inputs}, examples.keys()
    fed = [*inputs, *(name for name, item in by_tensor.items() if given.intersection(item.keys))]
    loose = list(_loose_signatures(model, survey.interface, outputs, fed))
    batched = _with_allowed_batches(examples, model)
    run = model.signatures() + loose[:_MOST_GROUPS]
    profiles, tasks = choose_profiles(batched, survey.shaped), []
    for signature in run:
        names = {key: _canonical(name) for key, name in signature.inputs.items()}
        items = {key: by_tensor.get(name) or Input(name, (key,), 0, None) for key, name in names.items()}
        tasks.append(Task(signature, pick(Cases(items, batched, profiles))))
    return tasks + [Task(signature, []) for signature in loose[_MOST_GROUPS:]]


def _with_allowed_batches(examples: Examples, model: Model) -> Examples:
    """The body of a BatchFunction is compiled for each size that it allows."""
    batchers = (node.attr for node in model.node_defs(model.graph) if node.op == kinds.BATCH_FUNCTION)
    sizes = {
        n for attrs in batchers if "allowed_batch_sizes" in attrs for n in attrs["allowed_batch_sizes"].list.i
    }
    return dataclasses.replace(examples, batch_sizes=sorted(sizes.union(examples.batch_sizes)))


def _canonical(name: str) -> str:
    return "{}:{}".format(*split_tensor_name(name))


def _loose_signatures(
    model: Model, interface: Interface, outputs: Sequence[str], fed: Sequence[str]
) -> Iterator[Signature]:
    """Calls for the outputs that no signature has."""
    graph = model.graph
    served = {split_tensor_name(name)[0] for s in model.signatures() for name in s.outputs.values()}
    repeated = (name for entry in interface.entry_points if not entry.runs_once for name in entry.fetches)
    nodes = [graph.nodes[name] for name in dict.fromkeys(repeated) if name not in served]
    if not nodes:
        return
    supplied = [_canonical(name) for name in fed if split_tensor_name(name)[0] in graph.nodes]
    for group in _group_by_effects(model, [node for node in nodes if node.op not in kinds.FEEDS], supplied):
        fetches = [name for node in group for name in _fetches(node, outputs)]
        needed = model.nodes_run(fetches, supplied)
        feeds = [node[0].name for node in graph if node in needed and node.op in kinds.PLACEHOLDERS]
        read = {tensor.name for node in needed for tensor in node.inputs}.union(fetches)
        feeds += [name for name in supplied if name in read]
        more = f" and {len(group) - 1} more" * (len(group) > 1)
        yield Signature(
            group[0].name + more,
            {name.removesuffix(":0"): name for name in feeds},
            {name.removesuffix(":0"): name for name in fetches},
        )


def _group_by_effects(model: Model, outputs: Sequence[Node], fed: Sequence[str]) -> list[list[Node]]:
    """Outputs share a call only if they depend on the same updates and refused ops.

    Otherwise an update would race with the outputs that do not wait for it, and a refused op would stop them.
    """
    graph, run = model.graph, model.nodes_run((node.name for node in outputs), fed)
    effects = Effects(graph.library)
    specs = {node.spec for node in run}
    special = {spec for spec in specs if effects(spec) or refusal(spec.node_def, graph.library)}
    seeds = {node: 1 << bit for bit, node in enumerate(n for n in graph if n in run and n.spec in special)}
    upstream = spread_bits(graph, seeds, graph.consumers().__getitem__)
    groups: dict[int, list[Node]] = {}
    for node in outputs:
        groups.setdefault(upstream[node], []).append(node)
    ordered = list(groups.values())
    rest = [node for group in ordered[_MOST_GROUPS:] for node in group]
    return ordered[:_MOST_GROUPS] + [rest] * bool(rest)


def _fetches(node: Node, outputs: Sequence[str]) -> list[str]:
    if not node.outputs:
        return [f"^{node.name}"]
    asked = [_canonical(name) for name in outputs if ":" in name and split_tensor_name(name)[0] == node.name]
    return asked or [tensor.name for tensor in node.outputs]
