"""What the HTML report says first, and what it advises."""

import numpy as np
import pytest
import tensorflow as tf

import tf_jit_passes
from tests.report.browser import Keys, explain, needs_browser, small_graph
from tests.support import building, chain, feed, uncompilable

pytestmark = needs_browser


def test_advice_fits_the_place_of_a_node(show):
    with building() as graph:
        spectrum = tf.raw_ops.AudioSpectrogram(input=feed("sound", [64, 1]), window_size=32, stride=16)
        x = chain(tf.raw_ops.Mfcc(spectrogram=spectrum, sample_rate=16000, name="first"), "a")
        x = chain(uncompilable(x, "middle"), "b")
        ids = tf.strings.as_string(tf.cast(x, tf.int32), name="from_numbers")
        words = tf.strings.join([ids, feed("word", (), tf.string)], name="from_input")
        x = chain(tf.cast(tf.strings.to_hash_bucket_fast(words, 9), tf.float32), "c")
        tf.unique(tf.reshape(uncompilable(x, "last"), [-1]), name="distinct")
        tf.constant("a message", name="message")
    page = show(explain(graph.as_graph_def()).to_html())
    for name, advice in {
        "first": "Nothing to do: it runs before",
        "middle": "move it to the start or end",
        "from_numbers": "The model makes these strings itself",
        "from_input": "Turn strings into numbers",
        "message": "Nothing to do",
        "distinct": "The values decide",
    }.items():
        page.press("/", name, Keys.ENTER)
        assert page.text("#details h2") == [name] and advice in page.text("#details section")[0]


def test_a_last_op_is_not_told_to_move_but_one_in_a_loop_is(show):
    def body(index, x):
        return index + 1, chain(uncompilable(x, "inside"), "a")

    with building() as graph:
        uncompilable(tf.while_loop(lambda index, _: index < 3, body, [0, feed()])[1], "last")
        uncompilable(chain(feed("y"), "b"), "end")
    page = show(explain(graph.as_graph_def()).to_html())
    for name, advice in {"inside": "Use another op", "end": "Nothing to do: no op"}.items():
        page.press("/", name, Keys.ENTER)
        assert advice in page.text("#details section")[0]


def test_it_says_first_that_nothing_would_gain(show):
    with building() as graph:
        chain(feed(), "a")
    explanation = tf_jit_passes.explain(graph.as_graph_def(), verify=False)
    said = "Nothing is compiled, because nothing that XLA can take would gain."
    assert str(explanation).startswith(f"GraphDef: {said}")
    assert show(explanation.to_html()).text("nav")[0].startswith(said)
    for other in (explain(graph.as_graph_def()), explain(graph.as_graph_def(), xla=False)):
        assert "Nothing is compiled" not in show(other.to_html()).text("nav")[0]


def test_it_leads_with_the_measured_times(show):
    explanation = explain(small_graph())
    assert show(explanation.to_html()).text("nav")[0].startswith("Not timed")
    tuning = explanation.report.tuning
    tuning.timings.add(call="serve", untouched_microseconds=9000, tuned_microseconds=300)
    assert show(explanation.to_html()).text("nav strong") == ["9.00 ms"]
    tuning.speedup = 30
    assert show(explanation.to_html()).text("nav strong") == ["9.00 ms → 300 µs", "30.00x"]


def test_the_remaining_time_leads_to_its_nodes(show):
    explanation = explain(small_graph())
    assert show(explanation.to_html()).text("nav h3")[0] == "Remaining time, estimated"
    explanation._story.op_times = {"(clusters)": 100, "DeepCopy": 300}
    page = show(explanation.to_html())
    assert page.text("nav h3")[0] == "Remaining time, measured"
    assert page.text("nav summary")[0] == "DeepCopy 75%"
    page.pick("DeepCopy")
    assert page.boxes(".item.marked").keys() == {"host"}


@pytest.mark.usefixtures("measuring")
def test_a_timed_model_is_traced(show):
    with building() as graph:
        tf.linalg.svd(chain(feed("x", [96, 96]), "a", 8), name="slow")
    explanation = tf_jit_passes.explain(graph.as_graph_def(), samples={"x": np.eye(96)})
    page = show(explanation.to_html())
    assert page.text("nav h3")[0] == "Remaining time, measured" and "measured" in page.text("nav small")[0]
    page.pick("Svd")
    assert page.boxes(".item.marked").keys() == {"slow"}
