"""What each contender loads. It is kept under `<cache>/<workload>/optimized/<contender>/`."""

import contextlib
import json
import shutil
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness.contenders import DOES_NOT_CONVERT, FLOAT32, INSTALLED, Contender
from benchmarks.harness.worker import CORES, run_module, worker_for
from benchmarks.workloads import WORKLOADS, Workload
from benchmarks.workloads.cache import DEFAULT_CACHE, is_cached
from tf_jit_passes.processes.remote import ProcessError
from tf_jit_passes.tuning.worker import REPLY_SECONDS

REUSE = ("nothing", "plans", "models")
Job = tuple[Workload, Contender]


@dataclass(frozen=True)
class Store:
    cache: Path = DEFAULT_CACHE
    budget: float = 120  # seconds of tuning for each workload
    # With "plans", our models are written anew from the plans that were timed. Conversions are kept.
    reuse: str = REUSE[0]
    onednn: str | None = None  # "on" or "off" for every TensorFlow process, or as the CPU has it

    def original(self, workload: Workload) -> Path:
        return self.cache / workload.name / "model"

    def samples(self, workload: Workload) -> Path:
        return self.cache / workload.name / ("samples" if workload.requests else "samples.npz")

    def requests(self, workload: Workload) -> Path:
        return self.cache / workload.name / "requests"

    def model(self, workload: Workload, contender: Contender) -> Path:
        is_own = contender.rewrites or contender.packages
        return self._folder(workload, contender) / "model" if is_own else self.original(workload)

    def plan(self, workload: Workload, contender: Contender) -> Path:
        return self._folder(workload, contender) / "plan.json"

    def cost(self, workload: Workload, contender: Contender) -> dict[str, float]:
        """The fields of a `Result` that say what preparing took. Replaying a plan leaves them alone."""
        path = self._folder(workload, contender) / "cost.json"
        return json.loads(path.read_text()) if path.exists() else {}

    def size_share(self, workload: Workload, contender: Contender) -> float | None:
        """The bytes of its model over those of the original. None where there is no such model."""
        own, original = (
            sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
            for folder in (self.model(workload, contender), self.original(workload))
        )
        return own / original if own and original else None

    def build(self, workload: Workload) -> None:
        """Exports the original, unless it is there. Raises `ProcessError` if that cannot be done."""
        if not workload.trains and not is_cached(workload, self.cache):
            run_module("benchmarks.workloads", workload.name, "--cache", self.cache)

    def prepare(self, jobs: Iterable[Job]) -> dict[tuple[str, str], str]:
        """Makes what each contender loads. Returns the failures, by the names of workload and contender."""
        failures = {}
        by_folder: dict[Path, list[Job]] = {}
        for job in jobs:
            by_folder.setdefault(self._folder(*job), []).append(job)

        def attempt(alike: list[Job]) -> None:
            try:
                self._prepare(*alike[0])
            except ProcessError as error:
                failures.update(
                    {(workload.name, contender.name): str(error) for workload, contender in alike}
                )

        alone, together = [], []
        for alike in by_folder.values():
            (alone if self._must_time(*alike[0]) else together).append(alike)
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(attempt, together))
        for alike in alone:  # Timing needs the machine to itself.
            attempt(alike)
        return failures

    def _folder(self, workload: Workload, contender: Contender) -> Path:
        if (
            contender.packages
        ):  # Another runtime fixes the shapes as it loads, so a conversion fits any batch.
            return self.cache / (workload.model_of or workload.name) / "optimized" / contender.name
        name = f"{contender.name}-onednn-{self.onednn}" if self.onednn else contender.name
        return self.cache / workload.name / "optimized" / name

    def _must_time(self, workload: Workload, contender: Contender) -> bool:
        is_timed = contender.tunes if workload.trains else contender.is_timed
        return is_timed and (self.reuse == "nothing" or not self.plan(workload, contender).exists())

    def _prepare(self, workload: Workload, contender: Contender) -> None:
        if workload.trains and contender.precision != FLOAT32:
            raise ProcessError(f"{contender.precision} is for stored models")
        if contender.packages:
            self._convert(workload, contender)
        elif workload.trains:
            if self._must_time(workload, contender):
                self._tune_training(workload, contender)
        elif contender.rewrites and not (self.reuse == "models" and self.model(workload, contender).exists()):
            self._optimize(workload, contender)

    def _convert(self, workload: Workload, contender: Contender) -> None:
        if workload.trains:
            raise ProcessError("it does not train")
        if contender.name not in INSTALLED:
            raise ProcessError("it is not installed: pip install '.[benchmark]'")
        folder, model = self._folder(workload, contender), self.model(workload, contender)
        refusal, unfinished = folder / "refusal.txt", folder / "unfinished"
        if self.reuse != "nothing" and refusal.exists():
            raise ProcessError(refusal.read_text())
        if self.reuse != "nothing" and model.exists():
            return
        _empty(folder)
        owner = WORKLOADS[workload.model_of] if workload.model_of else workload
        module = contender.runner.partition(":")[0]
        narrow = [f"--{contender.precision}"] * (contender.precision != FLOAT32)
        try:
            done = run_module(module, self.original(owner), self.samples(owner), unfinished, *narrow)
        except ProcessError as error:
            if str(error).startswith(DOES_NOT_CONVERT):  # A crash may not come again, but this will.
                refusal.write_text(str(error))
            raise
        unfinished.rename(model)
        _write_cost(folder, done.seconds, done.peak_megabytes)

    def _tune_training(self, workload: Workload, contender: Contender) -> None:
        folder, start = self._folder(workload, contender), time.perf_counter()
        _empty(folder)
        with contextlib.closing(worker_for(contender, onednn=self.onednn)) as worker:
            job = workload, self.budget, self.plan(workload, contender)
            worker.request("tune_training", *job, timeout=self.budget + REPLY_SECONDS)
            _write_cost(folder, time.perf_counter() - start, worker.request("peak_megabytes"))

    def _optimize(self, workload: Workload, contender: Contender) -> None:
        folder, model = self._folder(workload, contender), self.model(workload, contender)
        replays = contender.is_timed and not self._must_time(workload, contender)
        flags: list[object] = ["--samples", self.samples(workload), *["--freeze"] * contender.freezes]
        flags += ["--no-xla"] * (not contender.compiles)
        flags += ["--precision", contender.precision] * (contender.precision != FLOAT32)
        if replays:
            flags += ["--plan", self.plan(workload, contender)]
            shutil.rmtree(model, ignore_errors=True)
        else:
            flags += ["--save-plan", self.plan(workload, contender)] if contender.is_timed else ["--no-tune"]
            flags += ["--tune", "--budget", self.budget] if contender.tunes else []
            _empty(folder)
        done = run_module(
            "tf_jit_passes", "optimize", self.original(workload), model, *flags, onednn=self.onednn
        )
        if not replays:
            (folder / "summary.txt").write_text(done.printed)
            _write_cost(folder, done.seconds, done.peak_megabytes)


def _empty(folder: Path) -> None:
    """What is stale goes first, so that no later run takes it for the result of this one."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)


def _write_cost(folder: Path, seconds: float, megabytes: float) -> None:
    cost = {"preparation_seconds": seconds, "preparation_megabytes": megabytes}
    (folder / "cost.json").write_text(json.dumps(cost))
