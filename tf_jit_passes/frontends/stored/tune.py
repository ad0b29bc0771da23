"""Times the variants of a stored model. All run in one process, since processes differ in speed."""

import contextlib
import hashlib
from collections.abc import Sequence

from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tf_jit_passes.analysis.fingerprint import fingerprint
from tf_jit_passes.frontends.stored.attempt import Request
from tf_jit_passes.frontends.stored.cases import Cases
from tf_jit_passes.frontends.stored.output import as_written
from tf_jit_passes.frontends.stored.rewrite import Attempt
from tf_jit_passes.models.model import CannotRun, Model
from tf_jit_passes.tuning.deadline import Deadline
from tf_jit_passes.tuning.mix import Mix
from tf_jit_passes.tuning.moves import Answers
from tf_jit_passes.tuning.remote_model import Reference, RemoteModel
from tf_jit_passes.tuning.variant import TURN_SECONDS, Variant
from tf_jit_passes.tuning.worker import Worker
from tf_jit_passes.verification.comparison import Task
from tf_jit_passes.verification.session import CallResult

# The calls of a mix count together, so each needs less time.
_SHORTER_TURNS = 4


class StoredSpace:
    def __init__(
        self, request: Request, deadline: Deadline, worker: Worker, attempts: dict[frozenset[object], Attempt]
    ) -> None:
        """`attempts` has the variants that are built already, by `key_of` their answers."""
        self.request, self.deadline, self.worker = request, deadline, worker
        # A race has few variants, so it builds each as it would be written, and keeps it until it is beaten.
        self.is_race, self.attempts = request.settings.races(), attempts
        # By the position of their tag set.
        self.references: dict[int, Reference] = {}
        self.remotes: list[RemoteModel] = []
        # The checkpoints of frozen variants.
        self.files = contextlib.ExitStack()
        self.calls: Sequence[str] = ()
        # For each call that is not timed, the reason.
        self.skipped: dict[str, str] = {}

    def close(self) -> None:
        self.worker.close()
        for remote in self.remotes:
            remote.close()
        self.files.close()

    def build(self, answers: Answers | None) -> Variant:
        return _Untouched(self) if answers is None else _Rewritten(self, answers)


def key_of(answers: Answers) -> frozenset[object]:
    return frozenset(answers.items())


def _without_twins(model: Model, tasks: Sequence[Task]) -> list[Task]:
    """Keras exports one function under two signatures, and each would be compiled."""
    distinct: dict[object, Task] = {}
    for task in sorted(tasks, key=lambda task: task.signature.name != "serving_default"):
        structure = fingerprint(model.graph, model.nodes_of(task.signature))
        distinct.setdefault((structure, repr([case.all_shapes() for case in task.cases])), task)
    names = {task.signature.name for task in distinct.values()}
    return [task for task in tasks if task.signature.name in names]


class _InWorker(Variant):
    def __init__(self, space: StoredSpace) -> None:
        self._space = space
        self._remotes: list[RemoteModel] = []

    def turn(self) -> Sequence[float]:
        callers = self._space.request.settings.options.callers
        self._space.deadline.check()
        shares = [call.share for remote in self._remotes for call in remote.calls]
        seconds = TURN_SECONDS / (_SHORTER_TURNS if all(shares) else 1)
        times = [
            time for remote in self._remotes for time in remote.ask("seconds_per_call", seconds, callers)
        ]
        return Mix(times, shares) if all(shares) else times

    def free(self) -> None:
        while self._remotes:
            self._remotes.pop().close()

    def _admit(self, remote: RemoteModel) -> RemoteModel:
        self._remotes.append(remote)
        self._space.remotes.append(remote)
        return remote


class _Untouched(_InWorker):
    def rewrite(self, compiles: bool) -> None:
        """It stays as it came."""

    def check(self) -> None:
        """Its results are what the others are compared with."""

    def start(self) -> None:
        space = self._space
        for position, tasks in enumerate(space.request.workload.tasks(Cases.to_time)):
            model = space.request.workload.models[position]
            try:
                reference = Reference(space.worker, model, _without_twins(model, tasks), space.deadline.check)
            except CannotRun as error:
                space.skipped.update((task.signature.name, str(error)) for task in tasks)
                continue
            space.skipped.update(reference.skipped)
            if reference.remote.calls:
                space.references[position] = reference
                self._admit(reference.remote)
            else:
                reference.remote.close()
        space.calls = [str(call) for remote in self._remotes for call in remote.calls]
        if not space.calls:
            raise CannotRun(next(iter(space.skipped.values()), "it has no signature and no output"))


class _Rewritten(_InWorker):
    _graphs: list[MetaGraphDef]
    _outcomes: list[list[CallResult]]

    def __init__(self, space: StoredSpace, answers: Answers) -> None:
        super().__init__(space)
        self._answers = answers
        self._files = space.files.enter_context(contextlib.ExitStack())
        self.rewrite(compiles=space.is_race)

    def load(self) -> None:
        if self._space.is_race:  # Trial compilation has been done.
            self.start()
            self.check()
        else:
            super().load()

    def free(self) -> None:
        self._graphs = []
        self._space.attempts.pop(key_of(self._answers), None)
        super().free()
        self._files.close()

    def rewrite(self, compiles: bool) -> None:
        space, key = self._space, key_of(self._answers)
        settings = space.request.settings.for_candidate(self._answers, space.deadline, compiles)
        attempt = space.attempts.get(key) or space.request.attempt(settings)
        if space.is_race:
            space.attempts[key] = attempt
        self._graphs, self.questions = attempt.meta_graphs, attempt.questions
        hashes = (hashlib.sha1(graph.SerializeToString(deterministic=True)) for graph in self._graphs)
        self.digest = b"".join(found.digest() for found in hashes)

    def start(self) -> None:
        space = self._space
        self._outcomes = []
        workload, options = space.request.workload, space.request.settings.options
        models = self._files.enter_context(as_written(workload, options, self._graphs))
        for position, reference in space.references.items():
            model = models[position]
            remote = self._admit(
                RemoteModel(space.worker, model, reference.signatures_in(model), self._patience)
            )
            self._outcomes.append([remote.call(call, keep=True)[1] for call in reference.remote.calls])
        self._graphs = []

    def check(self) -> None:
        outcomes, self._outcomes = self._outcomes, []
        if not self._space.request.settings.options.verify:
            return
        for reference, own in zip(self._space.references.values(), outcomes, strict=True):
            for index, outcome in enumerate(own):
                if difference := reference.disagreement(index, outcome):
                    raise CannotRun(difference)

    def _patience(self) -> float:
        """Any variant but the estimated one gets half the budget at most, in case it compiles for ever."""
        deadline = self._space.deadline
        return min(deadline.check(), deadline.seconds / 2) if self._answers else deadline.check()
