"""A real browser for the tests of the HTML report, and a small model to show in it."""

import dataclasses
import os
import shutil

import pytest
import tensorflow as tf

import tf_jit_passes
from tests.support import building, chain, feed, uncompilable, values

webdriver = pytest.importorskip("selenium.webdriver")
Keys = webdriver.Keys
Wait = pytest.importorskip("selenium.webdriver.support.wait").WebDriverWait

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
DRIVER = shutil.which("chromedriver")
needs_browser = pytest.mark.skipif(
    not (BROWSER and DRIVER), reason="Chromium and its driver are not installed"
)

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync
    --disable-background-networking --disable-component-update"""


@dataclasses.dataclass
class Page:
    browser: "webdriver.Chrome"

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def text(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(element => element.textContent)"
        return self.browser.execute_script(script, selector)

    def click(self, selector, words=""):
        index = next(index for index, text in enumerate(self.text(selector)) if words in text)
        self.all(selector)[index].click()

    def press(self, *keys):
        webdriver.ActionChains(self.browser).send_keys(*keys).perform()

    def wait_until(self, condition):
        Wait(self.browser, 60, 0.02).until(lambda browser: browser.execute_script(f"return {condition}"))

    def boxes(self, selector=".item:not(.open)"):
        """The middle of each box that is in sight, by the start of its tooltip."""
        script = """const canvas = document.getElementById('canvas').getBoundingClientRect();
            return [...document.querySelectorAll(arguments[0])].flatMap((item) => {
                const { left, right, top, bottom } = item.querySelector('.box').getBoundingClientRect();
                const [x, y] = [(left + right) / 2, (top + bottom) / 2];
                const shows = x > canvas.left && x < canvas.right && y > canvas.top && y < canvas.bottom;
                return shows ? [[item.firstChild.textContent.split(', ')[0], [x, y]]] : [];
            })"""
        return dict(self.browser.execute_script(script, selector))

    def pick(self, words):
        self.click("nav summary", words)
        self.wait_until(
            f"document.getElementById('picked').textContent.toLowerCase().includes({words.lower()!r})"
        )

    def search(self, query):
        self.all("#search")[0].clear()
        self.all("#search")[0].send_keys(query)
        return self.text("#results [role=status]")[0]

    def focused(self):
        return self.browser.switch_to.active_element.get_attribute("textContent")


@pytest.fixture(scope="session")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = BROWSER
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    options.arguments.extend([*FLAGS.split(), *["--no-sandbox"] * is_root])
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        size = {"width": 1280, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        yield driver


@pytest.fixture
def show(browser, tmp_path):
    def show(content):
        (tmp_path / "report.html").write_text(content, encoding="utf-8")
        browser.get((tmp_path / "report.html").as_uri())
        return Page(browser)

    yield show
    # Script errors and all that the page's policy refuses end up in this log.
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def explain(model, **options):
    return tf_jit_passes.explain(model, cost_model=False, verify=False, **options)


def small_graph():
    with building() as graph:
        image = tf.nn.conv2d(feed("x", [1, 8, 8, 4]), values(3, 3, 4, 4), 1, "SAME", name="conv")
        first = chain(tf.multiply(image, values(4), name="scale"), "a")
        chain(tf.add(first, uncompilable(first), name="join"), "b")
    return graph.as_graph_def()


@pytest.fixture(scope="session")
def small():
    return explain(small_graph())
