"""One node's or one cluster's story, for the terminal."""

from collections.abc import Iterator, Sequence

from tf_jit_passes.report.lookup import Match, find_cluster, find_nodes
from tf_jit_passes.report.precision import layer_lines
from tf_jit_passes.report.story import ClusterStory, GraphStory, NodeStory, Obstacle, Story
from tf_jit_passes.report.wording import MOST_SHOWN, count, duration, first_few, gain, printable, short_shapes

_LONGEST_PATH = 12


def why(story: Story, query: str) -> str:
    cluster = find_cluster(story, query)
    lines = _cluster_lines(story, cluster) if cluster else _node_lines(story, find_nodes(story, query))
    return "\n".join(map(printable, lines))


def _node_lines(story: Story, matches: Sequence[Match]) -> Iterator[str]:
    (graph, node), *others = matches
    yield f"{node.name} ({node.op}{', ' * bool(node.outputs)}{node.outputs})"
    yield f"  {node.headline}"
    yield from _labelled("Because", node.detail)
    yield from _labelled("To do", node.advice)
    yield from _labelled("Weights", *layer_lines(story.report, node.name))
    if node.estimated_microseconds:
        yield from _labelled("Cost", f"about {duration(node.estimated_microseconds)} in TensorFlow")
    for cluster in (cluster for cluster in story.clusters if cluster.name == node.cluster):
        size = count(len(cluster.nodes), "op")
        yield from _labelled("Cluster", f"{cluster.name}, {size}, {_gain(cluster)}")
    yield from _labelled("Now", *(_brief(graph, name) for name in node.stand_ins[: 2 * MOST_SHOWN]))
    yield from _labelled("Added by", node.added_by and f"the pass {node.added_by}")
    yield from _labelled("Was", node.origin)
    yield from _labelled("In", f"{graph.name}, {graph.role}" * (graph is not story.graphs[0]))
    if source := node.source:
        where = f"{source.file}:{source.line}" + f", in {source.function}" * bool(source.function)
        yield from _labelled("Python", where, source.code)
    yield from _obstacle_lines(graph, node.obstacles, node.name)
    if others:
        yield f"The name also fits {count(len(others), 'other node')}:"
        yield from (f"  {_address(other)}: {other.headline}" for _, other in others[:MOST_SHOWN])
        yield from ["  ..."] * (len(others) > MOST_SHOWN)


def _cluster_lines(story: Story, cluster: ClusterStory) -> Iterator[str]:
    graph = story.graphs[cluster.graph]
    yield f"Cluster {cluster.number} ({cluster.name}), {count(len(cluster.nodes), 'op')} on {cluster.device}"
    yield from _labelled("Gain", _gain(cluster))
    yield from _labelled("Ops", first_few(cluster.ops, ", "))
    yield from _labelled("Shapes", *map(short_shapes, cluster.shapes))
    yield from _labelled("Notes", *cluster.notes)
    yield from _labelled("In", f"{graph.name}, {graph.role}" * (cluster.graph > 0))
    yield from _obstacle_lines(graph, cluster.obstacles, "")


def _obstacle_lines(graph: GraphStory, obstacles: Sequence[Obstacle], own: str) -> Iterator[str]:
    for obstacle in obstacles[:MOST_SHOWN]:
        ends = [name for name in (obstacle.producer, obstacle.consumer) if name != own]
        subject = f"It cannot join {ends[0]}" if len(ends) == 1 else f"{ends[0]} cannot join {ends[1]}"
        yield f"  {subject}: {obstacle.detail}"
        steps = list(_steps(graph, obstacle.path))
        if len(steps) > _LONGEST_PATH:
            half = _LONGEST_PATH // 2
            steps[half:-half] = [f"   ... {len(steps) - 2 * half:,} more"]
        yield from (f"    {step}" for step in steps)
        yield from [f"    {obstacle.advice}"] * bool(obstacle.advice)
    if len(obstacles) > MOST_SHOWN:
        yield "  --json and --html list more obstacles"


def _steps(graph: GraphStory, path: Sequence[tuple[str, str]]) -> Iterator[str]:
    last = None
    for producer, consumer in path:
        if producer != last:
            # The path goes on from another node of the same group or loop.
            yield f"{'  ' if last is None else ' &'} {_brief(graph, producer)}"
        yield f"-> {_brief(graph, consumer)}"
        last = consumer


def _brief(graph: GraphStory, name: str) -> str:
    node = graph.nodes.get(name)
    return f"{name} ({node.op}; {node.headline[:1].lower()}{node.headline[1:]})" if node else name


def _address(node: NodeStory) -> str:
    """A spelling that `find_nodes` takes."""
    return f"{node.name}@{node.graph}" if node.graph else node.name


def _gain(cluster: ClusterStory) -> str:
    return f"estimated {gain(cluster.estimated_plain_microseconds, cluster.estimated_compiled_microseconds)}"


def _labelled(label: str, *texts: str) -> Iterator[str]:
    for index, text in enumerate(filter(None, texts)):
        yield f"  {'' if index else label + ':':<10}{text}"
