"""Where sizes keep changing, the hook compiles a few buckets, and their padding never shows."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tf_jit_passes
from tests.frontends.live import ALL_LEGAL, ANY_ROWS, hook, tensor, wave
from tests.support import assert_same
from tf_jit_passes.frontends.compile_limits import MOST_SHAPES, OFTEN
from tf_jit_passes.frontends.hook import budget, rewrite
from tf_jit_passes.frontends.hook.ranges import Ranges

pytestmark = pytest.mark.filterwarnings("error:.*runs unchanged", "ignore:.*mask")
# One or two buckets hold them all. The odd ones come later, and are new to the function then.
EVEN, ODD = [*range(200, 220, 2)] * 4, [*range(201, 218, 2)]


def notes(function):
    return list(function.get_concrete_function().report.notes)


def calls(function, rows):
    return [function(tensor(n, 3, seed=n)) for n in rows]


@pytest.fixture
def plans(monkeypatch):
    """Those of the buckets that have been compiled."""
    found, draft = [], rewrite.Rewriter.draft

    def recording(self, specialization, settings):
        result = draft(self, specialization, settings)
        found.extend([result.report.plan] * bool(specialization.bucket))
        return result

    monkeypatch.setattr(rewrite.Rewriter, "draft", recording)
    return found


def test_a_training_step_keeps_its_statistics_and_its_random_stream(compilations, plans):
    def train(decorator):
        weights, average = tf.Variable(tensor(3, 3)), tf.Variable(tf.zeros(3))
        seed = tf.Variable([1, 2], dtype=tf.int64)

        def step(x):
            with tf.GradientTape() as tape:
                y = tf.tanh(x @ weights + 1)
                mean = tf.reduce_mean(y, 0)
                y = tf.nn.experimental.stateless_dropout(y - mean, 0.3, seed.assign_add([0, 1]))
                loss = tf.reduce_mean(tf.nn.softmax(y, 0) * x)
            weights.assign_sub(tape.gradient(loss, weights))
            average.assign(0.9 * average + 0.1 * mean)
            return loss, y

        function = decorator(step, ANY_ROWS)
        earlier, before = calls(function, EVEN), compilations()
        later = calls(function, ODD)
        assert compilations() == before
        return earlier, later, [variable.numpy() for variable in (weights, average, seed)]

    assert_same(train(tf.function), train(hook))
    (plan,) = plans
    (padded,) = [cluster for cluster in plan.clusters if cluster.pads_batch]
    assert {"matmul", "Softmax"} <= set(padded.nodes) and compilations() >= 2


def test_the_number_of_buckets_is_bounded(compilations, monkeypatch, plans):
    monkeypatch.setattr(budget, "MOST_BUCKETS", 2)

    def body(x):
        return wave(x - tf.reduce_max(x, 0))

    function, rows = hook(body, ANY_ROWS), np.random.default_rng(0).integers(1, 400, 200)
    assert_same(calls(body, rows), calls(function, rows))
    assert (len(plans), compilations()) == (2, 3)
    assert [note.partition(" to ")[0] for note in notes(function)] == ["body(up"] * 2


def test_calls_that_no_bucket_holds_get_the_original_results_and_errors(plans):
    def body(x, y):
        return tf.reduce_sum(wave(x * y), 0)

    function = hook(body, ANY_ROWS * 2)
    for a, b in [*zip(EVEN, EVEN, strict=True), (205, 1), (0, 0), (3, 3), (900, 900)]:
        assert_same(body(tensor(a, 3), tensor(b, 3)), function(tensor(a, 3), tensor(b, 3)))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"Incompatible shapes|broadcastable"):
        function(tensor(205, 3), tensor(206, 3))
    assert len(plans) == 1


def test_a_frequent_shape_among_them_is_not_padded():
    function = hook(lambda x: wave(x * 11), ANY_ROWS)
    calls(function, EVEN + [205] * OFTEN)
    (cluster,) = function.get_concrete_function().plan.clusters
    assert cluster.shapes == ["x:0[200,3]", "x:0[205,3]"]


def test_exact_shapes_are_compiled_too_where_much_cannot_be_padded(monkeypatch):
    monkeypatch.setattr(budget, "MOST_SHAPES", 2)
    function = hook(lambda x: wave(tf.roll(x, 1, 0)), ANY_ROWS)
    calls(function, EVEN * 3)
    (cluster,) = function.get_concrete_function().plan.clusters
    assert cluster.shapes == ["x:0[200,3]", "x:0[202,3]"]


SOURCES = {
    "a slice": (lambda x: tf.tanh(x)[1:], True),
    "a product of sizes": (lambda x: tf.reshape(tf.tanh(x) @ tf.transpose(x), [-1]), True),
    "a size that depends on data": (lambda x: tf.boolean_mask(x, x[:, 0] > 0), False),
    "a slice that some calls cut short": (lambda x: tf.tanh(x)[:210], False),
}


@pytest.mark.parametrize("source", SOURCES)
def test_noise_is_drawn_early_only_if_its_shape_is_certain(source, plans):
    compute, is_early = SOURCES[source]

    def body(x):
        y = compute(x)
        return wave(y + tf.random.stateless_normal(tf.shape(y), [1, 2]))

    assert_same(calls(body, EVEN + ODD), calls(hook(body, ANY_ROWS), EVEN + ODD))
    assert [any(each.kind == "early_draw" for each in plan.rewrites) for plan in plans] == [is_early]


def test_an_op_that_only_gives_noise_its_shape_still_fails(plans):
    def body(ids):
        return wave(tf.random.stateless_normal(tf.shape(tf.gather(tensor(4, 3), ids)), [1, 2]))

    function = hook(body, [tf.TensorSpec([None], tf.int32)])
    for rows in EVEN:
        function(tf.fill([rows], 3))
    with pytest.raises(tf.errors.InvalidArgumentError, match="is not in"):
        function(tf.fill([205], 4))
    assert len(plans) == 1


def test_a_few_shapes_get_no_bucket():
    ranges = Ranges()
    assert not any(ranges.meet(((n,),)) for n in [*range(1, MOST_SHAPES + 1)] * 50)


def test_buckets_follow_traffic_that_moves_and_are_at_least_half_full():
    ranges, rng = Ranges(), np.random.default_rng(0)
    for low, high in ((5, 20), (100, 400)):
        sizes = zip(rng.integers(1, 9, 600).tolist(), rng.integers(low, high, 600).tolist(), strict=True)
        met = [(shapes, ranges.meet(shapes)) for shapes in (((b, n), (b, n + 1)) for b, n in sizes)]
        held = [(shapes, bucket) for shapes, bucket in met[300:] if bucket]
        assert len(held) > 270
        for ((batch, length), _), bucket in held:
            rows, columns = bucket.shapes[0]
            assert batch <= rows and length <= columns and rows * columns <= 2 * batch * length
            assert not bucket.filled_by(((batch, length), (batch, length + 2)))


def test_a_keras_model_fits_on_batches_of_many_lengths(plans):
    def fit(prepare):
        keras.utils.set_random_seed(6)
        ids = keras.Input((None,), dtype="int32")
        x = layers.Dropout(0.2)(
            layers.Embedding(9, 8, mask_zero=True, embeddings_initializer="he_normal")(ids)
        )
        x = layers.LayerNormalization(center=False)(
            x + layers.MultiHeadAttention(2, 4, dropout=0.2, use_bias=False)(x, x)
        )
        x = layers.GlobalAveragePooling1D()(layers.BatchNormalization()(x))
        model = prepare(keras.Model(ids, layers.Dense(2)(x)))
        model.compile(keras.optimizers.SGD(0.05), "mse", jit_compile=False)
        rng = np.random.default_rng(0)
        sizes = itertools.product((4, 4, 3, 4, 4), range(50, 62))
        batches = [(rng.integers(0, 9, size), rng.normal(size=(size[0], 2))) for size in sizes]
        history = model.fit(
            (b for b in batches), shuffle=False, steps_per_epoch=len(batches), verbose=0
        ).history
        return history["loss"], [variable.numpy() for variable in model.variables]

    assert_same(fit(lambda model: model), fit(lambda model: tf_jit_passes.hook_keras(model, **ALL_LEGAL)))
    assert plans and all(any(cluster.pads_batch for cluster in plan.clusters) for plan in plans)
