"""Decides which of the sizes that vary among the samples are padded."""

import dataclasses

from tf_jit_passes.frontends.settings import Settings
from tf_jit_passes.frontends.stored.attempt import Request
from tf_jit_passes.frontends.stored.rewrite import rewrite
from tf_jit_passes.frontends.stored.workload import Workload
from tf_jit_passes.models.examples import Padded
from tf_jit_passes.passes.core import Hooks
from tf_jit_passes.protos.plan_pb2 import Reason

# Padding less is not tried unless padding keeps this share of the estimated work out of clusters.
_WORTH_A_TRY = 0.1


def with_padding(request: Request) -> Request:
    """All of them, unless much of the model cannot be padded and the samples' own shapes come often."""
    workload, options = request.workload, request.settings.options
    examples = workload.examples
    if options.any_shape or not options.xla:
        return dataclasses.replace(request, workload=workload.with_examples(padded=Padded.NOTHING))
    shapes = {frozenset((key, a.shape) for key, a in arrays.items()) for _, arrays in examples.samples}
    shapes.update(frozenset(case.items()) for case in examples.recorded)
    if len(shapes) < 2 or examples.ranges or examples.padded is not Padded.ALL:
        return request
    settings = dataclasses.replace(request.settings, hooks=Hooks())
    served: list[tuple[float, Workload]] = []
    for padded in Padded:
        own = workload.with_examples(padded=padded)
        obstructed, covered = _shares(own, settings)
        served.append(((1 - obstructed) * covered, own))
        if obstructed < _WORTH_A_TRY:
            break
    return dataclasses.replace(request, workload=max(served, key=lambda pair: pair[0])[1])


def _shares(workload: Workload, settings: Settings) -> tuple[float, float]:
    """Of the work, what padding keeps out. Of the samples, those that have a bucket or their own shape."""
    attempt = rewrite(workload, settings)
    obstructed = sum(group.share for group in attempt.report.reasons if group.reason == Reason.SHOWS_PADDING)
    return obstructed, attempt.covered_share
