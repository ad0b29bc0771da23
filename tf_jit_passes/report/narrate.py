"""Puts together the story of a whole model from what the observer saw."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tf_jit_passes.ops import kinds
from tf_jit_passes.protos.plan_pb2 import Cluster, LeftOut, Reason
from tf_jit_passes.protos.report_pb2 import Report
from tf_jit_passes.report.advice import fit_advice
from tf_jit_passes.report.fates import Fates, left_out
from tf_jit_passes.report.observer import Visit
from tf_jit_passes.report.obstacles import add_obstacles
from tf_jit_passes.report.original import Original
from tf_jit_passes.report.story import ClusterStory, Fate, GraphStory, NodeStory, Obstacle
from tf_jit_passes.report.weights import mark_weights
from tf_jit_passes.report.wording import count

_WEIGHTS = {"Const", "ReadVariableOp", "VarHandleOp", "VariableV2", "Variable"}
_METHOD = "a method of the Python object"
_SPARE = "It may be a layer's own trace, or a gradient."
_LEFTOVER = "Optimizing may have inlined a copy of it, and then folded or fused this op."


def narrate(
    report: Report, originals: Sequence[Original], visits: Sequence[Visit]
) -> tuple[list[GraphStory], list[ClusterStory]]:
    """`originals` are the tag sets, in the order of their runs."""
    runs = list({id(visit.context.run): visit.context.run for visit in visits}.values())
    parts = list(_plan_parts(visits))
    # A method repeats the work of a signature, so its clusters come last.
    ranked = sorted(
        ((visit, cluster) for visit, clusters, _ in parts for cluster in clusters),
        key=lambda pair: (not pair[0].context.usage.weight, -pair[1].estimated_plain_microseconds),
    )
    names = dict.fromkeys(cluster.name for _, cluster in ranked)
    numbers = {name: number for number, name in enumerate(names, 1)}
    graphs: list[GraphStory] = []
    stories: dict[str, ClusterStory] = {}
    for index, original in enumerate(originals):
        first = len(graphs)
        for visit, clusters, entries in parts:
            if index >= len(runs) or visit.context.run is not runs[index]:
                continue
            nodes = Fates(visit, original, clusters, entries, numbers).stories()
            obstacles = add_obstacles(visit, nodes)
            role = _main_role(original) if len(graphs) == first else ""
            planned, is_method = visit.context.graph.name, not visit.context.usage.weight
            graph = GraphStory(visit.name, role, nodes, visit.inlined, visit.final, True, is_method, planned)
            _add_accounts(graph, visit, entries)
            graphs.append(graph)
            for cluster in (cluster for cluster in clusters if cluster.name not in stories):
                own = obstacles.get(cluster.name, ())
                stories[cluster.name] = _cluster(cluster, numbers[cluster.name], graphs, own, report)
        if len(graphs) == first:
            graphs.append(_untouched(original, report))
        _add_functions(graphs, first, original)
    mark_weights(graphs, {visit.name: visit.context.usage.known for visit in visits})
    fit_advice(graphs, report)
    return graphs, sorted(stories.values(), key=lambda cluster: cluster.number)


def _add_accounts(graph: GraphStory, visit: Visit, entries: Sequence[LeftOut]) -> None:
    graph.weight = visit.context.usage.weight
    for entry in entries if graph.weight else ():
        if entry.node in graph.nodes:
            graph.left_out.setdefault(entry.reason, []).append(entry.node)


def _plan_parts(visits: Sequence[Visit]) -> Iterator[tuple[Visit, Sequence[Cluster], Sequence[LeftOut]]]:
    """A graph's entries are written before the next graph is begun."""
    for visit, after in zip(visits, [*visits[1:], None], strict=False):
        run, plan = visit.context.run, visit.context.run.record.plan
        ends = (after.first_cluster, after.first_left_out) if after and after.context.run is run else None
        clusters, entries = ends or (None, None)
        own_clusters = plan.clusters[visit.first_cluster : clusters]
        yield visit, own_clusters, plan.left_out[visit.first_left_out : entries]


def _main_role(original: Original) -> str:
    tags = f" for {original.tags}" if original.tags else ""
    return "the traced function" if original.root else f"the main graph{tags}"


def _cluster(
    cluster: Cluster, number: int, graphs: Sequence[GraphStory], obstacles: Sequence[Obstacle], report: Report
) -> ClusterStory:
    """It is in the last of the graphs."""
    graph = graphs[-1]
    members = [graph.nodes[name] for name in cluster.nodes if name in graph.after]
    times: dict[str, float] = defaultdict(float)
    for node in members:
        op = graph.after[node.name].op
        times[op] += node.estimated_microseconds if op not in kinds.TRIVIAL and op != "NoOp" else -1
    notes = {
        f"Checks the inputs of {count(len(cluster.checked_nodes), 'op')} as it runs.": cluster.checked_nodes,
        f"Gives {count(len(cluster.relaxed_nodes), 'op')} XLA's meaning.": cluster.relaxed_nodes,
        "Holds a loop, so it cannot be differentiated.": cluster.has_loop,
        "Pads smaller inputs up to one of these shapes.": cluster.pads_batch,
        "Other shapes run the original ops.": cluster.shapes,
    }
    unguarded = "any" if report.options.any_shape else _fixed_shapes(graph, members)
    return ClusterStory(
        number,
        cluster.name,
        len(graphs) - 1,
        [node.name for node in members],
        cluster.device,
        list(cluster.shapes) or [unguarded],
        sorted(times, key=times.__getitem__, reverse=True),
        cluster.estimated_plain_microseconds,
        cluster.estimated_compiled_microseconds,
        [note for note, applies in notes.items() if applies],
        list(obstacles),
        graph.is_method,
    )


def _fixed_shapes(graph: GraphStory, members: Sequence[NodeStory]) -> str:
    inside = {node.name for node in members}
    inputs = dict.fromkeys(name for node in members for name in graph.after[node.name].inputs)
    fed = (graph.nodes[name] for name in inputs if name not in inside)
    shapes = [n.outputs for n in fed if n.op not in _WEIGHTS and n.reason != "CONSTANT"]
    return ", ".join(dict.fromkeys(s for s in shapes if s and not s.startswith("resource"))) or "fixed"


def _untouched(original: Original, report: Report) -> GraphStory:
    graph = _unvisited(original, original.root, _main_role(original))
    for node in graph.nodes.values():
        if report.plan.untouched:
            left_out(node, Reason.NO_GAIN, "Tuning found nothing faster than the graph as it came.")
            node.advice = "A larger --budget tries more plans."
        else:
            left_out(node, Reason.USER_CHOICE, "The function is compiled whole, or must stay as it is.")
    return graph


def _unvisited(original: Original, function: str, role: str) -> GraphStory:
    sketches = original.sketch(function)
    nodes = {
        name: NodeStory(name, sketch.op, function, source=original.source(name, function))
        for name, sketch in sketches.items()
    }
    return GraphStory(function, role, nodes, sketches, sketches)


def _add_functions(graphs: list[GraphStory], first: int, original: Original) -> None:
    """The nodes of a function that no pass has entered share the fate of its caller."""
    visited = {graph.name: index for index, graph in reversed(list(enumerate(graphs))) if index >= first}
    shared: dict[tuple[str, str], int] = {}
    position = first
    while position < len(graphs):
        graph = graphs[position]
        position += 1
        for name, sketch in {**graph.before, **graph.after}.items():
            caller = graph.nodes[name]
            for callee in filter(original.functions.__contains__, sketch.callees):
                key = (callee, caller.cluster)
                index = shared.get(key) if caller.cluster else visited.get(callee, shared.get(key))
                if index is None:
                    index = shared[key] = len(graphs)
                    graphs.append(_run_by(caller, original, callee))
                    graphs[index].is_method = graph.is_method
                graphs[index].role = graphs[index].role or f"run by the node {caller.name}"
                caller.bodies += (index,)
    told = {graph.name for graph in graphs[first:]}
    told.update(node.origin.rpartition("@")[2] for graph in graphs[first:] for node in graph.nodes.values())
    graphs += [_unused(original, name) for name in original.functions if name not in told]
    for graph in graphs[first:]:
        graph.role = graph.role or _METHOD


def _run_by(caller: NodeStory, original: Original, function: str) -> GraphStory:
    graph = _unvisited(original, function, "")
    for node in graph.nodes.values():
        node.fate, node.headline, node.advice = caller.fate, caller.headline, caller.advice
        node.reason, node.cluster = caller.reason, caller.cluster
        node.detail = f"It goes with the {caller.op} {caller.name}, which runs its function."
    return graph


def _unused(original: Original, function: str) -> GraphStory:
    graph = _unvisited(original, function, "never called")
    cause = _LEFTOVER if original.was_optimized else _SPARE
    for node in graph.nodes.values():
        node.fate, node.headline = Fate.UNUSED, "Not called"
        node.detail = f"No signature or method calls its function. {cause}"
        node.advice = "To see how it was rewritten, explain the original." * original.was_optimized
    return graph
