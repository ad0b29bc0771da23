"""The HTML report: one file that holds its styles, its scripts and the story."""

import base64
import dataclasses
import hashlib
import html
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import resources
from string import Template
from typing import Any

from tf_jit_passes.protos.report_pb2 import Candidate, ReasonSummary
from tf_jit_passes.report.overview import main_advice, members, why_nothing_is_compiled
from tf_jit_passes.report.reasons import REASONS
from tf_jit_passes.report.remaining import remaining_time
from tf_jit_passes.report.rewrites import purpose
from tf_jit_passes.report.story import GraphStory, NodeStory, Sketch, Story
from tf_jit_passes.report.summary import caveats, mean_time, tuning_lines
from tf_jit_passes.report.verification import rejection_lines
from tf_jit_passes.report.wording import duration, gain
from tf_jit_passes.tuning.result import NOT_TUNED

# In the order in which they need each other.
_SCRIPTS = "dagre/dagre.min model lists layout canvas place details overview search app controls"


def page(story: Story) -> str:
    """Names reach the page as JSON only, and the policy admits no script but ours and no request."""
    style = _asset("style.css")
    lines = (line for name in _SCRIPTS.split() for line in _asset(f"{name}.js").split("\n"))
    script = "\n".join(line for line in lines if not line.startswith("//# sourceMappingURL"))
    script = f"/* dagre\n{_asset('dagre/LICENSE')}*/\n{script}"
    policy = f"default-src 'none'; img-src data:; style-src {_digest(style)}; script-src {_digest(script)}"
    # Without a "<", nothing in it can end its element or open a comment.
    data = json.dumps(_data(story), separators=(",", ":"), default=dataclasses.asdict).replace("<", r"\u003c")
    title = html.escape(story.title.encode(errors="replace").decode())
    return Template(_asset("page.html")).substitute(
        title=title, policy=policy, style=style, script=script, data=data
    )


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(f"page/{name}").read_text(encoding="utf-8")


def _digest(content: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"


def _data(story: Story) -> dict[str, Any]:
    report = story.report
    texts: dict[str, int] = {"": 0}
    numbers = {cluster.name: cluster.number for cluster in story.clusters}
    graphs = [_graph(graph, texts, numbers) for graph in story.graphs]
    positions = [{name: index for index, name in enumerate(graph.nodes)} for graph in story.graphs]

    def addresses(nodes: Sequence[tuple[int, NodeStory]]) -> list[tuple[int, int]]:
        return [(graph, positions[graph][node.name]) for graph, node in nodes]

    return {
        "title": story.title,
        "compiledShare": report.compiled_share,
        "texts": list(texts),
        "graphs": graphs,
        "start": max(range(len(graphs)), key=lambda index: _work(story.graphs[index])),
        "aliases": story.aliases,
        "clusters": [
            {
                **dataclasses.asdict(dataclasses.replace(cluster, nodes=[])),
                "size": len(cluster.nodes),
                "gain": gain(cluster.estimated_plain_microseconds, cluster.estimated_compiled_microseconds),
            }
            for cluster in story.clusters
        ],
        "reasons": [_reason(story, group, addresses) for group in report.reasons],
        "remaining": [{**part._asdict(), "nodes": addresses(part.nodes)} for part in remaining_time(story)],
        "isTraced": bool(story.op_times),
        "nothingGains": why_nothing_is_compiled(report),
        "untimed": _why_untimed(story),
        "rewrites": list(_rewrites(story)),
        "tuning": _tuning(story),
        "modules": story.modules,
        "notes": [
            *rejection_lines(report.verification),
            *map(str.strip, caveats(report)),
            *(note for note in report.notes if not note.startswith(NOT_TUNED)),
        ],
    }


def _graph(graph: GraphStory, texts: dict[str, int], numbers: Mapping[str, int]) -> dict[str, Any]:
    """Edges are positions, and sentences are numbers in `texts`, since thousands of nodes share them."""
    position = {name: index for index, name in enumerate(graph.nodes)}

    def text(value: str) -> int:
        return texts.setdefault(value, len(texts))

    def edges(sketch: Sketch | None) -> list[Any] | None:
        if sketch is None:
            return None
        sources = (sketch.inputs, sketch.controls)
        return [text(sketch.op), *([position[n] for n in dict.fromkeys(s) if n in position] for s in sources)]

    def record(node: NodeStory) -> dict[str, Any]:
        source, time = node.source, node.estimated_microseconds
        before, after = edges(graph.before.get(node.name)), edges(graph.after.get(node.name))
        sentences = {
            "op": node.op,
            "fate": node.fate.value,
            "headline": node.headline,
            "detail": node.detail,
            "advice": node.advice,
            "reason": node.reason,
            "addedBy": node.added_by,
            "origin": node.origin,
            "outputs": node.outputs,
            "cost": duration(time) if time else "",
            "place": f"{source.file}:{source.line}" if source else "",
            "code": source.code if source else "",
        }
        values = {
            "name": node.name,
            **{key: text(value) for key, value in sentences.items()},
            "cluster": numbers.get(node.cluster),
            "standIns": node.stand_ins,
            "obstacles": node.obstacles,
            "bodies": node.bodies,
            "isWeights": node.is_weights,
            "before": before,
            "after": 1 if after and after == before else after,
        }
        return {key: value for key, value in values.items() if value or key == "name"}

    nodes = [record(node) for node in graph.nodes.values()]
    return {"name": graph.name, "role": graph.role, "nodes": nodes}


def _work(graph: GraphStory) -> float:
    """A main graph may do no more than call a function, and the page should open on the real work."""
    return 0 if graph.is_method else sum(node.estimated_microseconds for node in graph.nodes.values())


def _reason(story: Story, group: ReasonSummary, addresses: Callable[..., object]) -> dict[str, Any]:
    nodes = members(story, group.reason)
    return {
        "title": REASONS[group.reason].title,
        "share": group.share,
        "ops": list(group.ops),
        "advice": main_advice(nodes, group.reason),
        "nodes": addresses(nodes),
    }


def _rewrites(story: Story) -> Iterator[dict[str, Any]]:
    positions = {graph.planned_name: index for index, graph in reversed(list(enumerate(story.graphs)))}
    by_kind: dict[str, list[tuple[int, str, str]]] = {}
    for rewrite in story.report.plan.rewrites:
        entry = (positions.get(rewrite.graph, 0), rewrite.nodes[0], rewrite.detail)
        by_kind.setdefault(rewrite.kind, []).append(entry)
    for kind, entries in sorted(by_kind.items(), key=lambda item: -len(item[1])):
        yield {"kind": kind, "purpose": purpose(kind), "nodes": entries}


def _why_untimed(story: Story) -> str:
    if story.is_optimized:
        return "Explain the original to measure the gain."
    return next((note for note in story.report.notes if note.startswith(NOT_TUNED)), "")


def _tuning(story: Story) -> dict[str, Any] | None:
    tuning = story.report.tuning
    if not story.report.HasField("tuning"):
        return None
    before = [timing.untouched_microseconds for timing in tuning.timings]
    after = [timing.tuned_microseconds for timing in tuning.timings if tuning.HasField("speedup")]
    return {
        "times": [mean_time(tuning, times) for times in (before, after) if times],
        "headline": tuning_lines(story.report)[0],
        "speedup": tuning.speedup,
        "timings": [(t.call, gain(t.untouched_microseconds, t.tuned_microseconds)) for t in tuning.timings],
        "candidates": [
            (c.name, Candidate.Outcome.Name(c.outcome).lower().replace("_", " "), c.speedup, c.detail)
            for c in tuning.candidates
        ],
    }
