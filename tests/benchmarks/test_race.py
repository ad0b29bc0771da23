"""The harness with real worker processes, on tiny workloads."""

import dataclasses
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from benchmarks import optimizer_memory, race, startup, unseen_shapes
from benchmarks.harness.contenders import CONTENDERS, INSTALLED
from benchmarks.harness.field import Field
from benchmarks.harness.programs import run_python
from benchmarks.harness.store import Store
from benchmarks.harness.tensorflow_runner import COMPARED_STEPS
from benchmarks.harness.worker import has_onednn
from benchmarks.workloads import TRAFFIC, WORKLOADS, Workload
from benchmarks.workloads.cache import export, read_requests
from benchmarks.workloads.servable import Servable

OPTIONS = dataclasses.replace(WORKLOADS["black_scholes"], arguments={"options": 64})
TRAINING = dataclasses.replace(WORKLOADS["train_mlp"], arguments={"width": 8, "depth": 0})


@pytest.fixture(scope="module")
def field(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Field]:
    cache = tmp_path_factory.mktemp("cache")
    export(OPTIONS, cache)
    with Field([CONTENDERS["jit_compile"]], Store(cache)) as field:
        yield field


def export_function(body: Callable, samples: np.ndarray, folder: Path) -> None:
    function = tf.function(body, input_signature=[tf.TensorSpec([None], tf.as_dtype(samples.dtype), "x")])
    folder.mkdir()
    Servable(function, lambda rng: {"x": rng.permutation(samples)}).export(folder)


def test_every_contender_is_timed_and_compared(field: Field) -> None:
    row = race.race(field, OPTIONS, seconds=0)

    assert list(row) == ["plain", "jit_compile"]
    for result in row.values():
        assert result.failure is None
        assert result.calls >= race.FEWEST_ROUNDS
        assert result.difference < 1e-5
    assert "| Black-Scholes" in race.report({OPTIONS.name: row})


def test_order_rotates_and_idle_workers_are_stopped(field: Field) -> None:
    with field.running(OPTIONS):
        assert [field.in_turn(n)[0] for n in range(3)] == ["plain", "jit_compile", "plain"]
        for worker in field.workers.values():
            change = os.waitid(os.P_PID, worker.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            assert change.si_code == os.CLD_STOPPED


def test_training_starts_afresh_from_the_same_weights(field: Field) -> None:
    losses = []
    for _ in range(2):
        field.workers["plain"].request("load_training", TRAINING)
        losses.append(field.workers["plain"].request("first_call")[1]["loss"])

    assert len(losses[0]) == COMPARED_STEPS
    assert losses[0][8] < losses[0][0]  # the same batch, two passes later
    np.testing.assert_allclose(losses[0], losses[1], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "body", "message"),
    [
        ("refused", lambda x: {"y": tf.strings.to_number(tf.strings.as_string(x))}, "unsupported operations"),
        # XLA draws other numbers from the same seed.
        ("changed", lambda x: {"y": x * tf.random.stateless_uniform([8], [1, 2])}, "outputs differ"),
    ],
)
def test_a_failed_contender_gets_its_message_and_no_time(
    field: Field, name: str, body: Callable, message: str
) -> None:
    export_function(body, np.arange(8, dtype=np.float32), field.store.cache / name)

    row = race.race(field, Workload(name, name, builder=""), seconds=0)

    assert message in row["jit_compile"].failure
    assert row["jit_compile"].seconds is None
    assert row["plain"].failure is None


def test_each_unseen_shape_is_called_once(field: Field) -> None:
    row = unseen_shapes.measure(field, OPTIONS, shapes=2)

    assert [(result.calls, result.failure) for result in row.values()] == [(2, None), (2, None)]


@pytest.mark.parametrize("runtime", ["openvino", "onnxruntime"])
def test_another_runtime_serves_two_callers_at_another_batch_size(
    runtime: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    if runtime not in INSTALLED:
        pytest.skip(f"{runtime} is not installed")
    samples = np.linspace(-2, 2, 8, dtype=np.float32)
    export_function(lambda x: {"y": tf.nn.gelu(x), "x": tf.math.erfc(x)}, samples, tmp_path / "one")
    monkeypatch.setitem(WORKLOADS, "one", Workload("one", "one", builder=""))
    monkeypatch.setattr(Workload, "build", lambda _: {"x": np.tile(samples, 3)})
    batched = Workload("three", "three", builder="", model_of="one")
    export(batched, tmp_path)

    with Field([CONTENDERS[runtime]], Store(tmp_path), callers=2) as field:
        row = race.race(field, batched, seconds=0)

    assert [(result.failure, result.callers) for result in row.values()] == [(None, 2)] * 2
    assert row[runtime].difference < 1e-5
    assert row[runtime].calls >= 2 * race.FEWEST_ROUNDS
    assert row[runtime].preparation_megabytes > 100
    assert field.store.model(batched, CONTENDERS[runtime]).is_relative_to(tmp_path / "one")


@pytest.mark.parametrize("rival", ["jit_compile", "openvino", "onnxruntime"])
def test_traffic_is_timed_and_compared_on_other_requests_than_the_samples(
    rival: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    if rival not in INSTALLED:
        pytest.skip(f"{rival} is not installed")
    function = tf.function(lambda x: {"y": x * x}, input_signature=[tf.TensorSpec([None, 2], name="x")])
    servable = Servable(function, lambda rng: {"x": rng.random((rng.integers(1, 50), 2), np.float32)})
    workload = Workload("mix", "A mix", builder="", group=TRAFFIC, requests=5)
    monkeypatch.setitem(WORKLOADS, "mix", workload)
    monkeypatch.setattr(Workload, "build", lambda _: servable)
    export(workload, tmp_path)

    with Field([CONTENDERS[rival]], Store(tmp_path)) as field:
        row = race.race(field, workload, seconds=0)
        model = field.store.model(workload, CONTENDERS[rival])
        field.workers[rival].request("load_traffic", model, field.store.requests(workload))
        outputs = field.workers[rival].request("first_call")[1]

    samples, requests = map(read_requests, (field.store.samples(workload), field.store.requests(workload)))
    assert len(samples) == 5 and [len(s["x"]) for s in samples] != [len(r["x"]) for r in requests]
    for output, request in zip(outputs.values(), requests, strict=True):
        np.testing.assert_allclose(output, request["x"] ** 2, rtol=1e-6)
    assert [(result.failure, result.calls) for result in row.values()] == [(None, 5 * race.FEWEST_PASSES)] * 2
    assert "| p95, and warm-up | plain |" in race.report({"mix": row})


def test_a_lower_precision_reports_its_error_and_its_size(tmp_path: Path) -> None:
    table = tf.Variable(np.random.default_rng(0).normal(size=(4000, 64)).astype(np.float32))
    modes = [name for name in ("int8", "onnxruntime_int8") if name in INSTALLED]
    function = tf.function(
        lambda x: {"y": tf.gather(table, x)}, input_signature=[tf.TensorSpec([None], tf.int32, "x")]
    )
    (tmp_path / OPTIONS.name).mkdir()
    servable = Servable(function, lambda rng: {"x": rng.integers(0, 4000, 8, np.int32)}, [table])
    servable.export(tmp_path / OPTIONS.name)
    # Without timing, since the table must be narrow whatever the machine does.
    contenders = [dataclasses.replace(CONTENDERS[name], tunes=False) for name in modes]

    with Field(contenders, Store(tmp_path)) as field:
        row = race.race(field, OPTIONS, seconds=0)

    for result in map(row.get, modes):
        assert result.failure is None
        assert 1e-3 < result.error < 0.05 and result.size_share < 0.35
    assert "| Error, and share of the size on disk | int8 |" in race.report({OPTIONS.name: row})


def test_a_timed_plan_is_replayed_and_keeps_the_cost_of_timing_it(field: Field) -> None:
    frozen, store = CONTENDERS["frozen"], dataclasses.replace(field.store, reuse="plans")
    files = store.plan(OPTIONS, frozen), store.model(OPTIONS, frozen) / "saved_model.pb"
    runs = []
    for _ in range(2):
        assert store.prepare([(OPTIONS, frozen)]) == {}
        runs.append([store.cost(OPTIONS, frozen), *(file.stat().st_mtime_ns for file in files)])

    assert [first == second for first, second in zip(*runs, strict=True)] == [True, True, False]
    assert runs[0][0].keys() == {"preparation_seconds", "preparation_megabytes"}


def test_a_program_s_memory_includes_that_of_its_children() -> None:
    hold = "import subprocess, sys, time; held = b'x' * (200 << 20)"
    program = f"{hold}; subprocess.run([sys.executable, '-c', sys.argv[1]])"

    assert 400 < run_python(["-c", program, f"{hold}; time.sleep(1)"], os.environ).peak_megabytes < 500


def test_onednn_is_switched_off_whatever_the_caller_has(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "1")

    assert not has_onednn("off")


def test_memory_is_measured_in_a_session(field: Field) -> None:
    row = startup.measure(field.store, OPTIONS, [], session=True)

    assert row["plain"].peak_megabytes > 100
    assert "Peak memory in a Session, as a multiple of `plain`" in startup.report({OPTIONS.name: row})


def test_the_optimizers_memory_grows_with_a_graphs_constants(tmp_path: Path) -> None:
    small, large = (
        optimizer_memory.peak_megabytes(optimizer_memory.save_constants(size, tmp_path), "--no-verify")
        for size in (4, 104)
    )

    assert large - small > 100


def test_a_dead_worker_fails_alone(field: Field) -> None:
    with field.running(OPTIONS) as row:
        field.workers["jit_compile"].process.kill()
        assert field.request("jit_compile", "take_turn", 0) is None
    assert "exited with -9" in row["jit_compile"].failure
    assert row["plain"].failure is None
    assert field.workers["jit_compile"].process is None  # so the next request starts one


def test_a_model_that_ignores_its_input_is_refused(tmp_path: Path) -> None:
    with pytest.raises(ValueError, match="output y changes by only"):
        export_function(lambda x: {"y": 1 + 1e-6 * x}, np.arange(8, dtype=np.float32), tmp_path / "flat")
