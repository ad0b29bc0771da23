"""Decisions only. Whether they are fast is for the benchmarks to say."""

import pytest
import tensorflow as tf

from tests.support import assert_runs_alike, building, clusters, feed, optimize, reason, uncompilable, values


def arithmetic(x, prefix="a", length=6):
    for index in range(length):
        x = tf.add(x * x, 0.25, name=f"{prefix}{index}") * 0.1
    return x


def decide(graph, **options):
    return optimize(graph, cost_model=True, min_cluster_size=None, **options)


def test_arithmetic_on_large_tensors_is_compiled(compilations):
    with building() as graph:
        arithmetic(feed(shape=[256, 1024]))
    result = decide(graph)
    (cluster,) = result.report.plan.clusters
    assert cluster.estimated_compiled_microseconds < cluster.estimated_plain_microseconds
    assert result.report.compiled_share == 1
    assert_runs_alike(graph, result, "mul_11:0", {"x:0": values(256, 1024)})
    assert compilations() == 1


def test_a_few_tiny_ops_do_not_pay_for_the_call_unless_the_target_is_a_gpu():
    with building() as graph:
        arithmetic(feed())
    result = decide(graph)
    assert (reason(result, "a0"), result.report.serving_flag) == ("NO_GAIN", "")
    on_gpu = decide(graph, device="gpu").report
    assert (on_gpu.cluster_count, on_gpu.serving_flag) == (1, "--xla_gpu_compilation_enabled=true")
    assert "unmeasured" in " ".join(on_gpu.notes)


def test_only_the_shapes_that_pay_are_compiled():
    with building() as graph:
        arithmetic(feed(shape=[None, 1024]))
    report = decide(graph, samples=[{"x": values(rows, 1024)} for rows in (1, 256)]).report
    buckets = report.plan.clusters[0].shapes
    assert "x:0[256,1024]" in buckets and "x:0[1,1024]" not in buckets
    assert "x=1,1024" in report.shapes_without_gain
    assert report.samples_compiled_share == 0.5


@pytest.mark.parametrize(
    "convolve",
    [
        lambda x: tf.nn.depthwise_conv2d(x, values(11, 11, 32, 1), [1] * 4, "SAME", name="conv"),
        lambda x: tf.nn.conv2d(x, values(3, 3, 4, 32), 1, "SAME", name="conv"),
    ],
    ids=["depthwise with too many taps to lower", "grouped"],
)
def test_a_kernel_that_xla_runs_badly_stays_with_its_bias_and_activation(convolve):
    with building() as graph:
        features = convolve(tf.abs(arithmetic(feed(shape=[1, 64, 64, 32]))))
        arithmetic(tf.nn.relu(tf.nn.bias_add(features, values(32), name="bias"), name="relu"), "b")
    result = decide(graph)
    assert {reason(result, name) for name in ("conv", "bias", "relu")} == {"FASTER_IN_TENSORFLOW"}
    assert clusters(result, "a0 b0") == ["a0", "b0"]


def test_a_depthwise_convolution_that_is_lowered_does_not_cut_the_cluster():
    with building() as graph:
        image = tf.abs(arithmetic(feed(shape=[1, 64, 64, 32])))
        arithmetic(tf.nn.depthwise_conv2d(image, values(3, 3, 32, 1), [1] * 4, "SAME", name="conv"), "b")
    assert clusters(decide(graph), "a0 conv b0") == ["a0 b0 conv"]


def test_a_long_chain_of_tanh_is_left_to_tensorflow():
    with building() as graph:
        x = feed(shape=[256, 1024])
        for _ in range(10):
            x = tf.tanh(x * 1.01)
    assert decide(graph).report.cluster_count == 0


def test_a_gain_that_vanishes_beside_the_rest_is_not_worth_compiling():
    with building() as graph:
        x = uncompilable(arithmetic(feed(shape=[64, 1024])))
        tf.linalg.inv(tf.tile(x, [16, 1]) @ feed("w", [1024, 1024]))
    result = decide(graph)
    assert reason(result, "a0") == "NO_GAIN"


def test_work_on_weights_is_left_for_tensorflow_to_fold():
    with building() as graph:
        scale = tf.math.rsqrt(tf.constant(values(256, 1024)) ** 2 + 1, name="scale")
        arithmetic(feed(shape=[256, 1024]) * scale)
    result = decide(graph)
    assert (reason(result, "scale"), result.report.cluster_count) == ("CONSTANT", 1)
