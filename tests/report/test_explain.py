"""Every node of the original gets an answer, and the answer agrees with what `optimize` does."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue

import tf_jit_passes
from tests.support import (
    CORPUS,
    ROOT,
    building,
    chain,
    feed,
    needs_corpus,
    optimize,
    uncompilable,
    v1,
    values,
)
from tf_jit_passes import InputError, Reason
from tf_jit_passes.report.barriers import Cause
from tf_jit_passes.report.reasons import OBSTACLES, REASONS, SPECIAL_ADVICE

ALL_THAT_IS_LEGAL = {"cost_model": False, "min_cluster_size": 2, "verify": False}


def explain(graph, outputs=None, **options):
    graph_def = graph.as_graph_def() if isinstance(graph, tf.Graph) else graph
    return tf_jit_passes.explain(graph_def, outputs, **{**ALL_THAT_IS_LEGAL, **options})


def story(explanation, name):
    return json.loads(explanation.to_json(name))["nodes"][0]


def causes(explanation, name):
    return {obstacle["cause"] for obstacle in story(explanation, name).get("obstacles", ())}


def with_a_detour():
    with building() as graph:
        first = chain(feed("x", [None, 3]), "a")
        chain(tf.add(first, uncompilable(first), name="join"), "b")
    return graph


def test_the_report_is_that_of_optimize_and_the_graph_stays_as_it_is():
    graph_def = with_a_detour().as_graph_def()
    before = graph_def.SerializeToString(deterministic=True)
    assert explain(graph_def).report == optimize(graph_def).report
    assert graph_def.SerializeToString(deterministic=True) == before


def test_the_overview_has_a_row_for_each_cluster_and_advice_for_each_reason():
    text = str(explain(with_a_detour(), shapes={"x": [(8, 3)]}))
    assert re.search(r"^  1 +5 +CPU +[\d.]+x, .* \w+\[8,3\]", text, re.MULTILINE)
    assert re.search(r"^  2 +4 +CPU .* x\[8,3\]$", text, re.MULTILINE)
    assert f"XLA cannot compile it: 1 op (DeepCopy)\n        {REASONS[Reason.NO_KERNEL].advice}" in text


def test_the_overview_fits_a_screen_however_many_clusters_there_are():
    with building() as graph:
        tensor = feed("x" * 200, [None, 3])
        for index in range(30):
            tensor = uncompilable(chain(tensor, f"c{index}_"), f"host{index}")
    lines = str(explain(graph, shapes={"x" * 200: (2, 3)})).splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 110
    assert "  and 24 more, with 96 ops" in lines


def test_a_cycle_comes_with_its_path():
    explanation = explain(with_a_detour())
    (cycle,) = (o for o in story(explanation, "join")["obstacles"] if o["cause"] == "cycle")
    assert cycle["path"] == [["a3", "host"], ["host", "join"]]
    assert re.search(
        r"cannot join a3.*\n +a3 .*\n +-> host \(DeepCopy.*\n +-> join ", explanation.why("join")
    )
    assert "-> host" in explanation.why("cluster 2")


def test_a_cycle_can_lead_through_a_tf1_loop():
    with building(control_flow_v2=False) as graph:
        first = chain(feed(), "a")
        looped = v1.while_loop(lambda i, t: i < 3, lambda i, t: (i + 1, t * 2), (0, first))[1]
        chain(tf.add(first, looped, name="join"), "b")
    (cycle,) = (o for o in story(explain(graph), "join")["obstacles"] if o["cause"] == "cycle")
    assert cycle["path"] == [["a3", "while/Enter_1"], ["while/Exit_1", "join"]]


def _scopes(tensor):
    for name in "ab":
        with tensor.graph._attr_scope({"_XlaScope": AttrValue(s=name.encode())}):
            tensor = chain(tensor, name)


def _devices(tensor):
    for number, name in enumerate("ab"):
        with tf.device(f"/CPU:{number}"):
            tensor = chain(tensor, name)


def _callers(tensor):
    shared = chain(tensor, "a")
    chain(shared, "b")
    tf.add(shared, feed("other"))


@pytest.mark.parametrize(
    ("build", "options", "cause", "words"),
    [
        (_scopes, {}, "scope", "'a' and 'b'"),
        (_devices, {}, "device", "CPU:1"),
        (_callers, {}, "callers", "different signatures or outputs"),
        (lambda x: chain(chain(x, "a"), "b"), {"max_cluster_size": 4}, "size", "4 and 4 nodes"),
    ],
)
def test_other_barriers_are_named(build, options, cause, words):
    with building() as graph:
        build(feed())
    explanation = explain(graph, **options)
    assert causes(explanation, "b0") == {cause} and not causes(explanation, "b1")
    assert words in explanation.why("b0")


def test_a_node_of_a_small_group_is_told_what_surrounds_the_group():
    with building() as graph:
        uncompilable(chain(feed(), "a", 3))
    text = explain(graph, min_cluster_size=4).why("a0")
    assert "too few ops together" in text and "a2 cannot join host: the DeepCopy stays out" in text


def test_a_missing_kernel_is_told_from_a_missing_type():
    with building() as graph:
        uncompilable(feed())
        tf.raw_ops.Reshape(tensor=feed("q", dtype=tf.qint16), shape=[6], name="quantized")
        tf.strings.as_string(feed("y"), name="text")
    explanation = explain(graph)
    assert "no CPU kernel for DeepCopy, whatever the types" in explanation.why("host")
    assert re.search(
        r"kernel for Reshape refuses T=qint16 \(it takes .*float32", explanation.why("quantized")
    )
    assert "XLA has no strings" in explanation.why("text")


def test_inlined_pruned_and_uncalled_nodes_answer_to_their_own_names():
    @tf.function(autograph=False)
    def inner(x):
        tf.sqrt(x, name="start")  # Nothing reads it.
        return chain(x, "deep")

    @tf.function(autograph=False)
    def spare(x):
        return tf.cos(x, name="cosine")

    with building() as graph:
        tf.identity(tf.function(lambda x: inner(x))(feed()), name="out")
        tf.sin(feed("y"), name="unwanted")
        spare.get_concrete_function(tf.TensorSpec([])).add_to_graph(graph)
    explanation = explain(graph, ["out"])
    deep = story(explanation, "deep1:0")
    assert deep["name"] == "PartitionedCall/PartitionedCall/deep1" and deep["fate"] == "compiled"
    assert deep["cluster"] == explanation.report.plan.clusters[0].name
    assert story(explanation, deep["origin"]) == story(explanation, "PartitionedCall/deep1") == deep
    fates = {
        name: story(explanation, name)["fate"] for name in ("PartitionedCall", "start", "^unwanted", "cosine")
    }
    assert list(fates.values()) == ["inlined", "pruned", "pruned", "unused"]


def test_the_body_of_a_loop_shares_its_fate_or_has_its_own():
    def loop(step):
        with building() as graph:
            tf.while_loop(
                lambda i, t: i < 3, lambda i, t: (i + 1, chain(step(t), "a")), (0, feed()), name="loop"
            )
        return explain(graph)

    assert "It goes with the StatelessWhile loop" in loop(tf.identity).why("a1")
    opened = loop(uncompilable)
    assert re.search(r"It holds DeepCopy \S*host: ", opened.why("loop"))
    assert story(opened, "a1")["fate"] == "compiled" and story(opened, "host")["reason"] == "NO_KERNEL"


def test_folded_and_fused_nodes_name_what_replaced_them():
    with building() as graph:
        x = feed("x", [1, 64])
        siblings = [tf.matmul(x, values(64, 64, seed=seed), name=f"m{seed}") for seed in range(4)]
        tf.concat([tf.tanh(product) for product in siblings], 1, name="out")
        image = tf.nn.conv2d(feed("image", [1, 8, 8, 4]), values(3, 3, 4, 4), 1, "SAME", name="conv")
        tf.nn.relu(tf.multiply(image, values(4), name="scale"))
    explanation = explain(graph)
    for name, fate, op in (("m2", "fused", "MatMul"), ("scale", "folded", "Conv2D")):
        node = story(explanation, name)
        assert node["fate"] == fate
        assert op in {story(explanation, other)["op"] for other in node["stand_ins"]}
    assert re.search(r"^Rewrites: .*fold_scale \(1\)", str(explanation), re.MULTILINE)


def test_a_custom_pass_is_named_as_the_cause():
    def drop_a1(graph, context):
        node = graph.nodes["a1"]
        graph.rewire({node[0]: node.inputs[0]}, {})
        graph.remove([node])
        return True

    explanation = explain(with_a_detour(), passes=[drop_a1])
    assert "after the pass drop_a1" in explanation.why("a1")
    assert "No pass that makes clusters has run" in explanation.why("a2")


@pytest.mark.parametrize(
    ("query", "hint"), [("jion", "'join'"), ("HOST:0", "'host'"), ("zzzzzz", None), ("", None)]
)
def test_a_misspelt_name_gets_suggestions(query, hint):
    with pytest.raises(InputError, match="has no node") as error:
        explain(with_a_detour()).why(query)
    assert f"did you mean {hint}" in str(error.value) if hint else "did you mean" not in str(error.value)


def test_names_cannot_steer_the_terminal():
    graph_def = with_a_detour().as_graph_def()
    graph_def.node[-1].name = name = "evil\x1b[2J\n"
    assert "\x1b" not in explain(graph_def).why(name)


@pytest.mark.parametrize("options", [{}, {"pad_batch": True}, {"any_shape": True}, {"relaxed": True}])
def test_an_optimized_graph_gives_its_own_clusters_and_the_same_reasons(options):
    with building() as graph:
        first = chain(feed("x", [None, 3]), "a")
        picked = tf.gather(
            chain(first + uncompilable(first), "b"), feed("i", [2], tf.int32), axis=1, name="pick"
        )
        tf.while_loop(lambda i, t: i < 3, lambda i, t: (i + 1, uncompilable(chain(t, "c"))), (0, picked))
    shapes = {"x": [(8, 3), (16, 3)]}
    result = optimize(graph, shapes=shapes, **options)
    # The options that made the clusters are not repeated, and with the cost model none would form.
    recovered = tf_jit_passes.explain(result.graph_def)

    def clusters(report):
        facts = ((c.name, sorted(c.nodes), c.pads_batch, list(c.checked_nodes)) for c in report.plan.clusters)
        return sorted(facts)

    assert len(clusters(result.report)) == 3 and clusters(recovered.report) == clusters(result.report)
    assert story(recovered, "host")["reason"] == "NO_KERNEL"
    assert story(recovered, "a1")["fate"] == story(recovered, "c1")["fate"] == "compiled"
    assert recovered.report.serving_flag == result.report.serving_flag
    if not options:
        assert "x[8,3]\n            x[16,3]" in recovered.why(story(recovered, "a1")["cluster"])
        assert not recovered.report.guesses and "cycle" in causes(recovered, "add")


def test_what_an_optimized_graph_left_out_under_other_options_is_not_called_compiled():
    with building() as graph:
        chain(uncompilable(chain(feed(), "a", 6)), "b", 3)
    recovered = explain(optimize(graph, min_cluster_size=5).graph_def)
    assert recovered.report.cluster_count == 1
    assert "left out when the model was optimized" in recovered.why("b1")
    with pytest.raises(InputError, match="optimized already"):
        explain(optimize(graph).graph_def, tune=True)


def test_hlo_domains_are_found_where_there_is_a_sharding_or_on_request():
    from tensorflow.python.compiler.xla.experimental import xla_sharding

    @tf.function(jit_compile=True, autograph=False)
    def sharded(x):
        return tf.exp(xla_sharding.split(tf.tanh(x), 0, 2, use_sharding_op=True))

    with building() as graph:
        sharded(feed("x", [4, 3]))
    (module,) = json.loads(explain(graph).to_json())["hlo"]
    assert len(module["domains"]) == 3 and sum("devices" in d["annotation"] for d in module["domains"]) == 1
    assert json.loads(explain(with_a_detour()).to_json())["hlo"] == []
    for model in (with_a_detour(), optimize(with_a_detour()).graph_def):
        modules = json.loads(explain(model, hlo=True).to_json())["hlo"]
        assert ["(tanh)" in " ".join(m["domains"][0]["instructions"]) for m in modules] == [True, True]


def test_a_hooked_function_shows_its_python_lines_and_goes_on_as_before(compilations):
    @tf.function
    def inner(x):
        return tf.raw_ops.DeepCopy(x=x, name="copied")  # The line to find.

    def step(x):
        return inner(chain(x, "a"))

    hooked = tf_jit_passes.function(step, input_signature=[tf.TensorSpec([None, 3])], **ALL_THAT_IS_LEGAL)
    hooked(np.ones((5, 3), np.float32))
    explanation = tf_jit_passes.explain(hooked)
    assert explanation.report == hooked.get_concrete_function().report and "x[5,3]" in str(explanation)
    assert re.search(r"test_explain.py:\d+, in inner\n.*# The line to find", explanation.why("copied"))
    assert "tf.tanh if index" in explanation.why("a1")
    assert tf_jit_passes.explain(hooked, min_cluster_size=9).report.cluster_count == 0
    hooked(np.ones((5, 3), np.float32))
    assert compilations() == 1


def test_a_function_must_have_a_trace():
    plain = tf.function(lambda x: chain(x, "a"), autograph=False)
    with pytest.raises(InputError, match="no trace yet"):
        tf_jit_passes.explain(plain)
    with pytest.raises(InputError, match="not a list"):
        tf_jit_passes.explain([])
    plain(tf.ones(3))
    assert "Compiled in cluster 1" in explain(plain).why("a0")


def test_a_hooked_keras_model_is_explained_by_its_step():
    import keras

    model = tf_jit_passes.hook_keras(keras.Sequential([keras.layers.Dense(2, "tanh")]), **ALL_THAT_IS_LEGAL)
    model.predict(values(4, 3), verbose=0)
    assert "Compiled in cluster 1" in tf_jit_passes.explain(model).why("MatMul")


def test_debug_information_cannot_pull_in_any_file(tmp_path):
    graph_def = with_a_detour().as_graph_def()
    for name, node in (("model.py", "a0"), ("private.txt", "a1")):
        (tmp_path / name).write_text("first\n  second\n")
        graph_def.debug_info.traces[f"{node}@"].file_line_cols.add(
            file_index=len(graph_def.debug_info.files), line=2
        )
        graph_def.debug_info.files.append(str(tmp_path / name))
    graph_def.debug_info.traces["a2@"].file_line_cols.add(file_index=99)
    explanation = explain(graph_def)
    assert [story(explanation, name)["source"]["code"] for name in ("a0", "a1")] == ["second", ""]
    assert "source" not in story(explanation, "a2")


def test_every_reason_has_words_and_every_special_advice_a_detail_that_it_answers():
    assert set(REASONS) == set(Reason.values()) and set(OBSTACLES) == {cause.value for cause in Cause}
    paths = [
        path
        for part in ("analysis", "passes", "frontends")
        for path in (ROOT / "tf_jit_passes" / part).rglob("*.py")
    ]
    source = "".join(path.read_text(encoding="utf-8") for path in paths)
    assert [phrase for phrase in SPECIAL_ADVICE if phrase not in source] == []


@needs_corpus
@pytest.mark.parametrize(
    "path", ["serving/half_plus_two_tf2_cpu", "mtcnn/mtcnn.pb", "ngraph/flib_graph_1.pbtxt"]
)
def test_every_node_of_a_public_graph_has_an_answer(path):
    from tf_jit_passes.models.files import read_model

    graph_def = read_model(CORPUS / path).meta_graphs[0].graph_def
    graphs = json.loads(tf_jit_passes.explain(CORPUS / path, **ALL_THAT_IS_LEGAL).to_json())["graphs"]
    nodes = [node for graph in graphs for node in graph["nodes"]]
    told = {node.get("origin", f"{node['name']}@{node.get('graph', '')}") for node in nodes}
    bodies = {"": graph_def.node, **{f.signature.name: f.node_def for f in graph_def.library.function}}
    assert {f"{node.name}@{name}" for name, body in bodies.items() for node in body} <= told
    assert all(node["headline"] and (node["fate"] != "left_out" or node["advice"]) for node in nodes)
    assert "unsettled" not in {obstacle["cause"] for node in nodes for obstacle in node.get("obstacles", ())}
