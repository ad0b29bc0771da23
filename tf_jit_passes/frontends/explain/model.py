"""The call that explains what optimizing does to a model, and changes nothing."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorflow.core.framework.graph_debug_info_pb2 import GraphDebugInfo
from tensorflow.core.framework.graph_pb2 import GraphDef

from tf_jit_passes.errors import InputError, MismatchError
from tf_jit_passes.frontends.explain.function import watch_function
from tf_jit_passes.frontends.explain.optimized import annotate_reopened, narrow_weights_notes, reopened
from tf_jit_passes.frontends.settings import Settings
from tf_jit_passes.frontends.stored.attempt import Request
from tf_jit_passes.frontends.stored.cases import Cases
from tf_jit_passes.frontends.stored.decide import settle
from tf_jit_passes.frontends.stored.output import as_written
from tf_jit_passes.frontends.stored.rewrite import Attempt
from tf_jit_passes.frontends.stored.workload import Workload
from tf_jit_passes.graph import split_tensor_name
from tf_jit_passes.models.examples import Sample
from tf_jit_passes.models.files import PathLike, blaming
from tf_jit_passes.models.model import Model
from tf_jit_passes.models.packed import open_source
from tf_jit_passes.passes.xla.written_cluster import holds_clusters
from tf_jit_passes.protos.options_pb2 import Options
from tf_jit_passes.protos.report_pb2 import Report
from tf_jit_passes.report.domains import modules
from tf_jit_passes.report.explanation import Explanation
from tf_jit_passes.report.narrate import narrate
from tf_jit_passes.report.observer import Observer
from tf_jit_passes.report.original import Original
from tf_jit_passes.report.sources import Sources
from tf_jit_passes.report.story import Story
from tf_jit_passes.verification.comparison import Task, counterparts
from tf_jit_passes.verification.op_times import op_times
from tf_jit_passes.verification.progress import progress_bar

_DEBUG_FILE = Path("debug", "saved_model_debug_info.pb")


def explain(
    model: GraphDef | PathLike | Any,
    outputs: Sequence[str] | None = None,
    *,
    inputs: Sequence[str] | None = None,
    samples: Sample | Sequence[Sample] | None = None,
    shapes: Mapping[str, Any] | None = None,
    hlo: bool = False,
    options: Options | None = None,
    **overrides: Any,
) -> Explanation:
    """What is compiled, and why each other node is not. Nothing is changed or written.

    Args:
        model: A GraphDef, or the path of a stored model, optimized or not. Or a `tf.function`, whose
            newest trace is taken, a concrete function, or a Keras model that is hooked and has run.
        outputs: As for `optimize_graph_def`, like `inputs`, `samples` and `shapes`. Not for functions.
        hlo: Find the HLO domains of every cluster, and not just of those that have a sharding.
        options: An `Options` message. Without any option, a hooked function is explained with its own.
        **overrides: Any field of `Options`, or `plan`.

    Raises:
        InputError: The model or an argument cannot be used.
    """
    if "save_plan" in overrides:
        raise InputError("explaining writes nothing; optimize to save a plan")
    observer, aliases, times = Observer(), {}, dict[str, float]()
    if isinstance(model, GraphDef | str | os.PathLike):
        settings = Settings.of(options, **overrides)
        with open_source(model) as source:
            workload = Workload.of(source, outputs, inputs, samples, shapes)
            with blaming(model):
                report, originals, times = _watch_stored(Request(workload, settings), observer)
        title, aliases = _title(model), _signature_keys(workload.models)
    elif any(given is not None for given in (outputs, inputs, samples, shapes)):
        raise InputError(
            "a function's trace says how it is called: leave out outputs, inputs, samples and shapes"
        )
    else:
        title, report, original = watch_function(model, observer, options, overrides)
        originals = [original]
    graphs, clusters = narrate(report, originals, observer.visits)
    domains = modules(observer, clusters, hlo)
    was_optimized = originals[0].was_optimized
    return Explanation(Story(title, report, graphs, clusters, domains, aliases, was_optimized, times))


def _title(source: GraphDef | PathLike) -> str:
    if isinstance(source, GraphDef):
        return "GraphDef"
    path = Path(source)
    # Reports get passed around, so they do not tell where on a disk the model lies.
    return path.resolve().name if path.is_absolute() or not path.name else str(path)


def _watch_stored(request: Request, observer: Observer) -> tuple[Report, list[Original], dict[str, float]]:
    was_optimized = any(holds_clusters(model.meta_graph) for model in request.workload.models)
    if was_optimized:
        request = reopened(request, observer)
        report, times = _watch(request, observer), dict[str, float]()
        annotate_reopened(report, observer)
        report.notes.extend(narrow_weights_notes(request.workload.models))
    else:
        report, times = _watch_original(request, observer)
    file = request.workload.file
    beside = _debug_file(file.folder if file else None, report)
    originals = []
    for model in request.workload.models:
        graph_def = model.meta_graph.graph_def
        sources = Sources({"": graph_def.debug_info if graph_def.HasField("debug_info") else beside})
        tags = ", ".join(model.tags) if len(request.workload.models) > 1 else ""
        originals.append(Original(graph_def, sources, tags=tags, was_optimized=was_optimized))
    return report, originals, times


def _watch_original(request: Request, observer: Observer) -> tuple[Report, dict[str, float]]:
    """Only running the model tells what is withdrawn, so the passes are watched once that is settled."""
    settings = request.settings
    if not (settings.options.verify or settings.options.tune or settings.replayed):
        observer.inner = settings.hooks
        return settle(request.with_settings(dataclasses.replace(settings, hooks=observer)))[1].report, {}
    try:
        request, settled = settle(request)
    except MismatchError as error:
        report = _watch(request, observer)
        report.notes.extend(f"Under `optimize`, {error}".splitlines())
        return report, {}
    _watch(request, observer)
    return settled.report, _op_times(request, settled)


def _op_times(request: Request, attempt: Attempt) -> dict[str, float]:
    """Only where the model was timed anyway, and on the CPU, which is where a trace is taken."""
    workload, options = request.workload, request.settings.options
    if not attempt.report.tuning.timings or options.device != "cpu":
        return {}
    with as_written(workload, options, attempt.meta_graphs) as models, progress_bar("Tracing"):
        pairs = zip(workload.models, models, workload.tasks(Cases.to_time), strict=True)
        original, model, tasks = max(pairs, key=lambda own: "serve" in own[0].tags)
        twins = counterparts((task.signature for task in tasks), original, model)
        return op_times(model, [Task(twin, t.cases) for t in tasks if (twin := twins[t.signature.name])])


def _watch(request: Request, observer: Observer) -> Report:
    observer.inner = request.settings.hooks
    return request.attempt(dataclasses.replace(request.settings, hooks=observer)).report


def _debug_file(folder: Path | None, report: Report) -> GraphDebugInfo:
    try:
        if folder and (folder / _DEBUG_FILE).is_file():
            return GraphDebugInfo.FromString((folder / _DEBUG_FILE).read_bytes())
    except (DecodeError, OSError):
        report.notes.append(f"{_DEBUG_FILE} cannot be read, so no Python lines are shown.")
    return GraphDebugInfo()


def _signature_keys(models: Sequence[Model]) -> dict[str, str]:
    signatures = (model.meta_graph.signature_def for model in models)
    return {
        key: split_tensor_name(info.name)[0]
        for own in signatures
        for name in sorted(own, key=lambda name: (name == "serving_default", name))
        for key, info in sorted({**own[name].inputs, **own[name].outputs}.items())
        if info.name and not name.startswith("__")
    }
