"""Finds the arguments through which a function gets its weights. The page hides them like constants."""

from collections.abc import Collection, Mapping, Sequence

from tf_jit_passes.ops import kinds
from tf_jit_passes.report.story import GraphStory


def mark_weights(graphs: Sequence[GraphStory], known: Mapping[str, Collection[str]]) -> None:
    """`known` has the arguments of each function of which the passes knew something beforehand."""
    called = {body for graph in graphs for node in graph.nodes.values() for body in node.bodies}
    for index, graph in enumerate(graphs):
        # Of a method, which nothing calls, only what it captures is known.
        if graph.is_method and index not in called:
            for name in graph.nodes.keys() & known.get(graph.name, ()):
                graph.nodes[name].is_weights = True
        for name, sketch in graph.after.items():
            for body in (graphs[index] for index in graph.nodes[name].bodies):
                args = [node for node in body.nodes.values() if node.op == "_Arg"]
                # A branch's first input is its condition, so the ends are aligned.
                for arg, source in zip(reversed(args), reversed(sketch.inputs), strict=False):
                    arg.is_weights |= source in graph.after and _gives_weights(graph, source, sketch.op)


def _gives_weights(graph: GraphStory, name: str, reader: str) -> bool:
    node = graph.nodes[name]
    if graph.after[name].op == "Const":  # A loop's counter and state start as small constants.
        return reader not in kinds.LOOPS or node.reason == "CONSTANT"
    return node.is_weights or node.outputs.startswith("resource")
