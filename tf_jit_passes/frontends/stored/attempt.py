"""One request to optimize a model, and the comparison of its result with the original."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from tf_jit_passes.errors import InputError
from tf_jit_passes.frontends.settings import Settings
from tf_jit_passes.frontends.stored.output import as_written
from tf_jit_passes.frontends.stored.rewrite import Attempt, must_compile, rewrite
from tf_jit_passes.frontends.stored.verify import compare_models
from tf_jit_passes.frontends.stored.workload import Workload
from tf_jit_passes.graph import all_node_defs
from tf_jit_passes.passes.precision.formats import FLOAT32
from tf_jit_passes.protos.report_pb2 import Tuning, Verification
from tf_jit_passes.verification.comparison import Conditions
from tf_jit_passes.verification.progress import progress_bar

# A model is seldom compiled for both of these batch sizes, so at least one of them gets padded.
_PADDED_BATCHES = (1, 3)


def has_narrow_layers(attempt: Attempt) -> bool:
    return any(layer.precision != FLOAT32 for layer in attempt.report.plan.layers)


@dataclasses.dataclass(frozen=True)
class Request:
    workload: Workload
    settings: Settings
    bisect: bool = False

    def __post_init__(self) -> None:
        if self.bisect and not self.settings.options.verify:
            raise InputError("--bisect needs the results that --no-verify skips")

    def with_settings(self, settings: Settings) -> "Request":
        return dataclasses.replace(self, settings=settings)

    def attempt(self, settings: Settings | None = None) -> Attempt:
        settings = settings or self.settings
        if not settings.untouched:
            with progress_bar("Optimizing"):
                return rewrite(self.workload, settings)
        # A run without passes still makes a report.
        idle = self.attempt(
            dataclasses.replace(settings, passes=(), untouched=False).with_options(freeze=False)
        )
        idle.report.options.CopyFrom(settings.options)
        idle.report.plan.untouched = True
        return idle._replace(meta_graphs=[model.meta_graph for model in self.workload.models])

    def compare(self, attempt: Attempt, is_probe: bool = False) -> Verification:
        """With the original. A probe only has to tell whether anything differs."""
        workload, options = self.workload, self.settings.options
        is_padded = any(cluster.pads_batch for cluster in attempt.report.plan.clusters)
        # A probe takes the inputs that showed the difference, even if it has no padded cluster itself.
        pads_exact_shapes = options.pad_batch and (is_padded or is_probe) and not attempt.report.ranges
        tasks = workload.tasks(more_batches=_PADDED_BATCHES if pads_exact_shapes else ())
        max_error = options.max_error if has_narrow_layers(attempt) else None
        conditions = Conditions(device=options.device, is_probe=is_probe, max_error=max_error)
        with as_written(workload, options, attempt.meta_graphs) as others:
            return compare_models(workload.models, others, tasks, conditions)

    def may_stay_untouched(self) -> bool:
        """Not if the model has XLA calls of its own, which --no-xla promises to remove."""
        nodes = (node for model in self.workload.models for node in all_node_defs(model.meta_graph.graph_def))
        return self.settings.options.xla or not any(map(must_compile, nodes))


class Settled(NamedTuple):
    """A result, with the request that makes it again and what timing found."""

    request: Request
    attempt: Attempt
    tuning: Tuning | None = None
    notes: Sequence[str] = ()
