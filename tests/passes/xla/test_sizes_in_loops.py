"""XLA needs a size as a constant, also inside a loop or a branch, and after one."""

import pytest
import tensorflow as tf

from tests.passes.xla.bounded import WIDTH, batch_of, sequences
from tests.support import assert_runs_alike, optimize


def twice(step, *state):
    return tf.while_loop(lambda i, *_: i < 2, lambda i, *rest: (i + 1, *step(*rest)), (0, *state))[1:]


def shaped(x, length):
    return tf.reshape(tf.tanh(x), [-1, length, WIDTH])


def in_a_branch(x, length):
    index = tf.cast(tf.reduce_sum(x) > 0, tf.int32)
    return tf.switch_case(index, [lambda: shaped(x, length), lambda: shaped(-x, length)])


USES = {
    "in a loop": lambda x, length: twice(lambda y: [shaped(y, length)], x),
    "in a branch": in_a_branch,
    "after a loop": lambda x, length: shaped(*twice(lambda y, n: [-y, n], x, length)),
    "measured on each pass": lambda x, length: twice(lambda y, n: [shaped(y, n), tf.shape(y)[1]], x, length),
}


@pytest.mark.parametrize("use", USES)
def test_a_size_stays_a_constant(use, compilations):
    graph, padded, fetches = sequences(lambda x: USES[use](x, tf.shape(x)[1]))
    exact = optimize(graph, ["y"], shapes={"x": (2, 5, WIDTH)})
    for result in (padded, exact):
        assert use == "measured on each pass" or len(result.report.plan.clusters) == 1
        before = compilations()
        assert_runs_alike(graph, result, fetches, batch_of(2, 5))
        assert compilations() > before
