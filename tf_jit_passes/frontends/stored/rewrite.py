"""One run of the passes over all the tag sets of a stored model, and its report."""

import dataclasses
import itertools
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tf_jit_passes.frontends.exchange import calls_optimized, without_exchanges
from tf_jit_passes.frontends.settings import Settings
from tf_jit_passes.frontends.stored.checkpointed_weights import to_constants
from tf_jit_passes.frontends.stored.freezing import Freezing
from tf_jit_passes.frontends.stored.freezing_model import (
    for_inference,
    freezing_notes,
    is_freezable,
    stored_size,
)
from tf_jit_passes.frontends.stored.meta_graph import Optimized, optimize_tag_set
from tf_jit_passes.frontends.stored.shape_report import report_shapes
from tf_jit_passes.frontends.stored.workload import Workload
from tf_jit_passes.garbage import no_garbage_collection
from tf_jit_passes.graph import Library, limits
from tf_jit_passes.ops import attributes, is_xla_op
from tf_jit_passes.passes.core import Context, Hooks, Pass, Question
from tf_jit_passes.passes.core.fuel import Fuel
from tf_jit_passes.passes.summarize import summarize
from tf_jit_passes.passes.xla.without_xla import strip_compilation, without_clusters
from tf_jit_passes.passes.xla.written_cluster import holds_clusters
from tf_jit_passes.protos.report_pb2 import Report

# Of protobuf's limit. Sizes are estimates until the model is written.
_USABLE_SHARE = 0.95


class Attempt(NamedTuple):
    """The result of one run of the passes. `meta_graphs` and `fuels` have an item for each tag set."""

    meta_graphs: list[MetaGraphDef]
    report: Report
    questions: Sequence[Question]
    fuels: Sequence[Fuel]
    # The share of the samples that one of the expected shapes covers, whether it is compiled or not.
    covered_share: float = 1.0


@no_garbage_collection()
def rewrite(workload: Workload, settings: Settings) -> Attempt:
    """The workload's own graphs are not changed."""
    options, notes = settings.options, []
    settings = dataclasses.replace(settings, hooks=_MarkCompared(settings.hooks))
    sources = [model.meta_graph for model in workload.models]
    if settings.passes:
        sources = [_starting_point(to_constants(model), options.xla) for model in workload.models]
    if settings.passes and options.freeze:
        results = _optimize_frozen(sources, workload, settings)
        freezings = [result.freezing for result in results if result.freezing]
        notes += freezing_notes(sources, [r.meta_graph for r in results], freezings, workload.outputs)
    else:
        results = [optimize_tag_set(t, workload.examples) for t in workload.tag_sets(sources, settings)]
    optimized, runs = [result.meta_graph for result in results], [result.run for result in results]
    if settings.passes and not options.xla:
        notes += strip_compilation(optimized, options.device)
    report = summarize(runs, {device for own in optimized for device in _xla_devices(own, options.device)})
    report_shapes(report, results)
    report.notes.extend(notes)
    report.plan.withdrawals.extend(settings.withdrawals)
    questions = [question for run in runs for question in run.choices.asked.values()]
    covered = [place is not None for result in results for place in result.profiles.of_sample]
    return Attempt(optimized, report, questions, [run.fuel for run in runs], statistics.fmean(covered or [1]))


class _MarkCompared(Hooks):
    """Tells the fuel whether a comparison with the original will run the graph that a pass edits."""

    def before_pass(self, step: Pass, context: Context) -> None:
        context.run.fuel.is_compared = bool(context.usage.weight)
        super().before_pass(step, context)


def _starting_point(meta_graph: MetaGraphDef, may_compile: bool) -> MetaGraphDef:
    """A model that an earlier run gave clusters is kept, if XLA is allowed. Others get their ops back."""
    if may_compile and calls_optimized(meta_graph.graph_def) and holds_clusters(meta_graph):
        return meta_graph
    meta_graph = without_exchanges(meta_graph, keep_optimized=False)
    return meta_graph if may_compile else without_clusters(meta_graph)


def _optimize_frozen(
    meta_graphs: Sequence[MetaGraphDef], workload: Workload, settings: Settings
) -> list[Optimized]:
    """Starts again with fewer variables while the result passes protobuf's limit.

    Its size cannot be known before: folding may grow weights, and signatures may not share them.
    """
    checkpoint = workload.models[0].checkpoint
    wanted = [is_freezable(meta_graph, checkpoint) for meta_graph in meta_graphs]
    sources = [
        for_inference(m, workload.outputs) if freezes else m
        for m, freezes in zip(meta_graphs, wanted, strict=True)
    ]
    limit, rest = _USABLE_SHARE * limits.MESSAGE_BYTES, sum(map(stored_size, meta_graphs))
    room = limit - rest
    while True:
        results = []
        for tag_set, freezes in zip(workload.tag_sets(sources, settings), wanted, strict=True):
            freezing = Freezing(tag_set, checkpoint, room / sum(wanted)) if freezes and checkpoint else None
            results.append(optimize_tag_set(tag_set, workload.examples, freezing))
        size = sum(stored_size(result.meta_graph) for result in results)
        frozen = sum(weights.byte_count for r in results if r.freezing for weights in r.freezing.frozen())
        if size <= limit or not frozen:
            return results
        room = _USABLE_SHARE * frozen * (limit - rest) / (size - rest)
        del tag_set, freezing, results  # Their weights must be gone before the next round reads them again.


def _xla_devices(meta_graph: MetaGraphDef, default: str) -> Iterator[str]:
    """Where a server needs XLA, for our clusters or the user's own `jit_compile`.

    A server calls only the top-level graph, so functions that it does not reach do not count.
    """
    nodes, library = meta_graph.graph_def.node, Library.of(meta_graph)
    called = library.reachable(library.names_in(nodes)).values()
    for node in itertools.chain(nodes, *(function.node_def for function in called)):
        if attributes.CLUSTER in node.attr or is_xla_op(node.op) or must_compile(node):
            yield next((kind for kind in ("gpu", "cpu") if kind in node.device.lower()), default)


def must_compile(node: NodeDef) -> bool:
    return attributes.is_true(node.attr, attributes.MUST_COMPILE)
