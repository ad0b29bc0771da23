"""`precision=` on whole models: the budget, the race with float32, plans, `verify` and `explain`."""

import numpy as np
import pytest
import tensorflow as tf

import tf_jit_passes
from tests.support import assert_runs_alike, building, feed, run, uncompilable, values
from tf_jit_passes import InputError, MismatchError, Verdict
from tf_jit_passes.cli import exit_codes
from tf_jit_passes.cli.main import main
from tf_jit_passes.frontends.stored import tune
from tf_jit_passes.passes.precision.choosing import PRODUCTS, SLOWER, TABLES
from tf_jit_passes.report.summary import summary

WIDTH = 256
X = values(64, WIDTH, seed=9)


def chain_with(middle):
    with building() as graph:
        x = tf.tanh(tf.matmul(feed("x", X.shape), values(WIDTH, WIDTH) / 16, name="first"))
        x = tf.tanh(tf.matmul(x, middle, name="middle")[:, 1:-1])
        tf.tanh(tf.matmul(x, values(WIDTH - 2, WIDTH) / 16, name="last"), name="y")
    return graph.as_graph_def()


def fragile():
    """Two huge rows of the middle weights cancel, and leave few levels for the rest of each column."""
    graph_def, middle = chain_with(values(WIDTH, WIDTH, seed=1) / 16), values(WIDTH, WIDTH, seed=1) / 16
    first = values(WIDTH, WIDTH) / 16
    first[:, 1], middle[0], middle[1] = first[:, 0], 10, -10
    for node in graph_def.node:
        if (weights := {"first/b": first, "middle/b": middle}.get(node.name)) is not None:
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(weights))
    return graph_def


def robust():
    return chain_with(values(WIDTH, WIDTH, seed=1) / 16)


def optimize(graph_def, **how):
    return tf_jit_passes.optimize_graph_def(graph_def, ["y"], **{"samples": {"x": X}, **how})


def precisions(result):
    return {layer.node: layer.precision for layer in result.report.plan.layers}


def error(original, result, x):
    (expected,), (actual,) = (run(graph_def, "y:0", {"x:0": x}) for graph_def in (original, result.graph_def))
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def test_only_the_sensitive_layer_stays_float32_and_a_plan_repeats_that(tmp_path):
    result = optimize(fragile(), precision="int8", save_plan=tmp_path / "plan.json")
    assert optimize(fragile(), plan=tmp_path / "plan.json", verify=False).graph_def == result.graph_def
    assert precisions(result) == {"first": "int8", "middle": "float32", "last": "int8"}
    middle = result.report.plan.layers[1]
    assert middle.error_alone > 0.05 and "too much of the error" in middle.reason
    (accuracy,) = result.report.verification.checks[0].accuracies
    assert accuracy.error == pytest.approx(error(fragile(), result, X), rel=1e-3)
    assert 1e-3 < error(fragile(), result, values(64, WIDTH, seed=10)) < 0.05
    assert "2 layers in int8, 1 layer in float32" in summary(result.report)


def test_a_plan_is_refused_for_weights_that_it_is_too_coarse_for(tmp_path):
    optimize(robust(), precision="int8", save_plan=tmp_path / "plan.json")
    with pytest.raises(MismatchError, match=r"(?s)does not suit.*0\.05 is allowed"):
        optimize(fragile(), plan=tmp_path / "plan.json")


def test_a_narrow_product_is_compiled_though_it_is_a_small_part_of_the_work():
    with building() as graph:
        x = tf.tanh(-tf.tanh(tf.matmul(-feed("x", X.shape), values(WIDTH, WIDTH) / 16, name="first")))
        large = tf.tile(uncompilable(x), [16, 4])
        tf.matmul(large, large, name="y")
    result = optimize(graph.as_graph_def(), precision="int8")
    assert precisions(result) == {"first": "int8"} and result.report.verification.clusters_run


def test_a_budget_that_no_layer_meets_gives_the_float32_model():
    result = optimize(robust(), precision="bfloat16", max_error=1e-6)
    assert set(precisions(result).values()) == {"float32"}
    assert_runs_alike(robust(), result, "y:0", {"x:0": X})


@pytest.mark.parametrize(
    ("how", "why"),
    [
        ({"precision": "int8", "samples": None}, "needs --samples"),
        ({"precision": "int8", "verify": False}, "--no-verify"),
        ({"precision": "int8", "device": "gpu"}, "is for CPUs"),
        ({"precision": "int4"}, "not 'int4'"),
        ({"precision": "int8", "max_error": float("nan")}, "positive number"),
        ({"max_error": 0.1}, "the budget of --precision"),
    ],
)
def test_refusals(how, why):
    with pytest.raises(InputError, match=why):
        optimize(robust(), **how)


def test_a_live_function_takes_no_precision():
    with pytest.raises(InputError, match="for stored models"):
        tf_jit_passes.function(tf.tanh, precision="int8")


def save_encoder(folder):
    model = tf.Module()
    model.table = tf.Variable(values(2000, WIDTH))
    model.up, model.down = tf.Variable(values(WIDTH, 1024) / 16), tf.Variable(values(1024, WIDTH) / 32)

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32, "ids")], autograph=False)
    def serve(ids):
        x = tf.nn.relu(tf.gather(model.table, ids) @ model.up) @ model.down
        return {"embedding": tf.reduce_mean(tf.tanh(x), 1)}

    tf.saved_model.save(model, str(folder), serve)


def request(*shape):
    return np.random.default_rng(shape).integers(0, 2000, shape, np.int32)


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_varying_sizes_from_the_command_line(tmp_path, monkeypatch, capsys, compilations):
    monkeypatch.chdir(tmp_path)
    save_encoder(tmp_path / "model")
    (tmp_path / "requests").mkdir()
    for length in (40, 41, 43):
        np.savez(tmp_path / "requests" / f"{length}.npz", ids=request(2, length))

    def command(words):
        code, printed = main([*words.split(), "--samples", "requests"]), capsys.readouterr()
        return code, printed.out + printed.err

    assert "add --freeze" in command("optimize model small --precision int8")[1]
    code, printed = command("optimize model small --precision int8 --freeze --no-warm-up")
    assert code == exit_codes.OK and "3 layers in int8" in printed and "cosine similarity" in printed
    assert size_of(tmp_path / "small") < 0.35 * size_of(tmp_path / "model")

    original, small = (tf.saved_model.load(name) for name in ("model", "small"))
    for shape, is_compiled in [((5, 70), False), ((2, 42), True)]:
        before, ids = compilations(), request(*shape)
        expected, actual = (m.signatures["serving_default"](ids=ids)["embedding"] for m in (original, small))
        assert 1e-4 < np.linalg.norm(actual - expected) / np.linalg.norm(expected) < 0.03
        assert (compilations() > before) == is_compiled

    assert command("verify model small --max-error 0.05")[0] == exit_codes.OK
    code, printed = command("verify model small --max-error 0.001")
    assert code == exit_codes.DIFFERENT and "0.001 is allowed" in printed
    assert "3 tensors of weights in int8" in command("explain small")[1]


def test_explain_gives_each_layer_its_precision_and_the_reason():
    explanation = tf_jit_passes.explain(fragile(), ["y"], samples={"x": X}, precision="int8")
    assert "float32, since in int8 it would take too much" in str(explanation)
    assert "middle (MatMul, weights [256,256]); error alone" in str(explanation)
    assert "int8, since it saves memory" in str(explanation.why("first"))


@pytest.mark.parametrize(
    ("narrow_seconds", "expected"), [(1e-3, ["int8"] * 3), (3e-3, ["int8", "float32", "float32"])]
)
def test_the_race_with_float32(narrow_seconds, expected, tmp_path, monkeypatch, measuring):
    """Where narrow products are slower, the table still saves its memory."""

    def turn(variant):
        answers = getattr(variant, "_answers", None)
        is_exact = variant._space.request.settings.options.precision == "float32"
        if answers is None or is_exact or SLOWER in (answers.get((PRODUCTS, "")), answers.get((TABLES, ""))):
            return [4e-3 if answers is None else 2e-3]
        return [narrow_seconds]

    monkeypatch.setattr(tune._InWorker, "turn", turn)
    monkeypatch.setattr("tf_jit_passes.frontends.stored.decide._kernel_timer", lambda worker: None)
    save_encoder(tmp_path / "model")
    how = {"samples": {"ids": request(2, 40)}, "freeze": True, "precision": "int8"}
    report = tf_jit_passes.optimize_saved_model(tmp_path / "model", tmp_path / "small", **how).report
    assert [layer.precision for layer in report.plan.layers] == expected
    assert report.verification.verdict == Verdict.SAME
    assert report.tuning.speedup == pytest.approx(4e-3 / min(narrow_seconds, 2e-3))
