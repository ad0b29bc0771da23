"""The HTML report, in a real browser."""

import tf_jit_passes
from tests.report.browser import Keys, explain, needs_browser, small_graph
from tests.support import CORPUS, building, chain, feed, needs_corpus
from tf_jit_passes.report.story import Domain, Module

pytestmark = needs_browser
HOSTILE = (
    "</script><script>document.title='run'</script><img src=x onerror=\"document.title='run'\"><!--$data"
)


def test_clusters_have_colours_and_collapse(show, small):
    page = show(small.to_html())
    assert len({box.value_of_css_property("fill") for box in page.all(".cluster > .box")}) == 2
    assert "join" in page.text(".node .note")
    page.click(".cluster .title", "Cluster 2")
    assert "join" not in page.text(".node .note") and len(page.all(".cluster[aria-expanded=false]")) == 1
    page.click(".cluster .title", "Cluster 2")
    assert "join" in page.text(".node .note")


def test_a_click_gives_the_reason_and_the_path_of_a_cycle(show, small):
    page = show(small.to_html())
    page.click(".node .note", "host")
    assert "XLA has no CPU kernel for DeepCopy" in page.text("#details")[0]
    page.click(".node .note", "join")
    page.click("#details button", "Show the path")
    assert sorted(page.text(".marked .note")) == ["a3", "host", "join"]


def test_before_has_what_was_folded_and_the_overview_leads_to_it(show, small):
    page = show(small.to_html())
    assert "scale" not in page.text(".node .note")
    page.click("nav summary", "fold_scale")
    page.wait_until("document.querySelector('nav details button')")
    page.click("nav details button")
    assert page.text("[aria-pressed=true]") == ["Before"] and "scale" in page.text(".gone .note")
    assert "Folded away" in page.text("#details")[0]


def test_the_keyboard_is_enough(show, small):
    page = show(small.to_html())
    page.press("/", "a0:0", Keys.ENTER, Keys.DOWN, Keys.ENTER)
    assert page.text("#details h2") == ["a1"]
    page.press("b")
    assert page.text("[aria-pressed=true]") == ["Before"] and page.focused().startswith("a1, Tanh")
    page.press(Keys.ESCAPE)
    assert not page.all("#details")[0].is_displayed()


def test_it_has_a_dark_theme(show, small):
    page = show(small.to_html())
    before = page.all("body")[0].value_of_css_property("background-color")
    page.click("#theme")
    assert page.all("body")[0].value_of_css_property("background-color") != before


def test_hostile_names_stay_text_and_timings_and_domains_show(show):
    graph_def = small_graph()
    graph_def.node[-1].name = HOSTILE
    graph_def.node.add(name="__proto__", op="<b>Op</b>", input=[HOSTILE])
    explanation = explain(graph_def)
    explanation._story.title = HOSTILE
    explanation._story.modules.append(Module(HOSTILE, [Domain(HOSTILE, "{replicated}", [HOSTILE])]))
    explanation.report.tuning.timings.add(call=HOSTILE, untouched_microseconds=900, tuned_microseconds=300)
    page = show(explanation.to_html())
    page.press("/", "onerror", Keys.ENTER)
    page.click("nav summary", "onerror")
    assert page.text("#details h2") == page.text("#title") == [HOSTILE]
    assert page.browser.title.startswith(HOSTILE) and len(page.all("script")) == 2 and not page.all("img")
    assert "<b>Op</b>" in page.text(".node .title")
    assert f"{HOSTILE}3.00x, 900 µs to 300 µs" in page.text("nav .row")
    assert any("{replicated}" in text for text in page.text("nav summary"))


def test_a_notebook_shows_it_in_a_frame(show, small):
    page = show(f"<!doctype html><meta charset=utf-8><link rel=icon href=data:,>{small._repr_html_()}")
    page.browser.switch_to.frame(0)
    page.press(Keys.TAB)
    # A sandboxed frame has a process of its own. Until the focus arrives there, keys go to the notebook.
    page.wait_until("document.hasFocus() && document.activeElement.id === 'search'")
    page.press("host", Keys.ENTER)
    assert page.text("#details h2") == ["host"]
    page.browser.switch_to.default_content()


def test_thousands_of_nodes_without_scopes_come_in_parts(show):
    with building() as graph:
        chain(feed(), "n", 1500)
    page = show(explain(graph.as_graph_def()).to_html())
    page.press("/", "n777", Keys.ENTER, Keys.DOWN)
    assert page.focused().startswith("n778,") and len(page.all(".item")) < 150


@needs_corpus
def test_the_largest_public_graph_draws_few_boxes_and_finds_any_node(show):
    page = show(tf_jit_passes.explain(CORPUS / "tfnet/InceptionV3.meta", verify=False).to_html())
    assert 5 < len(page.all(".item")) < 150
    name = "module_apply_default/InceptionV3/InceptionV3/Mixed_7c/concat"
    page.press("/", name, Keys.ENTER)
    assert page.text("#details h2") == [name] and page.focused().startswith(name)
    assert len(page.all(".item")) < 400
