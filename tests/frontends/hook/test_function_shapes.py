"""The hook compiles a bounded number of shapes, and keeps random streams while it does."""

import pytest
import tensorflow as tf

from tests.frontends.live import ANY_ROWS, hook, tensor, wave
from tests.support import assert_same
from tf_jit_passes.frontends.compile_limits import OFTEN
from tf_jit_passes.frontends.hook import budget

pytestmark = pytest.mark.filterwarnings("error:.*runs unchanged")

TRACING = {
    "retracing": {},
    "relaxed": {"reduce_retracing": True},
    "signature": {"input_signature": ANY_ROWS},
    "any rank": {"input_signature": [tf.TensorSpec(None)]},
}


@pytest.mark.parametrize("tracing", TRACING)
def test_the_first_shape_compiles_then_a_few_frequent_ones(tracing, compilations, monkeypatch):
    monkeypatch.setattr(budget, "MOST_SHAPES", 3)
    scale = 2.0 + list(TRACING).index(tracing)  # Equal clusters would share their compilations.
    function = hook(lambda x: wave(x * scale), **TRACING[tracing])

    def call(rows, times):
        for _ in range(times):
            assert_same(wave(tensor(rows, 3) * scale), function(tensor(rows, 3)))
        return compilations()

    assert [call(rows, 1) for rows in range(1, 7)] == [1] * 6
    assert (call(2, OFTEN - 2), call(2, 1)) == (1, 2)
    assert [call(rows, OFTEN) for rows in (3, 4, 5, 1, 2)] == [3] * 5


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["inline", "called"])
def test_an_op_whose_shape_alone_is_read_keeps_its_error(wrap):
    def step(ids, x):
        return wave(x) * tf.ones(tf.shape(tf.gather(tensor(5, 3), ids)))

    function = hook(wrap(step), input_signature=[tf.TensorSpec([None], tf.int32), *ANY_ROWS])
    assert_same(wave(tensor(2, 3)), function([1, 2], tensor(2, 3)))
    with pytest.raises(tf.errors.InvalidArgumentError, match="not in"):
        function([1, 9], tensor(2, 3))


def branch_for_equal_rows(x, y):
    equal = tf.shape(x)[0] == tf.shape(y)[0]
    return tf.cond(equal, lambda: tf.reduce_sum(x * y + y), lambda: tf.reduce_sum(x * x + x)) * 2


def loop_that_broadcasts(x, y):
    return tf.while_loop(lambda _: True, lambda x: [tf.tanh(x * y) + y], [x], maximum_iterations=3)


def seeded_branch(x, y):
    return branch_for_equal_rows(x, y) * tf.random.uniform([], seed=2)


@pytest.mark.parametrize(
    ("body", "rows"), [(branch_for_equal_rows, 2), (seeded_branch, 2), (loop_that_broadcasts, 1)]
)
def test_any_shape_takes_shapes_for_which_xla_refuses_the_control_flow(body, rows, compilations):
    def results(function):
        return [function(tensor(a, 3), tensor(b, 3)) for a, b in ((2, 2), (rows, 3))]

    want = results(tf.function(body, ANY_ROWS * 2))
    assert_same(want, results(hook(body, ANY_ROWS * 2, jit_compile=True)))
    assert compilations() >= 2


def test_a_plain_function_that_retraces_around_it_is_bounded_too(compilations, monkeypatch):
    monkeypatch.setattr(budget, "MOST_SHAPES", 2)
    inner = hook(lambda x: wave(x * 7), input_signature=ANY_ROWS)
    outer = tf.function(lambda x: inner(x))
    for rows in range(2, 6):
        assert_same(wave(tensor(rows, 3) * 7), outer(tensor(rows, 3)))
    assert compilations() == 2


@pytest.mark.parametrize("tracing", ["retracing", "signature"])
def test_a_seeded_stream_goes_on_when_a_shape_becomes_frequent(tracing, compilations):
    def noisy(x):
        return wave(x + tf.random.uniform([3], seed=3)) * len(tracing)

    def draws(decorator):
        function = decorator(noisy, **TRACING[tracing])
        return [function(tensor(rows, 3)) for rows in [1, 2] * (OFTEN + 2)]

    assert_same(draws(tf.function), draws(hook))
    assert compilations() >= 1


def test_two_equal_functions_do_not_share_a_seeded_stream(compilations):
    def noisy(x):
        return wave(x * tf.random.normal([4], seed=5))

    def draws(decorator):
        functions = [decorator(noisy), decorator(noisy)]
        return [function(tensor(4)) for function in functions * 2]

    assert_same(draws(tf.function), draws(hook))
    assert compilations() == 1


def test_the_definition_guards_the_shapes_met_so_far():
    function = hook(wave, input_signature=ANY_ROWS)
    for rows in [5] + [6] * OFTEN + [7]:
        function(tensor(rows, 3))
    (cluster,) = function.get_concrete_function().plan.clusters
    assert cluster.shapes == ["x:0[5,3]", "x:0[6,3]"]
