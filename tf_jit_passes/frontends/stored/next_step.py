"""Picks the one change to the command that should gain most."""

from collections.abc import Callable

from tf_jit_passes.frontends.stored.attempt import Request
from tf_jit_passes.frontends.stored.output import is_frozen
from tf_jit_passes.frontends.stored.race_rules import may_take_another_path
from tf_jit_passes.frontends.stored.rewrite import Attempt
from tf_jit_passes.models.model import VARIABLES, Model
from tf_jit_passes.protos.plan_pb2 import Reason
from tf_jit_passes.protos.report_pb2 import NextStep
from tf_jit_passes.tuning.remote_model import MADE_UP
from tf_jit_passes.verification.safety import leaves_a_trace

# A step must concern at least this share of the estimated work.
_WORTH_A_STEP = 0.1


def next_step(request: Request, attempt: Attempt) -> NextStep | None:
    """None too where the user has spelled out the result, by a plan or by limiting the passes."""
    options = request.settings.options
    if request.settings.replayed is not None or options.passes or options.HasField("fuel"):
        return None
    return next(
        (NextStep(flag=flag, why=why) for flag, why, helps in _STEPS if helps(request, attempt)), None
    )


def _was_timed_blindly(request: Request, attempt: Attempt) -> bool:
    report = attempt.report
    if any(MADE_UP in note for note in report.notes):
        return True
    return report.HasField("tuning") and may_take_another_path(request.workload)


def _can_freeze(request: Request, _: Attempt) -> bool:
    options, workload = request.settings.options, request.workload
    if is_frozen(workload, options) or options.trainable:
        return False
    return any(_only_reads_variables(model, request) for model in workload.models if model.checkpoint)


def _only_reads_variables(model: Model, request: Request) -> bool:
    fetches = [name for signature in model.signatures() for name in signature.outputs.values()]
    fetches += [name for name in request.workload.outputs if name.partition(":")[0] in model.graph.nodes]
    nodes = model.nodes_run(fetches)
    if "train" in model.tags or not any(node.op in VARIABLES for node in nodes):
        return False
    return not any(leaves_a_trace(node_def, model.graph.library) for node_def in model.node_defs(nodes))


def _can_relax(request: Request, attempt: Attempt) -> bool:
    share = sum(group.share for group in attempt.report.reasons if group.reason == Reason.CHANGES_MEANING)
    return share >= _WORTH_A_STEP and not request.settings.options.relaxed


def _has_open_questions(request: Request, attempt: Attempt) -> bool:
    if not request.settings.races() or request.settings.insists_on() or not attempt.report.tuning.timings:
        return False
    plan = attempt.report.plan
    work = sum(cluster.estimated_plain_microseconds for cluster in plan.clusters if not cluster.graph)
    work += sum(node.estimated_microseconds for node in plan.left_out if not node.graph)
    return sum(q.stake for q in attempt.questions if not q.is_timed) > _WORTH_A_STEP * work


# Those that gain most come first.
_STEPS: tuple[tuple[str, str, Callable[[Request, Attempt], bool]], ...] = (
    (
        "--samples",
        "the plan is made for sizes that were only guessed",
        lambda _, a: bool(a.report.guesses),
    ),
    ("--samples", "made-up inputs could not show which plan is the fastest", _was_timed_blindly),
    ("--freeze", "the weights are only read, and as constants they can be folded and packed", _can_freeze),
    ("--relaxed", "much of the work stays out only to keep TensorFlow's exact meaning", _can_relax),
    ("--tune", "it times the choices that were only estimated", _has_open_questions),
)
