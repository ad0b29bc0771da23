"""A whole story on one screen."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tf_jit_passes.protos.plan_pb2 import Reason
from tf_jit_passes.protos.report_pb2 import ReasonSummary, Report
from tf_jit_passes.report.precision import layer_table, precision_lines
from tf_jit_passes.report.reasons import REASONS
from tf_jit_passes.report.remaining import remaining_time
from tf_jit_passes.report.story import ClusterStory, NodeStory, Story
from tf_jit_passes.report.summary import caveats, headline, reason_line, rewrite_lines, tuning_lines
from tf_jit_passes.report.verification import rejection_lines
from tf_jit_passes.report.wording import MOST_SHOWN, count, first_few, gain, printable, short_shapes

_MOST_CLUSTERS = 6
_COLUMNS = ("#", "Ops", "Device", "Estimated gain", "Mainly", "Shapes")


def overview(story: Story, width: int) -> str:
    report = story.report
    table = [_cut(line, width) for line in _cluster_table(story.clusters)]
    reasons = [line for group in report.reasons[:MOST_SHOWN] for line in _reason_lines(story, group)]
    if rest := report.reasons[MOST_SHOWN:]:
        reasons.append(f"  {sum(group.share for group in rest):4.0%}  {count(len(rest), 'other reason')}")
    blocks = [
        [
            f"{story.title}: {why_nothing_is_compiled(report) or headline(report)}",
            *tuning_lines(report),
            *rewrite_lines(report),
            *_remaining_lines(story),
        ],
        table,
        [*precision_lines(report), *layer_table(report)],
        ["Stayed out, costliest first:", *reasons] * bool(reasons),
        [*_domain_lines(story), *caveats(report), *rejection_lines(report.verification), *report.notes],
    ]
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks if block)


def members(story: Story, reason: Reason) -> list[tuple[int, NodeStory]]:
    """The nodes that the report counts under a reason, with their graphs' positions, the costliest first."""
    found = [
        (index, graph.nodes[name])
        for index, graph in enumerate(story.graphs)
        for name in graph.left_out.get(reason, ())
    ]
    return sorted(found, key=lambda pair: -pair[1].estimated_microseconds)


def why_nothing_is_compiled(report: Report) -> str:
    """Empty unless the cause is that nothing would gain, which no reason's advice would make plain."""
    if report.cluster_count or not all(guess.is_compiled for guess in report.guesses):
        return ""
    if report.plan.untouched and not report.plan.withdrawals:
        return "Nothing is compiled, because no plan was faster than the model as it came."
    if any(group.reason in (Reason.NO_GAIN, Reason.FASTER_IN_TENSORFLOW) for group in report.reasons):
        return "Nothing is compiled, because nothing that XLA can take would gain."
    return ""


def main_advice(nodes: Sequence[tuple[int, NodeStory]], reason: Reason) -> str:
    """That which concerns the most work. Something to do counts for more than nothing to do."""
    weights: dict[str, float] = defaultdict(float)
    for _, node in nodes:
        weights[node.advice] += node.estimated_microseconds / (4 if node.advice.startswith("Nothing") else 1)
    return max(weights, key=weights.__getitem__, default=REASONS[reason].advice)


def _remaining_lines(story: Story) -> list[str]:
    parts = [
        f"{'compiled ' * part.is_compiled}{part.op} {part.share:.0%}"
        for part in remaining_time(story)[: MOST_SHOWN - 1]
    ]
    return [f"Remaining time, {'measured' if story.op_times else 'estimated'}: {', '.join(parts)}"] * bool(
        parts
    )


def _reason_lines(story: Story, group: ReasonSummary) -> Iterator[str]:
    yield reason_line(group)
    yield f"        {main_advice(members(story, group.reason), group.reason)}"


def _cluster_table(clusters: Sequence[ClusterStory]) -> Iterator[str]:
    rows = [_COLUMNS, *map(_row, clusters[:_MOST_CLUSTERS])] if clusters else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        padded = enumerate(zip(row, widths, strict=True))
        cells = [cell.rjust(width) if column < 2 else cell.ljust(width) for column, (cell, width) in padded]
        yield f"  {'  '.join(cells)}".rstrip()
    if rest := clusters[_MOST_CLUSTERS:]:
        yield f"  and {len(rest):,} more, with {count(sum(len(cluster.nodes) for cluster in rest), 'op')}"


def _row(cluster: ClusterStory) -> tuple[str, ...]:
    more = f"({len(cluster.shapes)} sets) " * (len(cluster.shapes) > 1)
    return (
        str(cluster.number),
        f"{len(cluster.nodes):,}",
        cluster.device.rpartition("device:")[2],
        gain(cluster.estimated_plain_microseconds, cluster.estimated_compiled_microseconds),
        "in a method" if cluster.is_method else _cut(printable(", ".join(cluster.ops[:2])), 24),
        more + short_shapes(cluster.shapes[0]),
    )


def _domain_lines(story: Story) -> Iterator[str]:
    for module in story.modules[:MOST_SHOWN]:
        annotations = list(dict.fromkeys(filter(None, (domain.annotation for domain in module.domains))))
        size = count(sum(len(domain.instructions) for domain in module.domains), "instruction")
        shardings = first_few(annotations, " ") or "no sharding"
        found = f"{size} in {count(len(module.domains), 'domain')}, {shardings}"
        yield f"HLO of {module.name}: {module.error or found}"


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."
