"""`tf-jit-passes explain`."""

import argparse
import sys
from pathlib import Path
from typing import Any

from tf_jit_passes.cli import exit_codes
from tf_jit_passes.cli.arguments import (
    add_model_arguments,
    add_option_arguments,
    model_arguments,
    option_arguments,
)
from tf_jit_passes.errors import InputError
from tf_jit_passes.report.wording import printable

_EXAMPLES = """examples:
  tf-jit-passes explain model/ --samples inputs.npz
  tf-jit-passes explain frozen.pb --why dense/MatMul
  tf-jit-passes explain model/ --freeze --html report.html
"""
_HINT = "--why NODE tells one node's story, and --html FILE draws the graph."


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "explain",
        help="say what is compiled, and why each other op is not",
        usage="%(prog)s MODEL [--why NODE] [--json] [--html FILE] [options]",
        description="Say what is compiled, and why each other op is not. The model is not changed.",
        epilog=_EXAMPLES,
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="any model that optimize takes or writes")
    add("--why", metavar="NODE", help="what became of one node, or of 'cluster 1'")
    add("--json", action="store_true", help="print JSON")
    add("--html", type=Path, metavar="FILE", help="also write a page that draws the graph")
    add("--hlo", action="store_true", help="find HLO domains even where nothing is sharded")
    add("--plan", metavar="FILE", help="explain saved decisions")
    add_model_arguments(parser)
    add_option_arguments(parser)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    options = {**option_arguments(args), **({"plan": args.plan} if args.plan else {})}
    if args.html:
        _check_page(args.html)
    from tf_jit_passes.frontends.explain.model import explain
    from tf_jit_passes.models.destination import staged
    from tf_jit_passes.models.packed import sources_of
    from tf_jit_passes.models.samples import sample_files

    if args.html:
        # The page must be as private as the samples too, since an error on it may quote one.
        sources = [*sources_of(args.model, args.html), *sample_files(args.samples)]
    explanation = explain(args.model, hlo=args.hlo, **model_arguments(args), **options)
    if args.html:
        with staged(args.html, sources) as path:
            path.write_text(explanation.to_html(), encoding="utf-8")
        print(f"Wrote {printable(str(args.html))}", file=sys.stderr)
    if args.json:
        print(explanation.to_json(args.why))
    elif args.why is not None:
        print(explanation.why(args.why))
    else:
        print(explanation if args.html else f"{explanation}\n{_HINT}")
    return exit_codes.OK


def _check_page(path: Path) -> None:
    """A page may replace an earlier one. Any other file in its place is more likely a slip."""
    if path.is_dir() or (path.exists() and path.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"{path} exists, and is no .html file; write the page to another place")
