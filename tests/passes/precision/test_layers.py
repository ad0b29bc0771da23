"""Each kind of layer in a narrow format: compiled, and in TensorFlow's kernels for other sizes."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import answering, assert_same, building, feed, optimize, session, values
from tf_jit_passes.graph import all_node_defs

HLO_TYPES = {"int8": "s8[", "bfloat16": "bf16["}


def convolution(taps, **how):
    return lambda x: tf.nn.conv2d(x, values(*taps, 32, 128), **{"strides": 1, "padding": "SAME", **how})


# By name: the shape of the input, and the layer.
LAYERS = {
    "product": ((8, 64), lambda x: x @ values(64, 96)),
    "transposed": ((6, 64), lambda x: tf.matmul(x, values(96, 64), transpose_b=True)),
    "one row": ((1, 768), lambda x: x @ values(768, 384)),
    "sequence": ((3, 5, 64), lambda x: tf.matmul(x, values(64, 96))),
    "heads": ((3, 5, 64), lambda x: tf.einsum("bsd,dhk->bshk", x, values(64, 4, 24))),
    "joined heads": ((3, 5, 4, 16), lambda x: tf.einsum("bshk,hkd->bsd", x, values(4, 16, 96))),
    "3x3": ((2, 7, 6, 32), convolution((3, 3))),
    "strided": ((2, 8, 7, 32), convolution((3, 2), strides=2)),
    "dilated": ((2, 9, 8, 32), convolution((3, 3), dilations=2, padding="VALID")),
    "strided 1x1": ((2, 7, 6, 32), convolution((1, 1), strides=2)),
    "margins": ((2, 5, 6, 32), convolution((1, 3), padding=[[0, 0], [1, 2], [0, 1], [0, 0]])),
}
FURTHER = [(name, "int8", "plain") for name in ("transposed", "sequence", "heads", "joined heads", "dilated")]
FURTHER += [("strided 1x1", "int8", "plain"), ("margins", "int8", "plain"), ("strided", "int8", "turned")]
FURTHER += [("3x3", "bfloat16", "plain"), ("one row", "int8", "plain"), ("one row", "bfloat16", "streamed")]


def graph_of(compute, shape, dtype=tf.float32):
    with building() as graph:
        tf.identity(compute(feed("x", (None, *shape[1:]), dtype)), name="y")
    return graph.as_graph_def()


def narrowed(graph_def, x, precision="int8", kernel="plain"):
    form = "int8_wide" if precision == "int8" and len(x) == 1 else precision
    passes = answering({"precision": f"{form} {kernel}"})
    how = {"verify": True, "min_cluster_size": 1, "passes": passes}
    return optimize(graph_def, ["y"], samples={"x": x}, precision=precision, **how)


def results(graph_def, *inputs):
    with session(graph_def) as sess:
        return [sess.run("y:0", {"x:0": x}) for x in inputs]


def error(expected, actual):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def large_types(graph_def):
    tensors = (node.attr["value"].tensor for node in all_node_defs(graph_def) if node.op == "Const")
    return [tf.as_dtype(tensor.dtype).name for tensor in tensors if tensor.ByteSize() >= 4096]


def check_layer(name, precision, kernel, last_compiled):
    shape, compute = LAYERS[name]
    original, x = graph_of(compute, shape), values(*shape, seed=1)
    result = narrowed(original, x, precision, kernel)
    assert [layer.kernel for layer in result.report.plan.layers] == [kernel]
    assert large_types(result.graph_def) == [precision]
    assert result.report.verification.clusters_run and HLO_TYPES[precision] in last_compiled()
    assert (" dot(" in last_compiled()) == (kernel != "streamed")

    # A batch of another size is not compiled, and its other rows are far larger.
    batch, spoiled = np.concatenate([x, 1e3 * x, x]), x.copy()
    spoiled[0].flat[0], spoiled[-1].flat[1] = np.nan, np.inf
    expected, special = results(original, x, spoiled)
    compiled, native, empty, *shown = results(
        result.graph_def, x, batch, x[:0], spoiled, np.concatenate([spoiled, x])
    )
    assert 1e-4 < error(expected, compiled) < 0.02
    assert_same(compiled, native[: len(x)])
    assert empty.shape == (0, *expected.shape[1:])
    for actual in shown:
        assert not np.isfinite(actual[: len(x)][~np.isfinite(special)]).any()
        assert_same(compiled[1:-1], actual[1 : len(x) - 1])


@pytest.mark.parametrize(
    "case",
    [
        ("product", "int8", "plain"),
        ("product", "bfloat16", "turned"),
        ("one row", "int8", "streamed"),
        ("strided", "int8", "plain"),
    ],
    ids=" ".join,
)
def test_a_narrow_layer_is_close_and_its_rows_are_independent(case, last_compiled):
    check_layer(*case, last_compiled)


@pytest.mark.parametrize("case", FURTHER, ids=" ".join)
def test_further_layers(case, last_compiled):
    check_layer(*case, last_compiled)


def test_a_table_keeps_small_rows_accurate_and_refuses_a_bad_position():
    table = values(200, 32) * np.logspace(-6, 6, 200, dtype=np.float32)[:, None]
    table[7] = 0
    ids = np.array([0, 199, 7, 50], np.int32)
    result = narrowed(graph_of(lambda x: tf.gather(table, x), ids.shape, tf.int32), ids)
    assert large_types(result.graph_def) == ["int8"]
    (rows,) = results(result.graph_def, ids)
    assert (np.abs(rows - table[ids]).max(1) <= np.abs(table[ids]).max(1) / 253).all()
    with pytest.raises(tf.errors.InvalidArgumentError, match="200"):
        results(result.graph_def, ids + 1)


def test_weights_that_a_loop_both_looks_up_and_multiplies_are_stored_once(last_compiled):
    def compute(x):
        table = tf.constant(values(96, 64) / 8)

        def step(count, state):
            mixed = state[:, :64] + tf.gather(table, count)
            return count + 1, tf.tanh(tf.matmul(mixed, table, transpose_b=True))

        return tf.while_loop(lambda count, _: count < 3, step, [0, x])[1]

    x = values(4, 96, seed=1)
    original = graph_of(compute, x.shape)
    result = narrowed(original, x)
    assert large_types(result.graph_def) == ["int8"] and "s8[" in last_compiled()
    for pair in zip(results(original, x, x[:3]), results(result.graph_def, x, x[:3]), strict=True):
        assert 1e-4 < error(*pair) < 0.03


def with_infinity(x):
    weights = values(64, 96)
    weights[0, 0] = np.inf
    return x @ weights


def also_summed(x):
    weights = tf.constant(values(64, 96))
    return x @ weights + tf.reduce_sum(weights * x[0, 0])


@pytest.mark.parametrize(
    ("compute", "why"), [(with_infinity, "a weight is not finite"), (also_summed, "Mul reads its weights")]
)
def test_a_layer_that_cannot_be_narrow_says_why(compute, why):
    x = values(6, 64, seed=1)
    original = graph_of(compute, x.shape)
    result = narrowed(original, x)
    (layer,) = result.report.plan.layers
    assert layer.precision == "float32" and why in layer.reason
    assert_same(results(original, x), results(result.graph_def, x))
