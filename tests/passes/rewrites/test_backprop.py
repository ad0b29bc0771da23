"""A loop and its gradient are compiled together, and give TensorFlow's gradients."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tf_jit_passes
from tests.frontends.live import ALL_LEGAL, hook, tensor
from tests.support import assert_same

pytestmark = pytest.mark.filterwarnings("error:.*runs unchanged", "ignore:.*mask")


def recurrent(x, w):
    return tf.scan(lambda h, item: tf.tanh(tf.matmul(h + item, w)), x, tf.zeros_like(tf.reduce_sum(x, 0)))


def indexed(x, w):
    """Its counter starts at 1, and it reads two items of one list."""
    items = tf.TensorArray(tf.float32, tf.shape(x)[0]).unstack(x)

    def step(t, h):
        return t + 1, tf.sin(h @ w) * items.read(t) + items.read(t - 1)

    return tf.while_loop(lambda t, _: t < tf.shape(x)[0], step, (1, tf.reduce_sum(x, 0)))[1]


def growing(x, w):
    def step(t, h):
        return t + 1, tf.concat([h, tf.tanh(h @ w)], 0)

    shapes = tf.TensorShape([]), tf.TensorShape([None, 3])
    return tf.while_loop(lambda t, _: t < 3, step, (0, tf.reduce_sum(x, 0)), shapes)[1]


def branching(x, w):
    def step(h, item):
        return tf.cond(tf.reduce_sum(item) > 0, lambda: tf.tanh(h @ w), lambda: h * item)

    return tf.scan(step, x, tf.reduce_sum(x, 0))


def nested(x, w):
    return tf.scan(lambda h, item: tf.reduce_sum(recurrent(x, w), 0) * h + item, x, tf.reduce_sum(x, 0))


def ending_early(x, w):
    step = lambda h: [h * 2 + tf.tanh(h @ w) ** 2 + 1]  # noqa: E731
    return tf.while_loop(lambda h: tf.reduce_sum(h) < 50, step, [tf.reduce_sum(x * x, 0)])[0]


def gradients_of(forward):
    def gradients(x, w):
        with tf.GradientTape() as tape:
            tape.watch((x, w))
            loss = tf.reduce_sum(tf.sin(forward(x, w)))
        return loss, *tape.gradient(loss, (x, w))

    return gradients


def kinds_of(function, *args):
    return {rewrite.kind for rewrite in function.get_concrete_function(*args).plan.rewrites}


@pytest.mark.parametrize("forward", [recurrent, indexed])
def test_both_loops_are_compiled(forward, compilations):
    body, args = gradients_of(forward), (tensor(5, 2, 3), tensor(3, 3))
    hooked = hook(body)
    assert_same(tf.function(body)(*args), hooked(*args))
    concrete = hooked.get_concrete_function(*args)
    loops = {op.name for op in concrete.graph.get_operations() if op.type.endswith("While")}
    assert len(loops) == 2 and loops <= {name for cluster in concrete.plan.clusters for name in cluster.nodes}
    assert kinds_of(hooked, *args) >= {"pair_loops", "sink_product"} and compilations()


@pytest.mark.parametrize("forward", [recurrent, indexed])
@pytest.mark.parametrize("steps", [0, 1])
def test_a_loop_may_run_once_or_never(forward, steps):
    body, args = gradients_of(forward), (tensor(steps, 2, 3), tensor(3, 3))
    signature = [tf.TensorSpec([None, 2, 3]), tf.TensorSpec([3, 3])]
    assert_same(tf.function(body, signature)(*args), hook(body, signature)(*args))


@pytest.mark.parametrize(
    ("forward", "is_paired"), [(growing, True), (branching, True), (nested, True), (ending_early, False)]
)
def test_other_loops_keep_their_gradients(forward, is_paired):
    body, args = gradients_of(forward), (tensor(3, 2, 3) / 2, tensor(3, 3))
    hooked = hook(body)
    assert_same(tf.function(body)(*args), hooked(*args))
    assert ("pair_loops" in kinds_of(hooked, *args)) == is_paired


def test_a_gradient_of_a_gradient_is_unchanged():
    body = gradients_of(lambda x, w: gradients_of(recurrent)(x, w)[2])
    args = tensor(3, 2, 3), tensor(3, 3)
    assert_same(tf.function(body)(*args), hook(body)(*args))


def test_each_pass_keeps_the_value_that_a_variable_had_in_it():
    def results(decorator):
        scale = tf.Variable(tensor(3, 3))

        def step(h, item):
            scale.assign(scale * 0.9)
            return tf.tanh(h @ scale + item)

        body = decorator(gradients_of(lambda x, w: tf.scan(step, x, x[0] @ w)))
        return body(tensor(4, 2, 3), tensor(3, 3)), scale.read_value()

    assert_same(results(tf.function), results(hook))


STACKS = {
    "lstm": lambda: [layers.LSTM(4, dropout=0.3, recurrent_dropout=0.3)],
    "stacked": lambda: [
        layers.GRU(4, dropout=0.3, return_sequences=True),
        layers.Dropout(0.2),
        layers.LSTM(3),
    ],
    "bidirectional": lambda: [layers.Bidirectional(layers.SimpleRNN(4, dropout=0.3))],
}


def recurrent_model(stack):
    keras.utils.set_random_seed(5)
    embedding = layers.Embedding(9, 5, mask_zero=True, embeddings_initializer="glorot_normal")
    model = keras.Sequential([keras.Input((None,), dtype="int32"), embedding, *stack(), layers.Dense(2)])
    model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=False)
    return model


def trained(model, lengths):
    rng = np.random.default_rng(0)
    batches = [(rng.integers(0, 9, (3, n)), rng.normal(size=(3, 2))) for n in lengths]
    return [model.train_on_batch(*batch) for batch in batches], [v.numpy() for v in model.variables]


@pytest.mark.parametrize("stack", STACKS)
def test_masked_layers_train_with_the_same_dropout(stack, compilations):
    model = tf_jit_passes.hook_keras(recurrent_model(STACKS[stack]), **ALL_LEGAL)
    assert_same(trained(recurrent_model(STACKS[stack]), [6] * 3), trained(model, [6] * 3))
    plan = tf_jit_passes.explain(model).report.plan
    assert not [entry for entry in plan.left_out if entry.op.endswith("While")]
    assert "pair_loops" in {rewrite.kind for rewrite in plan.rewrites} and compilations()


def test_a_layer_trains_on_padded_lengths(compilations, last_compiled):
    lengths = [*range(20, 30)] * 5
    model = tf_jit_passes.hook_keras(recurrent_model(STACKS["lstm"]), **ALL_LEGAL)
    assert_same(trained(recurrent_model(STACKS["lstm"]), lengths), trained(model, lengths))
    report = tf_jit_passes.explain(model).report
    assert any("up to" in note and "has 0" not in note for note in report.notes)
    assert compilations() > 1 and last_compiled().count(" while(") >= 2
