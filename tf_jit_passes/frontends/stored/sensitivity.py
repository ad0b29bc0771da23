"""Finds the layers that must take a finer precision to keep the samples within the error allowed."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tf_jit_passes.frontends.stored.attempt import Request
from tf_jit_passes.frontends.stored.meta_graph_edit import MetaGraphEdit
from tf_jit_passes.frontends.stored.output import as_written
from tf_jit_passes.graph import Builder
from tf_jit_passes.models.model import CannotRun, Model, Signature
from tf_jit_passes.passes.core import Hooks
from tf_jit_passes.passes.precision import lower_precision
from tf_jit_passes.passes.precision.formats import FLOAT32
from tf_jit_passes.passes.precision.simulation import Setting, Simulation, Switch
from tf_jit_passes.protos.plan_pb2 import Layer
from tf_jit_passes.verification import safety
from tf_jit_passes.verification.accuracy import Call, accuracies
from tf_jit_passes.verification.comparison import Task, check_callable
from tf_jit_passes.verification.inputs import RECIPES, make_feeds
from tf_jit_passes.verification.program import Program
from tf_jit_passes.verification.progress import progress_bar
from tf_jit_passes.verification.session import Arrays, CallResult, Session

# The precision of each layer, by its key. One that is not listed is float32.
Precisions = Mapping[str, str]

# Each layer is tried alone on at most so many calls of a signature, and on fewer if all the layers together
# would take more microseconds than this. Those are estimated, so that the outcome is the same each time.
_MOST_RANKING_CALLS, _RANKING_MICROSECONDS = 8, 1e7
# It stands for an error that is infinite, so that errors can be added.
_HUGE_ERROR = 1e3


class Step(NamedTuple):
    """One layer takes a finer precision."""

    key: str
    precision: str
    # The squared error that it removes, for the share of the time and the memory that it costs.
    worth: float


class _Player:
    """The simulated model of one tag set, and the calls to make."""

    def __init__(self, model: Model, tasks: Sequence[Task], switches: Sequence[Switch]) -> None:
        edit = MetaGraphEdit.of(model.meta_graph)
        add = Builder(edit.graph, "switches")
        self._handles = {own: (own.weights(add).node.name, own.rounding(add).node.name) for own in switches}
        model = dataclasses.replace(model, meta_graph=edit.finish())
        twins = {signature.name: signature for signature in model.signatures()}
        self._calls: list[tuple[Signature, list[Arrays]]] = []
        for signature, cases in tasks:
            twin, cases = twins.get(signature.name, signature), [c for c in cases if c.given] or cases
            with contextlib.suppress(CannotRun):
                check_callable(model, twin)
                made_up = (make_feeds(model, twin, case.shapes_for(RECIPES[0])) for case in cases)
                self._calls.append((twin, [{**m, **c.given} for m, c in zip(made_up, cases, strict=True)]))
        signatures, library = [signature for signature, _ in self._calls], model.graph.library
        node_defs = [node for signature in signatures for node in model.node_defs(model.nodes_of(signature))]
        self._starts_anew = any(
            safety.leaves_a_trace(node, library) or safety.takes_seeds(node.op, library) for node in node_defs
        )
        handles = {name: f"^{name}" for names in self._handles.values() for name in names}
        self._program = Program(model, [*signatures, Signature("switches", {}, handles)])
        self._session = Session(self._program)
        self._set: dict[Switch, str] = {}
        self._expected = self._play({}, None)

    def close(self) -> None:
        self._session.close()

    def error(self, precisions: Precisions, most_calls: int | None) -> float:
        """The largest of any output."""
        worst, played = 0.0, self._play(precisions, most_calls)
        for (_, feeds), expected, actual in zip(self._calls, self._expected, played, strict=True):
            calls = list(map(Call, feeds, expected, actual))
            if any(type(call.expected.error) is not type(call.actual.error) for call in calls):
                return _HUGE_ERROR
            worst = max([worst, *(found.error for found in accuracies(calls))])
        return min(worst, _HUGE_ERROR)

    def _play(self, precisions: Precisions, most_calls: int | None) -> list[list[CallResult]]:
        if self._starts_anew and self._set:
            self._session.close()
            self._session, self._set = Session(self._program, start=self._session.start), {}
        for switch, names in self._handles.items():
            if self._set.get(switch) != (wanted := precisions.get(switch.layer.key, FLOAT32)):
                self._session.assign(dict(zip(names, switch.values(wanted), strict=True)))
                self._set[switch] = wanted
        return [[self._session.call(twin, one) for one in feeds[:most_calls]] for twin, feeds in self._calls]


class Sensitivities:
    """Layers are refined in the order of their worth, and only as many of them as it takes."""

    def __init__(self, players: Sequence[_Player], switches: Sequence[Switch], microseconds: float) -> None:
        self._players, self._switches = players, {switch.layer.key: switch for switch in switches}
        affordable = _RANKING_MICROSECONDS / max(microseconds * len(switches), 1)
        self._ranking_calls = max(1, min(_MOST_RANKING_CALLS, int(affordable)))
        self._steps: list[Step] | None = None
        self._taken = -1
        # The error with only that layer in its coarsest precision, once it has been measured.
        self.alone: dict[str, float] = {}

    def refine(self, target: float) -> Precisions | None:
        """Precisions whose error is at most `target`, finer than those before. None if there are none."""
        if self._taken < 0 and self._error(self._after([])) <= target:
            self._taken = 0
            return self._after([])
        steps = self._steps = self._steps or self._ranked()
        bad, good = max(self._taken, 0), len(steps)  # All the steps leave the model in float32.
        if bad == good:
            return None
        with progress_bar("Choosing layers"):
            while good - bad > 1:
                middle = (bad + good) // 2
                bad, good = (
                    (bad, middle) if self._error(self._after(steps[:middle])) <= target else (middle, good)
                )
        self._taken = good
        return self._after(steps[:good])

    def _after(self, steps: Sequence[Step]) -> Precisions:
        coarsest = {key: switch.layer.precision for key, switch in self._switches.items()}
        return coarsest | {step.key: step.precision for step in steps}

    def _error(self, precisions: Precisions, most_calls: int | None = None) -> float:
        return max(player.error(precisions, most_calls) for player in self._players)

    def _ranked(self) -> list[Step]:
        settings = {key: switch.settings() for key, switch in self._switches.items()}
        exact = [own[-1] for own in settings.values()]
        whole = Setting(FLOAT32, sum(s.microseconds for s in exact) or 1, sum(s.byte_count for s in exact))
        steps: list[Step] = []
        with progress_bar("Measuring each layer's error", len(settings)) as advance:
            for key, own in settings.items():
                errors = [*(self._error({key: each.precision}, self._ranking_calls) for each in own[:-1]), 0]
                self.alone[key] = errors[0]
                steps += _steps(key, own, errors, whole)
                advance()
        return sorted(steps, key=lambda step: -step.worth)


def _steps(key: str, settings: Sequence[Setting], errors: Sequence[float], whole: Setting) -> Iterator[Step]:
    """Layers round independently, so their squared errors add up. A layer's steps keep their order."""

    def worth(start: int, end: int) -> float:
        before, after = settings[start], settings[end]
        time = max(after.microseconds - before.microseconds, 0) / whole.microseconds
        memory = (after.byte_count - before.byte_count) / whole.byte_count
        return (errors[start] ** 2 - errors[end] ** 2) / max(time + memory, 1e-9)

    limit = math.inf
    for start, end in itertools.pairwise(range(len(settings))):
        limit = min(limit, max(worth(start, later) for later in range(end, len(settings))))
        yield Step(key, settings[end].precision, limit)


@contextlib.contextmanager
def simulating(request: Request, layers: Sequence[Layer], microseconds: float) -> Iterator[Sensitivities]:
    """`layers` are those of the request's own attempt, and `microseconds` is the estimate for one call."""
    settings, workload, simulation = request.settings, request.workload, Simulation(layers)
    passes = [*itertools.takewhile(lambda step: step is not lower_precision, settings.passes), simulation]
    attempt = request.attempt(dataclasses.replace(settings, passes=passes, hooks=Hooks()))
    switches = list(simulation.switches.values())
    with contextlib.ExitStack() as stack:
        models = stack.enter_context(as_written(workload, settings.options, attempt.meta_graphs))
        players = [
            stack.enter_context(contextlib.closing(_Player(model, tasks, switches)))
            for model, tasks in zip(models, workload.tasks(), strict=True)
        ]
        yield Sensitivities(players, switches, microseconds)
