"""Finding one's way in the HTML report, on a laptop's screen."""

import re

import pytest
import tensorflow as tf

import tf_jit_passes
from tests.report.browser import Keys, explain, needs_browser, webdriver
from tests.support import CORPUS, building, chain, feed, needs_corpus, uncompilable, values

pytestmark = needs_browser

LAYERS, TOWERS = 24, 70


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    """The page of a frozen model, whose functions get their weights as arguments."""
    folder, model = tmp_path_factory.mktemp("frozen"), tf.Module()
    model.weights = [tf.Variable(values(40, 40) + index) for index in range(LAYERS)]

    @tf.function(input_signature=[tf.TensorSpec([1, 40], name="x")], autograph=False)
    def serve(x):
        for index, weights in enumerate(model.weights):
            with tf.name_scope(f"layer_{index}"):
                x = chain(tf.matmul(x, weights), "op", 3)
        return x

    model.serve = serve
    tf.saved_model.save(model, str(folder / "model"), serve)
    options = {"freeze": True, "cost_model": False, "verify": False, "warm_up": False}
    tf_jit_passes.optimize_saved_model(folder / "model", folder / "fast", **options)
    return explain(folder / "fast").to_html()


@pytest.fixture(scope="module")
def towers():
    """Many nodes with one reason, whose long names differ only in the middle. One more is in a branch."""
    with building() as graph:
        x = feed()
        for index in range(TOWERS):
            with tf.name_scope(f"input_layer/feature_columns/column_{index}/embedding_lookup_sparse/weights"):
                uncompilable(x)
        tf.cond(feed("flag", (), tf.bool), lambda: uncompilable(x), lambda: x)
    return explain(graph.as_graph_def())


def test_a_frozen_model_opens_on_its_layers_with_the_weights_hidden(show, frozen):
    page = show(frozen)
    for index in range(len(page.all("#graphs option"))):
        if "never called" not in page.text("#graphs option")[index] and index:
            page.all("#graphs option")[index].click()
            assert not any("weights" in name for name in page.text(".node .note"))
    page = show(frozen)
    assert "x" in page.boxes() and any("layer_0" in name for name in page.boxes())
    page.click("#constants")
    assert sum("weights" in name for name in page.text(".node .note")) == LAYERS


@pytest.mark.parametrize("is_selected", [True, False])
def test_the_place_is_kept(is_selected, show, frozen):
    page = show(frozen)
    page.press("/", "layer_17/op1", Keys.ENTER, *[Keys.ESCAPE] * (not is_selected))
    name, place = next(item for item in page.boxes().items() if item[0].endswith("layer_17/op1"))
    for control in ("before", "after", "constants", "open", "before", "constants", "in", "in", "out"):
        page.click(f"#{control}")
        assert page.boxes()[name] == pytest.approx(place, abs=1), control
    page.click("#close")
    assert page.boxes()


def test_a_reason_marks_its_nodes_and_lists_them_all(show, towers):
    page = show(towers.to_html())
    assert not page.all(".marked")
    page.pick("XLA cannot compile it")
    held = sum(map(int, page.text(".marked .badge")))
    assert page.boxes(".item.marked") and held + len(page.all(".node.marked")) == TOWERS + 1
    while page.all("nav .more"):
        page.click("nav .more")
    assert len(page.all("nav [open] button.row")) == towers.report.reasons[0].node_count
    page.click("nav [open] button.row", "column_69/")
    assert "column_69/" in page.text("#details h2")[0] and page.all(".selected.marked")
    page.click("nav [open] summary")
    page.wait_until("!document.querySelector('.marked')")


def test_the_search_reaches_every_match(show, towers):
    page = show(towers.to_html())
    assert page.search("column_") == f"{TOWERS} nodes"
    page.press(*[Keys.DOWN] * (TOWERS - 1), Keys.ENTER)
    assert f"column_{TOWERS - 1}/" in page.text("#details h2")[0]
    page.search("column_")
    page.browser.execute_script("document.getElementById('results').scrollTop = 1e6")
    page.wait_until(f"document.querySelectorAll('#results .row').length === {TOWERS}")


def assert_counts_agree(page, report):
    rows = [text for text in page.text("nav summary") if re.search(r"\d ops?: ", text)]
    for row, group in zip(rows, report.reasons, strict=True):
        title, number = re.match(r"(\D+)([\d,]+) op", row).groups()
        assert number == f"{group.node_count:,}" == page.search(title).split()[0]


def test_a_reason_has_one_count(show, tmp_path):
    model = tf.Module()
    model.serve = tf.function(lambda x: uncompilable(-x), [tf.TensorSpec([2])], autograph=False)
    model.method = tf.function(lambda x: uncompilable(x + x), [tf.TensorSpec([2])], autograph=False)
    tf.saved_model.save(model, str(tmp_path / "model"), model.serve)
    explanation = explain(tmp_path / "model")
    assert_counts_agree(show(explanation.to_html()), explanation.report)


@needs_corpus
def test_a_public_training_graph_has_every_node_of_a_reason_within_reach(show):
    explanation = tf_jit_passes.explain(CORPUS / "tfx/taxi_train_graph.pbtxt", verify=False)
    page = show(explanation.to_html())
    page.pick("No gain expected")
    while page.all("nav .more"):
        page.click("nav .more")
    names = page.text("nav [open] .name")
    assert len(set(names)) == len(names) == explanation.report.reasons[0].node_count > 500
    assert page.boxes(".item.marked")
    assert_counts_agree(page, explanation.report)


def test_rows_and_boxes_show_what_tells_names_apart(show, towers):
    page = show(towers.to_html())
    page.pick("XLA cannot compile it")
    page.search("column_1")
    clipped = "return [...document.querySelectorAll('.name')].some((e) => e.scrollWidth > e.clientWidth)"
    assert not page.browser.execute_script(clipped)
    assert page.text("#results .name")[:2] == ["…/column_1/…/host", "…/column_10/…/host"]
    page.press(Keys.ENTER)
    for selector in ("nav [open] .name", ".node .note"):
        names = [name for name in page.text(selector) if "host" in name]
        assert len(set(names)) == len(names) > 10


def test_a_search_for_a_cluster_finds_its_nodes_only(show, small):
    page = show(small.to_html())
    for cluster in small._story.clusters:
        assert page.search(f"Cluster {cluster.number}") == f"{len(cluster.nodes)} nodes"
        assert sorted(page.text("#results .name")) == sorted(cluster.nodes)
    assert page.search("cluster 2 join") == "1 node" and page.search("cluster 12") == "0 nodes"


def test_show_both_shows_both(show):
    with building() as graph:
        near = tf.negative(feed(), name="near")
        tf.add(chain(near, "a", 30), uncompilable(feed("y")), name="far")
    page = show(explain(graph.as_graph_def()).to_html())
    page.press("/", "far", Keys.ENTER)
    page.click("#details button", "Show both")
    assert page.boxes(".item.marked").keys() == {"far", "host"}


def test_only_its_title_closes_a_group(show, small):
    page = show(small.to_html())
    page.click(".node .note", "join")
    (group,) = [group for group in page.all(".cluster.open") if "Cluster 2" in group.text]
    corner = 4 - group.size["width"] // 2, group.size["height"] // 2 - 20
    webdriver.ActionChains(page.browser).move_to_element_with_offset(group, *corner).click().perform()
    assert page.boxes(".item.selected").keys() == {"join"} and page.text("#details h2") == ["join"]


def test_back_returns_from_an_input(show, frozen):
    page = show(frozen)
    assert not page.all("#back")[0].is_enabled()
    page.press("/", "layer_9/MatMul", Keys.ENTER)
    title, boxes = page.text("#details h2"), page.boxes()
    page.click("#details button.row", "op2")
    page.click("#details button.row", "op1")
    assert page.text("#details h2")[0].endswith("layer_8/op1")
    page.click("#back")
    page.press(Keys.BACKSPACE)
    assert page.text("#details h2") == title
    assert page.boxes() == {name: pytest.approx(place, abs=1) for name, place in boxes.items()}
