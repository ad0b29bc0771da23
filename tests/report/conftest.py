"""One browser serves all the tests of the HTML report."""

from tests.report.browser import browser, show, small

__all__ = ["browser", "show", "small"]
