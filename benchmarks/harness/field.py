"""All the contenders' workers, and the steps that every benchmark takes them through."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks.harness.contenders import FLOAT32, PLAIN, Contender
from benchmarks.harness.results import Result, Row
from benchmarks.harness.store import Store
from benchmarks.harness.worker import CORES, worker_for
from benchmarks.workloads import Workload
from tf_jit_passes.processes.remote import ProcessError
from tf_jit_passes.tuning.worker import in_turn


class Field:
    """Plain TensorFlow and its rivals. One that fails sits out the rest of that workload."""

    def __init__(
        self, contenders: Sequence[Contender], store: Store, fresh: bool = False, callers: int = 1
    ) -> None:
        """A `fresh` field serves one workload as a new server would, and times loading and the first call."""
        self._contenders = {contender.name: contender for contender in [PLAIN, *contenders]}
        self.workers = {
            name: worker_for(c, steady_malloc=not fresh, onednn=store.onednn)
            for name, c in self._contenders.items()
        }
        self.store, self._fresh, self.callers = store, fresh, callers
        self.row: Row = {}

    def __enter__(self) -> "Field":
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self.workers.values():
            worker.close()

    @contextmanager
    def running(self, workload: Workload) -> Iterator[Row]:
        """Loads the workload everywhere, makes each first call, and compares the outputs."""
        failures = self.store.prepare((workload, contender) for contender in self._contenders.values())
        self.row = {
            name: Result(
                failure=failures.get((workload.name, name)),
                callers=self.callers,
                size_share=self.store.size_share(workload, contender),
                **self.store.cost(workload, contender),
            )
            for name, contender in self._contenders.items()
        }
        is_timed = self._fresh or workload.requests
        self.compare(self._start_timed(workload) if is_timed else self._start_quickly(workload))
        yield self.row
        if not self._fresh:
            running = [name for name, worker in self.workers.items() if worker.process is not None]
            self._together(lambda name: self.request(name, "unload"), running)

    def in_turn(self, round_number: int) -> list[str]:
        """The contenders still running, with a different one first in each round."""
        return in_turn([name for name, result in self.row.items() if not result.failure], round_number)

    def request(self, name: str, method: str, *arguments: object) -> object:
        """Returns the worker's answer, or records its failure and returns None."""
        try:
            return self.workers[name].request(method, *arguments)
        except ProcessError as error:
            self.row[name].failure = self.row[name].failure or str(error)
            return None

    def compare(self, answers: dict[str, object]) -> None:
        """Checks each `(seconds, outputs)` against plain TensorFlow's."""
        if not answers.get(PLAIN.name):
            for result in self.row.values():
                result.failure = result.failure or "plain TensorFlow failed, so there is nothing to compare"
            return
        for name, answer in answers.items():
            if answer:
                result, is_narrow = self.row[name], self._contenders[name].precision != FLOAT32
                (result.measure_error if is_narrow else result.compare)(answers[PLAIN.name][1], answer[1])

    def _together(self, step: Callable[[str], object], names: Sequence[str] | None = None) -> None:
        """What is not timed may share the cores."""
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(step, self.in_turn(0) if names is None else names))

    def _load(self, name: str, workload: Workload) -> object:
        store, contender = self.store, self._contenders[name]
        if workload.trains:
            plan = store.plan(workload, contender) if contender.tunes else None
            return self.request(name, "load_training", workload, plan)
        if workload.requests:
            return self.request(
                name, "load_traffic", store.model(workload, contender), store.requests(workload)
            )
        return self.request(
            name, "load_model", store.model(workload, contender), store.samples(workload), self.callers
        )

    def _start_quickly(self, workload: Workload) -> dict[str, object]:
        """Loading and compiling share the cores, unless a hook times its choices in the first calls."""
        alone = [name for name in self.in_turn(0) if workload.trains and self._contenders[name].is_timed]
        answers = {}

        def start(name: str) -> None:
            self._load(name, workload)
            if name not in alone and not self.row[name].failure:
                answers[name] = self.request(name, "first_call")

        self._together(start)
        return answers | {name: self.request(name, "first_call") for name in self.in_turn(0) if name in alone}

    def _start_timed(self, workload: Workload) -> dict[str, object]:
        self._together(lambda name: self.request(name, "peak_megabytes"))  # starts the processes
        for name in self.in_turn(0):
            self.row[name].load_seconds = self._load(name, workload)
        answers = {name: self.request(name, "first_call") for name in self.in_turn(0)}
        for name, answer in answers.items():
            if answer:
                self.row[name].first_call_seconds = answer[0]
        return answers
