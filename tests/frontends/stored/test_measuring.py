"""What `optimize` does by default: the race, the options that limit it, and the next step."""

import json
import tempfile

import pytest
import tensorflow as tf

import tf_jit_passes
from tests.frontends.live import polynomial
from tests.frontends.tuning import kept
from tests.support import assert_runs_alike, assert_same, building, feed, miscompile, values
from tf_jit_passes import Verdict
from tf_jit_passes.frontends.stored import decide, tune
from tf_jit_passes.frontends.stored.attempt import Request
from tf_jit_passes.report.summary import summary
from tf_jit_passes.tuning import kernel_times
from tf_jit_passes.tuning.remote_model import new_worker

pytestmark = pytest.mark.usefixtures("measuring")
X = values(2, 3) / 4


@pytest.fixture(scope="module")
def worker():
    """One process for all tests, since each would import TensorFlow."""
    worker = new_worker(tf_jit_passes.Options())
    close, worker.close = worker.close, lambda: None
    yield worker
    close()


@pytest.fixture
def seconds(monkeypatch, worker):
    """The time of a call, by plan. Every plan is really loaded, run and compared."""
    table = {"untouched": 4e-3, "estimated": 2e-3, "whole": 3e-3, "none": 3e-3}

    def turn(variant):
        answers = getattr(variant, "_answers", None)
        name = "untouched" if answers is None else answers.get(("clustering", ""), "estimated")
        return [table[name]] * len(variant._space.calls)

    monkeypatch.setattr(tune._InWorker, "turn", turn)
    monkeypatch.setattr(decide, "new_worker", lambda options: worker)
    return table


def graph_of(compute=polynomial, shape=(2, 3), dtype=tf.float32):
    with building() as graph:
        tf.identity(compute(feed("x", shape, dtype)), name="y")
    return graph.as_graph_def()


def optimize(graph_def, **how):
    return tf_jit_passes.optimize_graph_def(graph_def, ["y"], **how)


def tried(report):
    return [candidate.name.removeprefix("clustering: ") for candidate in report.tuning.candidates]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model, folder = tf.Module(), tmp_path_factory.mktemp("measuring") / "model"
    model.weights = tf.Variable(values(3))
    serve = tf.function(lambda x: {"y": polynomial(x * model.weights)}, autograph=False)
    concrete = serve.get_concrete_function(tf.TensorSpec([None, 3], name="x"))
    tf.saved_model.save(model, str(folder), {"serve": concrete, "serving_default": concrete})
    return folder


def test_the_winner_is_built_once_and_compared_once(seconds, monkeypatch):
    done = []
    for name in ("attempt", "compare"):
        method = getattr(Request, name)
        monkeypatch.setattr(Request, name, lambda *a, name=name, run=method: done.append(name) or run(*a))
    seconds["none"] = 1e-3
    result = optimize(graph_of())
    assert (tried(result.report), result.report.cluster_count) == (["untouched", "estimated", "none"], 0)
    assert done == ["attempt", "attempt", "compare"] and result.report.verification.verdict == Verdict.SAME
    assert summary(result.report).startswith("Faster: 4.00x, from 4.00 ms to 1.00 ms a call")


def test_a_cluster_that_the_estimates_missed_is_found_saved_and_explained(seconds, tmp_path):
    source, plan = graph_of(lambda x: tf.cumsum(tf.cumsum(tf.cumsum(-x))), (512, 512)), tmp_path / "plan.json"
    assert not optimize(source, tune=False, verify=False).report.cluster_count
    seconds["whole"] = 1e-3
    result = optimize(source, save_plan=plan)
    assert (tried(result.report), result.report.cluster_count) == (["untouched", "estimated", "whole"], 1)
    assert tf_jit_passes.explain(source, ["y"]).report.plan.clusters == result.report.plan.clusters
    seconds.clear()
    assert optimize(source, plan=plan).graph_def == result.graph_def


def test_timed_kernels_go_into_the_plan(seconds, monkeypatch, tmp_path):
    monkeypatch.setenv(kernel_times.CACHE_VARIABLE, str(tmp_path))
    monkeypatch.setattr(kernel_times, "time_kernels", lambda forms: {f: 0.5**i for i, f in enumerate(forms)})
    source, plan = (
        graph_of(lambda x: tf.tanh(x @ values(512, 512) + 1) * x, (48, 512)),
        tmp_path / "plan.json",
    )
    result = optimize(source, cost_model=False, save_plan=plan)
    assert json.loads(plan.read_text())["decisions"][0]["answers"]
    assert optimize(source, plan=plan, verify=False).graph_def == result.graph_def
    assert optimize(source, cost_model=False, verify=False).graph_def != result.graph_def


def test_a_model_is_frozen_unless_that_is_slower(seconds, saved, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    how = {"samples": {"x": X}, "freeze": True, "overwrite": True, "warm_up": False}
    seconds.update(untouched=1e-3, none=1e-3)
    report = tf_jit_passes.optimize_saved_model(saved, tmp_path / "fast", **how).report
    assert kept(report) == "clustering: none" and "Froze 1 variable" in summary(report)
    assert [timing.call for timing in report.tuning.timings] == ["serving_default x=2,3"]
    seconds["none"] = 2e-3
    report = tf_jit_passes.optimize_saved_model(saved, tmp_path / "fast", **how).report
    assert summary(report).startswith("Nothing was faster, so the model stays as it came, at 1.00 ms a call")
    assert "Not frozen" in summary(report) and [path.name for path in tmp_path.iterdir()] == ["fast"]
    models = [tf.saved_model.load(str(folder)) for folder in (saved, tmp_path / "fast")]
    assert_same(*(model.signatures["serve"](x=tf.constant(X)) for model in models))


@pytest.mark.parametrize(
    ("how", "flag"),
    [
        ({"cost_model": False}, "--no-cost-model"),
        ({"passes": "mark,encapsulate"}, "--passes"),
        ({"fuel": 1000}, "--fuel"),
        ({"bisect": True}, "--bisect"),
        ({"any_shape": True}, "--any-shape"),
        ({"pad_batch": True}, "--pad-batch"),
    ],
)
def test_an_option_that_asks_for_a_result_gets_it(seconds, how, flag):
    seconds.update(untouched=1e-3, none=1e-4)
    result = optimize(graph_of(), **how)
    assert (
        result.report.cluster_count and result.graph_def == optimize(graph_of(), tune=False, **how).graph_def
    )
    first, second, *_ = summary(result.report).splitlines()
    assert first.startswith("Slower: 0.50x") and second.endswith(f"{flag} asks for it")


def test_guessed_sizes_do_not_cost_the_rewrites(seconds):
    seconds["untouched"] = 1e-3
    report = optimize(graph_of(shape=(None, 3))).report
    assert (kept(report), report.next_step.flag) == ("estimated", "--samples")


def test_made_up_inputs_decide_nothing_where_they_pick_the_path(seconds):
    seconds["untouched"] = 1e-3
    source = graph_of(lambda x: tf.cond(x[0, 0] > 9, lambda: polynomial(x), lambda: x))
    report = optimize(source).report
    assert (tried(report), kept(report)) == (["untouched", "estimated"], "estimated")
    assert report.next_step.flag == "--samples"
    assert optimize(source, samples={"x": X}).graph_def == source
    assert "Nothing was faster" in str(tf_jit_passes.explain(source, ["y"], samples={"x": X}))


def test_made_up_ids_are_enough_to_keep_the_original(seconds):
    seconds["untouched"] = 1e-3
    source = graph_of(lambda ids: polynomial(tf.gather(values(50) / 4, ids)), dtype=tf.int32)
    assert optimize(source, tune=False).report.plan.clusters[0].checked_nodes
    assert optimize(source).graph_def == source


def test_chance_is_no_difference(seconds, tmp_path):
    serve = tf.function(lambda x: polynomial(x) + tf.random.uniform([2, 3]), autograph=False)
    tf.saved_model.save(tf.Module(), str(tmp_path / "m"), serve.get_concrete_function(tf.TensorSpec([2, 3])))
    report = tf_jit_passes.optimize_saved_model(tmp_path / "m", tmp_path / "fast", warm_up=False).report
    assert kept(report) == "estimated" and not report.plan.withdrawals


def test_a_rewrite_at_fault_is_withdrawn_and_the_rest_is_timed(seconds, monkeypatch):
    miscompile(monkeypatch)
    source = graph_of(lambda x: tf.sin(polynomial(x), name="wave"))
    result = optimize(source, samples={"x": X})
    assert [w.node for w in result.report.plan.withdrawals] == ["wave"]
    assert (kept(result.report), result.report.cluster_count) == ("estimated", 1)
    assert_runs_alike(source, result, "y:0", {"x:0": X})


def test_ctrl_c_writes_nothing(seconds, saved, tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(tune._InWorker, "turn", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tf_jit_passes.optimize_saved_model(saved, tmp_path / "fast")
    assert not list(tmp_path.iterdir())


def test_a_model_that_cannot_be_timed_gets_the_estimates_and_a_reason(seconds):
    def picky(x):
        return polynomial(tf.debugging.check_numerics(tf.math.log(x - 100), "too small"))

    def on_gpu(x):
        with tf.device("/GPU:0"):
            return polynomial(x)

    for compute, why in [(picky, "give --samples"), (on_gpu, "names a GPU")]:
        result = optimize(graph_of(compute))
        assert result.graph_def == optimize(graph_of(compute), tune=False).graph_def
        assert why in summary(result.report).splitlines()[0]
        assert (result.report.next_step.flag == "--samples") == (compute is picky)


@pytest.mark.parametrize("is_served", [False, True])
def test_a_gpu_counts_only_in_what_a_signature_calls(seconds, tmp_path, is_served):
    def on_gpu(x):
        with tf.device("/GPU:0"):
            return x + 1

    model, spec = tf.Module(), tf.TensorSpec([2, 3], name="x")
    model.train = tf.function(on_gpu, [spec], autograph=False)
    serve = tf.function(lambda x: polynomial(model.train(x) if is_served else x), [spec], autograph=False)
    tf.saved_model.save(model, str(tmp_path / "model"), serve)
    seconds["untouched"] = 1e-3
    report = tf_jit_passes.optimize_saved_model(tmp_path / "model", tmp_path / "fast", samples=X).report
    assert ("names a GPU" in summary(report)) == is_served
    assert report.plan.untouched != is_served


@pytest.mark.parametrize("how", [{"tune": False}, {"verify": False}])
def test_timing_can_be_turned_off(monkeypatch, how):
    monkeypatch.setattr(decide, "new_worker", None)
    assert summary(optimize(graph_of(), **how).report).startswith("Not timed")


@pytest.mark.parametrize(
    ("how", "flag"),
    [
        ({}, "--samples"),
        ({"samples": {"x": X}}, "--freeze"),
        ({"samples": {"x": X}, "trainable": True}, ""),
        ({"samples": {"x": X}, "freeze": True}, ""),
    ],
)
def test_the_next_step_follows_from_the_model(saved, tmp_path, how, flag):
    report = tf_jit_passes.optimize_saved_model(saved, tmp_path / "fast", verify=False, **how).report
    assert report.next_step.flag == flag
    assert summary(report).splitlines()[-1].startswith(f"Next, try {flag}:" if flag else "TensorFlow Serving")
