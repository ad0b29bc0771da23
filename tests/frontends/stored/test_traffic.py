"""Requests whose sizes vary, given as samples, as ranges, or not at all."""

import numpy as np
import pytest
import tensorflow as tf

import tf_jit_passes
from tests.support import assert_same, building, feed, optimize, session, values
from tf_jit_passes import InputError
from tf_jit_passes.cli.main import main
from tf_jit_passes.models.examples import Examples, Input
from tf_jit_passes.models.profiles import choose_profiles
from tf_jit_passes.passes.xla import masks
from tf_jit_passes.report.summary import summary

TABLE, WEIGHTS = values(50, 8, seed=1), values(8, 8, seed=2)
RANGES = {"ids": (range(1, 3), range(5, 9))}


def embedder():
    """Attention over the tokens, and a mean that counts them."""
    with building() as graph:
        ids, mask = (feed(name, (None, None), tf.int32) for name in ("ids", "mask"))
        x = tf.gather(TABLE, ids) @ WEIGHTS
        x = tf.nn.softmax(tf.matmul(x, x, transpose_b=True) / 8) @ x
        tf.reduce_mean(tf.tanh(x) * tf.cast(mask, tf.float32)[..., None], 1, name="y")
    return graph.as_graph_def()


def request(batch, length):
    rng = np.random.default_rng([batch, length])
    return {key: rng.integers(0, top, (batch, length), np.int32) for key, top in (("ids", 50), ("mask", 2))}


def compare(graph_def, result, requests):
    with session(graph_def) as plain, session(result.graph_def) as fast:
        for arrays in requests:
            feeds = {f"{key}:0": array for key, array in arrays.items()}
            assert_same(plain.run("y:0", feeds), fast.run("y:0", feeds))


def covered(result):
    return {own.input: (list(own.least), list(own.most)) for own in result.report.ranges}


@pytest.mark.parametrize(
    "given", [{"shapes": RANGES}, {"samples": [request(1, 5), request(2, 6), request(1, 8)]}]
)
def test_every_size_in_the_range_is_compiled_and_no_other(given, compilations):
    graph_def = embedder()
    result = optimize(graph_def, ["y"], **given)
    assert covered(result) == {"ids": ([1, 5], [2, 8]), "mask": ([1, 5], [2, 8])}
    assert "Sizes covered: ids=1..2,5..8 mask=1..2,5..8." in summary(result.report)
    compare(graph_def, result, [request(3, 6), request(1, 9), request(0, 6)])
    assert compilations() == 0
    compare(graph_def, result, [request(2, 7)])
    assert compilations() == 1
    compare(graph_def, result, [request(batch, length) for batch in (1, 2) for length in range(5, 9)])
    assert 1 <= compilations() - 1 <= len(result.report.plan.clusters[0].shapes) < 8


def test_with_a_sample_a_range_for_one_input_takes_the_others_along():
    result = optimize(embedder(), ["y"], samples=request(1, 6), shapes=RANGES)
    assert covered(result) == {"ids": ([1, 5], [2, 8]), "mask": ([1, 5], [2, 8])}


def test_a_few_samples_get_a_few_buckets_that_cover_the_sizes_between_them():
    def buckets(pairs):
        examples = Examples([("a sample", request(*pair)) for pair in pairs])
        inputs = [Input("ids", ("ids",), tf.int32.as_datatype_enum, (-1, -1))]
        return [ids for (ids,) in choose_profiles(examples, inputs).shapes]

    few, many = buckets([(1, 8), (8, 128)]), buckets([(1 + n % 8, n) for n in range(8, 129)])
    assert len(few) <= 12 < 20 <= len(many)
    assert all(any(batch == 8 and n <= length <= 2 * n for batch, length in few) for n in range(8, 129))


def test_a_mask_of_another_length_keeps_its_error():
    result = optimize(embedder(), ["y"], shapes=RANGES)
    with session(result.graph_def) as fast, pytest.raises(tf.errors.InvalidArgumentError, match="shapes"):
        fast.run("y:0", {"ids:0": request(2, 7)["ids"], "mask:0": request(2, 6)["mask"]})


def test_each_stated_shape_runs_compiled(compilations):
    pairs = [(batch, length) for batch in (1, 2, 4, 8) for length in (16, 32, 64, 128)]
    result = optimize(embedder(), ["y"], shapes={"ids": pairs})
    assert len(result.report.plan.clusters[0].shapes) == 16 and not result.report.shapes_without_gain


def test_a_stated_shape_that_is_not_compiled_is_named():
    with building() as graph:
        x = feed("x", (None, 64))
        for _ in range(3):
            x = tf.abs(x) * x + 1
        tf.identity(x, name="y")
    report = optimize(graph, ["y"], shapes={"x": [(1, 64), (4096, 64)]}, cost_model=True).report
    assert report.cluster_count == 1 and list(report.shapes_without_gain) == ["x=1,64"]
    assert "Not all is compiled for x=1,64, since no gain is expected there" in summary(report)


def test_a_call_whose_padding_would_cost_more_than_it_saves_runs_the_original_ops(monkeypatch, compilations):
    monkeypatch.setattr("tf_jit_passes.analysis.padding.buckets._LENGTH_STEPS", 1)
    with building() as graph:
        x = feed("x", (1, None, 256))
        for seed in range(3):
            x = tf.abs(x @ (values(256, 256, seed=seed) / 16))
            x = (x * x + 1) * (x - 2) / (x + 3)
        tf.identity(x, name="y")
    samples = [{"x": values(1, length, 256)} for length in (*range(130, 136), *range(250, 256))]
    result = optimize(graph, ["y"], samples=samples, cost_model=True)
    assert result.report.samples_compiled_share == 0.5
    compare(graph.as_graph_def(), result, samples[:6])
    assert compilations() == 0
    compare(graph.as_graph_def(), result, samples[6:])
    assert compilations() == 1


def test_nothing_is_compiled_for_a_guessed_length():
    report = optimize(embedder(), ["y"], cost_model=True).report
    assert (report.cluster_count, report.compiled_share) == (0, 0)
    assert "Nothing is compiled for a guessed length" in summary(report)


def test_lengths_that_cannot_be_padded_are_compiled_as_they_come(compilations):
    with building() as graph:
        x = feed("x", (None, None, 8))
        tf.tanh(tf.nn.conv1d(x, values(3, 8, 8), 2, "SAME") + 1, name="y")
    samples = [{"x": values(batch, length, 8)} for batch in (1, 4) for length in (6, 9)]
    result = optimize(graph, ["y"], samples=samples)
    assert result.report.compiled_share > 0.9
    compare(graph.as_graph_def(), result, [{"x": values(3, 7, 8)}])
    assert compilations() == 0
    compare(graph.as_graph_def(), result, [{"x": values(3, 9, 8)}])
    assert compilations() == 1


@pytest.mark.parametrize(
    "given", [{"shapes": RANGES}, {"samples": [request(1, 5), request(1, 5), request(2, 8)]}]
)
def test_a_plan_holds_the_traffic(given, tmp_path):
    graph_def, plan = embedder(), tmp_path / "plan.json"
    first = optimize(graph_def, ["y"], save_plan=plan, **given)
    assert optimize(graph_def, ["y"], plan=plan).graph_def == first.graph_def
    with pytest.raises(InputError, match="the plan was made for"):
        optimize(graph_def, ["y"], plan=plan, shapes={"ids": (range(1, 3), range(5, 10))})


def test_the_command_takes_ranges(tmp_path, capsys):
    source = tmp_path / "model.pb"
    source.write_bytes(embedder().SerializeToString())
    command = ["optimize", str(source), str(tmp_path / "fast.pb"), "--no-cost-model", "--no-verify"]
    assert main([*command, "--shape", "ids=1..2,5..8"]) == 0
    assert "Sizes covered: ids=1..2,5..8" in capsys.readouterr().out


@pytest.mark.parametrize("span", [range(5, 5), range(2, 9, 2), range(-1, 4), range(1, 2**40)])
def test_a_range_that_makes_no_sense_is_refused(span):
    with pytest.raises(InputError, match="input 'ids'"):
        tf_jit_passes.optimize_graph_def(embedder(), ["y"], shapes={"ids": (1, span)})


def test_verification_runs_a_padded_size_though_each_sample_has_its_own_bucket(monkeypatch):
    monkeypatch.setattr(masks._Masker, "_overwritten", lambda self, tensor, mask: tensor)
    with building() as graph:
        tf.reduce_sum(tf.cos(feed(shape=(None,))), name="y")
    result = optimize(
        graph, ["y"], samples=[{"x": values(100)}, {"x": values(105)}], verify=True, bisect=False
    )
    assert result.report.plan.withdrawals
    compare(graph.as_graph_def(), result, [{"x": values(103)}])


def test_ranges_of_several_ranks_are_compiled_as_exact_shapes():
    with building() as graph:
        tf.tanh(tf.sin(feed(shape=None)), name="y")
    result = optimize(graph, ["y"], shapes={"x": [(range(2, 4),), (1, range(2, 4))]})
    assert set(result.report.plan.clusters[0].shapes) == {"x:0[2]", "x:0[3]", "x:0[1,2]", "x:0[1,3]"}
