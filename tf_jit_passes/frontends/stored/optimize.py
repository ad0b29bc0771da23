"""The calls that optimize a stored model."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorflow.core.framework.graph_pb2 import GraphDef

from tf_jit_passes.errors import InputError
from tf_jit_passes.frontends.settings import Settings
from tf_jit_passes.frontends.stored.attempt import Request
from tf_jit_passes.frontends.stored.decide import decide, write_plan
from tf_jit_passes.frontends.stored.output import contents_of, is_frozen
from tf_jit_passes.frontends.stored.warm_up import add_warm_up
from tf_jit_passes.frontends.stored.workload import Workload
from tf_jit_passes.models.destination import (
    check_destination,
    check_inputs_spared,
    check_loadable,
    check_outside,
    staged,
)
from tf_jit_passes.models.examples import Sample
from tf_jit_passes.models.files import (
    ModelFile,
    PathLike,
    Serialized,
    blaming,
    restrict_like,
    serialize,
    write_model,
)
from tf_jit_passes.models.op_libraries import op_libraries
from tf_jit_passes.models.packed import open_model
from tf_jit_passes.models.permissions import restrict
from tf_jit_passes.models.serving_files import WARM_UP_FILE
from tf_jit_passes.protos.options_pb2 import Options
from tf_jit_passes.protos.report_pb2 import Report
from tf_jit_passes.tuning.plan_files import PlanFile


@dataclasses.dataclass(frozen=True)
class Result:
    report: Report
    # The optimized graph. For a SavedModel, that of its first tag set.
    graph_def: GraphDef = dataclasses.field(repr=False)


def optimize_graph_def(
    graph_def: GraphDef,
    outputs: Sequence[str] | None = None,
    *,
    inputs: Sequence[str] | None = None,
    samples: Sample | Sequence[Sample] | None = None,
    shapes: Mapping[str, Any] | None = None,
    bisect: bool = False,
    dump_dir: PathLike | None = None,
    plan: PathLike | None = None,
    save_plan: PathLike | None = None,
    options: Options | None = None,
    **overrides: Any,
) -> Result:
    """Optimize a graph, which is left as it is.

    A few plans are timed, and the fastest is kept. `tune=False` times nothing, and `tune=True` many more.

    Args:
        graph_def: The graph.
        outputs: The nodes or tensors that callers fetch. By default, every terminal node.
        inputs: Tensors that callers feed, besides the placeholders.
        samples: Example inputs by name, the path of a file or folder of requests, or a list of these.
        shapes: For each input name, a shape to compile for, or a list of shapes.
        bisect: If a result differs, raise an error that names the rewrite at fault, and withdraw nothing.
        dump_dir: A folder to write the graph to after each pass.
        plan: A file that `save_plan` wrote. Its decision and its options are replayed without timing.
        save_plan: A file to write the decision to.
        options: An `Options` message.
        **overrides: Any field of `Options`, such as `device="gpu"` or `cost_model=False`.

    Raises:
        InputError: The graph or an argument cannot be used.
        MismatchError: A result differs, and `bisect` is set or no withdrawal helps.
    """
    settings = Settings.of(options, plan=plan, save_plan=save_plan, **overrides)
    request = Request(Workload.of(graph_def, outputs, inputs, samples, shapes), settings, bisect)
    optimized, report = decide(request, dump_dir)
    write_plan(request, report)
    return Result(report, optimized[0].graph_def)


def optimize_saved_model(
    src: PathLike,
    dst: PathLike,
    *,
    outputs: Sequence[str] | None = None,
    inputs: Sequence[str] | None = None,
    samples: Sample | Sequence[Sample] | None = None,
    shapes: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    bisect: bool = False,
    dump_dir: PathLike | None = None,
    plan: PathLike | None = None,
    save_plan: PathLike | None = None,
    options: Options | None = None,
    **overrides: Any,
) -> Result:
    """Optimize the model at `src` and write it to `dst`.

    A GraphDef or MetaGraph file, a `.keras` or `.h5` file, and an archive that holds a model work too.

    `outputs` adds to what the model itself names, and an existing `dst` is refused without
    `overwrite`. The other arguments are those of `optimize_graph_def`.
    """
    settings = Settings.of(options, plan=plan, save_plan=save_plan, **overrides)
    with open_model(src) as model:
        request = Request(Workload.of(model, outputs, inputs, samples, shapes), settings, bisect)
        _check_paths(model, request, dst, overwrite, dump_dir, plan)
        with blaming(src):
            optimized, report = decide(request, dump_dir)
            contents = contents_of(request.workload, settings.options, optimized)
            content = serialize(model, contents, Path(dst).suffix)
        _write(model, request, content, report, Path(dst), overwrite)
    return Result(report, optimized[0].graph_def)


def _plan_paths(request: Request) -> list[Path]:
    return [request.settings.save_plan.path] if request.settings.save_plan else []


def _check_paths(
    model: ModelFile,
    request: Request,
    dst: PathLike,
    overwrite: bool,
    dump_dir: PathLike | None,
    plan: PathLike | None,
) -> None:
    """Before minutes are spent on a result that could not be written."""
    destination, plans, examples = Path(dst), _plan_paths(request), request.workload.examples
    read = [*examples.files, *op_libraries(), *([PlanFile.of(plan).path] if plan is not None else [])]
    check_inputs_spared(read, destination)
    check_destination(model, destination, overwrite, plans)
    check_loadable(model, dst)
    if dump_dir is not None:
        check_outside(model, Path(dump_dir))
        if Path(dump_dir).resolve().is_relative_to(destination.resolve()):
            raise InputError(f"{dump_dir} lies inside {dst}, which the model will replace")
    for path in plans:
        check_outside(model, path)
        if path.resolve() in (destination.resolve(), *destination.resolve().parents):
            raise InputError(f"{path} is where the model goes; save the plan to another file")


def _write(
    model: ModelFile,
    request: Request,
    content: Serialized,
    report: Report,
    destination: Path,
    overwrite: bool,
) -> None:
    settings, plans, examples = request.settings, _plan_paths(request), request.workload.examples
    graph_sources = model.graph_sources(with_weights=is_frozen(request.workload, settings.options))
    added = {
        Path(model.path.name if model.folder else ""): graph_sources,
        WARM_UP_FILE: examples.files if settings.options.warm_up_with_samples else (),
    }
    with staged(destination) as path:
        write_model(model, content, path)
        if model.folder and settings.options.warm_up:
            add_warm_up(path, request, report)
        restrict_like(model, path, destination, added)
        check_destination(model, destination, overwrite, plans)  # Minutes may have passed.
    write_plan(request, report)
    for path in plans:
        restrict(path, model.graph_sources(with_weights=False), path)
