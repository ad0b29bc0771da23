"""What the manual and the help name exists, and what exists is in the manual."""

import argparse
import importlib.util
import re

import pytest

import tf_jit_passes
from tests.docs.pages import PAGES, anchors, commands, tokens
from tests.support import ROOT
from tf_jit_passes.cli.main import build_parser
from tf_jit_passes.report.rewrites import PURPOSES

# Other programs spell their flags with underscores.
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*(?![\w-])")
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def parsers(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from parsers(command)


def flags():
    """The spellings of each."""
    actions = (action for parser in parsers(build_parser()) for action in parser._actions)
    shown = (action for action in actions if action.help != argparse.SUPPRESS)
    return [action.option_strings for action in shown if action.option_strings]


def code(page):
    return "\n".join(token.content for token in tokens(page) if token.type in ("code_inline", "fence"))


def links(page):
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in tokens(page))
    for target in filter(None, targets):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


@every_page
def test_links_lead_somewhere(page):
    broken = [
        (to, anchor)
        for to, anchor in links(page)
        if not to.exists() or (anchor and anchor not in anchors(to))
    ]
    assert not broken


def test_the_readme_links_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {target for target, _ in links(PAGES[0])}


@every_page
def test_flags_exist(page):
    scripts = [
        path for folder in ("benchmarks", "tf_jit_passes/sweep") for path in (ROOT / folder).rglob("*.py")
    ]
    of_scripts = {flag for path in scripts for flag in re.findall(r'"(--[\w-]+)",', path.read_text())}
    assert set(FLAG.findall(code(page))).difference(of_scripts, *flags()) == set()


def test_every_flag_is_in_the_manual():
    words = set(re.findall(r"[\w-]+", "\n".join(map(code, PAGES))))
    assert [spellings for spellings in flags() if not words.intersection(spellings)] == []


def first_column(page):
    """The names in code that start the rows of a page's tables."""
    cells = re.findall(r"^\|(.*?)\|", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.MULTILINE)
    return re.findall(r"`(.+?)`", " ".join(cells))


def test_the_list_of_the_api_is_the_public_names():
    assert sorted(first_column("api.md")) == sorted(tf_jit_passes.__all__)


def test_every_pass_and_rewrite_has_a_row():
    passes = [step.__name__ for step in tf_jit_passes.DEFAULT_PASSES]
    assert first_column("passes.md")[: len(passes)] == passes
    assert set(PURPOSES) <= {*passes, *first_column("rewrites.md"), *first_column("compiled-code.md")}


def test_every_option_has_a_flag():
    fields = build_parser().parse_args(["optimize", "a", "b"]).option_fields
    assert {*fields, "clustering", "format_version"} == set(tf_jit_passes.Options.DESCRIPTOR.fields_by_name)


@every_page
def test_make_targets_and_programs_exist(page):
    targets = " ".join(
        re.findall(r"^(\w[\w -]*):(?!=)", (ROOT / "Makefile").read_text(), re.MULTILINE)
    ).split()
    assert set(re.findall(r"^make ([\w-]+)", code(page), re.MULTILINE)) <= set(targets)
    for module in re.findall(r"python -m ([\w.]*\w)", code(page)):
        assert importlib.util.find_spec(module), module


def test_the_examples_in_the_help_are_understood():
    examples = [words for parser in parsers(build_parser()) for words in commands(parser.epilog or "")]
    assert len(examples) > 10
    for words in examples:
        assert "--help" in words or build_parser().parse_args(words).run
