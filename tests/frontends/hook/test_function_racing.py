"""By default a hot version is raced against the original trace. The clock here is a made-up one."""

import json
import threading
from collections import Counter

import pytest
import tensorflow as tf

import tf_jit_passes
from tests.frontends.live import ANY_ROWS, polynomial, tensor
from tests.frontends.tuning import kept
from tests.support import assert_same
from tf_jit_passes.frontends.hook import rewrite, versions, watch

pytestmark = pytest.mark.usefixtures("measuring")
X = tensor(2, 3) / 4


class Clock:
    """Only calls of the sides move it, each by its `seconds`."""

    def __init__(self):
        self.now, self.calls, self.seconds = 0.0, Counter(), {"version": 0.5, "original": 0.25}

    def side(self, name, runnable=None):
        def call(args):
            self.calls[name] += 1
            self.now += self.seconds[name]
            return runnable and runnable.call_preflattened(args)

        return type("Side", (), {"call_preflattened": staticmethod(call)})

    def watched(self, version=None, original=None, report=lambda *_: None):
        rival = watch.Rival(lambda: self.side("original", original), report)
        return watch.Watched(self.side("version", version), [rival], 1)

    def with_rivals(self, version, rivals, _):
        def timed(name, rival):
            return rival._replace(load=lambda: (found := rival.load()) and self.side(name, found))

        return watch.Watched(self.side("version", version), map(timed, ("original", "around"), rivals), 1)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(watch, "perf_counter", lambda: clock.now)
    monkeypatch.setattr(versions, "Watched", clock.with_rivals)
    return clock


def call(function, times, *args):
    return [function(*args) for _ in range(times)]


@pytest.mark.parametrize("seconds", [1e-3, 0.05, 1])
@pytest.mark.parametrize("slowdown", [0.5, 0.9, 1, 1.1, 2])
def test_the_faster_side_stays_and_the_race_costs_under_two_percent(clock, seconds, slowdown):
    clock.seconds, verdicts = {"version": seconds, "original": seconds * slowdown}, []
    watched = clock.watched(report=lambda wins, *_: verdicts.append(wins))
    while not verdicts:
        watched.call_preflattened(())
    assert clock.now > 50 and clock.calls["original"] * seconds * (slowdown - 1) < 0.021 * clock.now
    clock.calls.clear()
    call(lambda: watched.call_preflattened(()), 50)
    assert verdicts == [slowdown < 1] and clock.calls == {"original" if slowdown < 1 else "version": 50}


def test_threads_lose_no_call_and_decide_once(clock):
    clock.seconds, verdicts, seen = {"version": 1, "original": 1}, [], []
    side = type("Side", (), {"call_preflattened": staticmethod(lambda args: seen.extend(args))})
    watched = clock.watched(side, side, report=lambda *_: verdicts.append(1))
    work = [lambda: [watched.call_preflattened([n]) for n in range(2000)]] * 4
    threads = [threading.Thread(target=target) for target in work]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert Counter(seen) == dict.fromkeys(range(2000), 4) and verdicts == [1]


def test_asynchronous_calls_are_waited_for_only_in_the_race(clock, monkeypatch):
    waits = []
    monkeypatch.setattr(tf.config.experimental, "get_synchronous_execution", lambda: False)
    monkeypatch.setattr(tf.test.experimental, "sync_devices", lambda: waits.append(clock.calls.total()))
    watched = clock.watched()
    call(lambda: watched.call_preflattened(()), 300)
    assert min(waits) > 200 and max(waits) < 250


@pytest.mark.parametrize("original_seconds", [0.25, 1])
def test_training_is_unchanged_and_the_decision_is_told(clock, original_seconds, tmp_path):
    def train(decorator):
        total = tf.Variable(tf.zeros_like(X))
        step = decorator(lambda x: total.assign_add(polynomial(x)))
        return call(step, 230, X), step

    clock.seconds["original"], plan = original_seconds, tmp_path / "plan.json"
    actual, step = train(tf_jit_passes.function(save_plan=plan))
    assert_same(train(tf.function)[0], actual)
    report, loses = step.get_concrete_function(X).report, original_seconds < 0.5
    assert (kept(report), report.cluster_count) == (("untouched", 0) if loses else ("estimated", 1))
    assert ("Nothing was faster" if loses else "Faster: 2.00x") in str(tf_jit_passes.explain(step))
    assert json.loads(plan.read_text())["decisions"][0].get("untouched", False) == loses


@pytest.mark.parametrize(
    ("original", "around", "winner"),
    [(1, 0.25, "around"), (0.4, 0.25, "around"), (1, 0.8, "version"), (0.25, 0.4, "original")],
)
def test_a_plan_with_the_products_outside_is_timed_next(clock, original, around, winner, tmp_path):
    def train(decorator, times):
        weights = tf.Variable(tensor(3, 3) / 4)
        step = decorator(
            lambda x: weights.assign_add(polynomial(polynomial(x) / 4 @ weights)[:1] * tf.eye(3) / 1e4)
        )
        return call(step, times, X), step

    clock.seconds, plan = {"version": 0.5, "original": original, "around": around}, tmp_path / "plan.json"
    actual, step = train(tf_jit_passes.function(save_plan=plan), 560)
    assert_same(train(tf.function, 560)[0], actual)
    assert clock.calls["around"]
    clock.calls.clear()
    step(X)
    assert clock.calls == {winner: 1}
    names = {
        "around": ("clustering: around_kernels", 2),
        "version": ("estimated", 1),
        "original": ("untouched", 0),
    }
    report = step.get_concrete_function(X).report
    assert (kept(report), report.cluster_count) == names[winner]
    assert report.tuning.speedup == pytest.approx(original / clock.seconds[winner] * (winner != "original"))
    replayed = train(tf_jit_passes.function(plan=plan), 1)[1]
    assert replayed.get_concrete_function(X).report.cluster_count == names[winner][1]


def test_each_bucket_has_its_own_race(clock):
    hooked, batches = (
        tf_jit_passes.function(polynomial, ANY_ROWS),
        [tensor(n, 3) / 4 for n in range(200, 212)],
    )
    for batch in batches * 24:
        assert_same(polynomial(batch.numpy()), hooked(batch))
    assert hooked.get_concrete_function().report.notes == [
        "polynomial(up to 211,3) has 1 cluster.",
        "After timing, polynomial(up to 211,3) runs the original trace, which was faster.",
    ]


def test_each_shape_has_its_own_race(clock):
    hooked = tf_jit_passes.function(polynomial, input_signature=ANY_ROWS)
    hooked(X)
    call(hooked, 240, tensor(5, 3) / 4)
    (note,) = hooked.get_concrete_function().report.notes
    assert note == "After timing, polynomial(5,3) runs the original trace, which was faster."


@pytest.mark.parametrize(
    "how",
    [{"tune": False}, {"verify": False}, {"jit_compile": True}, {"cost_model": False}, {"relaxed": True}],
)
def test_a_program_that_asks_for_its_version_keeps_it(clock, how):
    hooked = tf_jit_passes.function(polynomial, **how)
    hooked(X)
    assert hooked.get_concrete_function(X).plan.clusters and not clock.calls


def seeded(x):
    return polynomial(x + tf.random.uniform([2, 3], 0, 0.1, seed=1))


def uneven_strides(x):
    """TensorFlow's own CPU kernel refuses them."""
    image = polynomial(x)[None, :, :, None]
    return polynomial(tf.nn.depthwise_conv2d(image, tf.fill([2, 2, 1, 1], 0.1), [1, 1, 2, 1], "SAME"))


@pytest.mark.parametrize(
    ("func", "why"),
    [(seeded, "seeded random"), (uneven_strides, "as it was traced"), (polynomial, "determinism")],
)
def test_where_the_original_cannot_take_over_the_report_says_why(clock, monkeypatch, func, why):
    monkeypatch.setattr(rewrite, "is_deterministic", lambda: why == "determinism")
    hooked = tf_jit_passes.function(func)
    call(hooked, 210, X)
    (note,) = hooked.get_concrete_function(X).report.notes
    assert why in note and not clock.calls["original"]
