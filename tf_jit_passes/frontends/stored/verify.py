"""Checks that two models give the same results."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tf_jit_passes.errors import InputError
from tf_jit_passes.frontends.stored.workload import Workload
from tf_jit_passes.graph import split_tensor_name
from tf_jit_passes.models.examples import Sample
from tf_jit_passes.models.files import PathLike, blaming, models_of
from tf_jit_passes.models.interface import TRAINING_COLLECTIONS
from tf_jit_passes.models.model import Model
from tf_jit_passes.models.packed import open_source
from tf_jit_passes.protos.report_pb2 import Verdict, Verification
from tf_jit_passes.verification.accuracy import check_max_error
from tf_jit_passes.verification.comparison import Conditions, Task, compare
from tf_jit_passes.verification.progress import progress_bar
from tf_jit_passes.verification.session import DEFAULT_TIMEOUT


def verify(
    original: PathLike | GraphDef,
    other: PathLike | GraphDef,
    *,
    outputs: Sequence[str] | None = None,
    inputs: Sequence[str] | None = None,
    samples: Sample | Sequence[Sample] | None = None,
    shapes: Mapping[str, Any] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    max_error: float | None = None,
) -> Verification:
    """Run every signature of two models, or the outputs of two graphs, and compare results and errors.

    Give the `samples` and `shapes` that `other` was optimized for: other shapes run no compiled code.
    `timeout` is the seconds that one call of `original` may take. `max_error` is the relative error that each
    output may have, as after `precision=`. Without it only rounding is allowed.
    See `optimize_graph_def` for the rest.

    Returns:
        A message whose `verdict` is `Verdict.SAME`, `Verdict.DIFFERENT` or `Verdict.NOT_VERIFIED`.

    Raises:
        InputError: A model or an argument cannot be used.
    """
    if not 0 < timeout < 1e6:
        raise InputError(f"the timeout must be a positive number of seconds, not {timeout}")
    if max_error is not None:
        check_max_error(max_error)
    conditions = Conditions(timeout, max_error=max_error)
    with open_source(original) as first, open_source(other) as second:
        workload = Workload.of(first, outputs, inputs, samples, shapes)
        originals, others = workload.models, models_of(second)
        with blaming(original):
            tasks = workload.tasks()
        # An optimized MetaGraph is written without a checkpoint, and uses the original's.
        others = [dataclasses.replace(m, checkpoint=m.checkpoint or originals[0].checkpoint) for m in others]
        with blaming(other):
            return compare_models(originals, _matched(originals, others), tasks, conditions)


def _tags(model: Model) -> str:
    return ",".join(sorted(model.tags))


def _matched(originals: Sequence[Model], others: Sequence[Model]) -> list[Model]:
    """A tag set that is missing is an empty graph, which has none of the signatures."""
    if len(originals) == len(others) == 1:
        return list(others)
    by_tags = {_tags(model): model for model in others}
    return [by_tags.get(_tags(model), Model(MetaGraphDef())) for model in originals]


def compare_models(
    originals: Sequence[Model],
    others: Sequence[Model],
    tasks: Sequence[Sequence[Task]],
    conditions: Conditions,
) -> Verification:
    """The three sequences have an item for each tag set."""
    result = Verification(format_version=Verification().format_version, max_error=conditions.max_error)
    with progress_bar("Verifying", sum(map(len, tasks))) as advance:
        for original, other, own_tasks in zip(originals, others, tasks, strict=True):
            dropped = _dropped_training_ops(original, other)
            skipped = {t.signature.name for t in own_tasks if not dropped.isdisjoint(_output_nodes(t))}
            run = [task._replace(cases=[]) if task.signature.name in skipped else task for task in own_tasks]
            part = compare(original, other, run, conditions, advance)
            for check in (check for check in part.checks if check.name in skipped):
                check.detail = "it trains, and the other model is frozen"
            for check in part.checks if len(originals) > 1 else ():
                check.name = f"{check.name} ({_tags(original)})"
            result.checks.extend(part.checks)
            result.cluster_count += part.cluster_count
            result.clusters_run += part.clusters_run
    if not result.checks:
        result.checks.add(name="the model", detail="it has no signature and no output to compare")
    verdicts = {check.verdict for check in result.checks}
    result.verdict = next(v for v in (Verdict.DIFFERENT, Verdict.SAME, Verdict.NOT_VERIFIED) if v in verdicts)
    return result


def _dropped_training_ops(original: Model, other: Model) -> set[str]:
    ours, theirs = original.meta_graph.collection_def, other.meta_graph.collection_def
    keys = [key for key in TRAINING_COLLECTIONS if key in ours and key not in theirs]
    names = {split_tensor_name(name)[0] for key in keys for name in ours[key].node_list.value}
    return names and names - other.graph.nodes.keys()


def _output_nodes(task: Task) -> set[str]:
    return {split_tensor_name(name)[0] for name in task.signature.outputs.values()}
