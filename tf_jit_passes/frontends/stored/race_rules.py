"""Which plans the default race tries on a stored model, and when its times may not overrule the estimates."""

from collections.abc import Iterator

import tensorflow as tf

from tf_jit_passes.frontends.stored.attempt import Request
from tf_jit_passes.frontends.stored.cases import Cases
from tf_jit_passes.frontends.stored.workload import Workload
from tf_jit_passes.ops import kinds
from tf_jit_passes.protos.plan_pb2 import Reason
from tf_jit_passes.protos.report_pb2 import Report
from tf_jit_passes.tuning.moves import NO_CLUSTER, WHOLE, Move
from tf_jit_passes.tuning.race import Rules

# A plan that treats less than this share of the work differently cannot be told apart by timing.
_NOISE = 0.02
_OF_THE_ESTIMATES = (Reason.FASTER_IN_TENSORFLOW, Reason.NO_GAIN)


def rules_for(request: Request, estimated: Report, has_untimed_calls: bool) -> Rules:
    if flag := request.settings.insists_on() or ("--bisect" if request.bisect else ""):
        return Rules(kept_because=f"{flag} asks for it")
    if has_untimed_calls:
        return Rules(kept_because="some calls could not be timed")
    if may_take_another_path(request.workload):
        return Rules(kept_because="made-up inputs may take another path than yours")
    rivals = list(_rivals(estimated)) if request.settings.options.xla else []
    if not request.may_stay_untouched():
        return Rules(rivals, "--no-xla asks for it")
    # Clusters run only at the sizes that were timed. Folds and frozen weights serve all other sizes too.
    return Rules(rivals, "the sizes were only guessed" if estimated.guesses else "")


def _rivals(estimated: Report) -> Iterator[Move]:
    left_out = sum(group.share for group in estimated.reasons if group.reason in _OF_THE_ESTIMATES)
    skips_shapes = estimated.cluster_count and 0 < estimated.samples_compiled_share < 1
    if left_out >= _NOISE or skips_shapes:
        yield WHOLE
    if estimated.compiled_share >= _NOISE:
        yield NO_CLUSTER


def may_take_another_path(workload: Workload) -> bool:
    """Any made-up value may pick a branch. Integers and flags may also end a loop."""
    for model, tasks in zip(workload.models, workload.tasks(Cases.to_time), strict=True):
        for signature, cases in tasks:
            # One call on real inputs shows the path, and other shapes are then mere variations.
            keys = min((case.shapes for case in cases), key=len, default=())
            types = [tf.as_dtype(model.tensor(signature.inputs[key]).dtype) for key in keys]
            ops = {node.op for node in model.node_defs(model.nodes_of(signature))} if types else set()
            if ops & (kinds.CONDITIONALS | kinds.SWITCHES):
                return True
            if ops & kinds.LOOPS and not all(dtype.is_floating for dtype in types):
                return True
    return False
