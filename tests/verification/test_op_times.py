"""A trace tells the ops that ran from the clusters that ran."""

import tensorflow as tf

from tests.support import building, chain, feed, optimize, uncompilable
from tf_jit_passes.frontends.stored.workload import Workload
from tf_jit_passes.models.files import models_of
from tf_jit_passes.verification.op_times import CLUSTERS, op_times


def times(graph_def, original):
    return op_times(models_of(graph_def)[0], Workload.of(original).tasks()[0])


def test_each_op_counts_once():
    with building() as graph:
        first = chain(tf.nn.softmax(feed("x", [None, 3])), "a")
        tf.linalg.svd(tf.cond(feed("flag", (), tf.bool), lambda: uncompilable(first), lambda: -first))
    original = graph.as_graph_def()
    before, after = times(original, original), times(optimize(original).graph_def, original)
    assert before["Softmax"] > 0 and CLUSTERS not in before
    assert after[CLUSTERS] > 0 and after["Svd"] > 0
    assert not any(op in after for op in ("Softmax", "StatelessIf", "PartitionedCall"))


def test_a_model_that_fails_has_no_times():
    with building() as graph:
        tf.debugging.check_numerics(feed() / 0, "never finite")
    assert times(graph.as_graph_def(), graph.as_graph_def()) == {}
