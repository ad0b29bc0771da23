"""`tf-jit-passes bench`."""

import argparse
import dataclasses
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tf_jit_passes.cli import exit_codes
from tf_jit_passes.cli.arguments import add_model_arguments, add_option, model_arguments, parse_names
from tf_jit_passes.errors import InputError
from tf_jit_passes.report.wording import printable
from tf_jit_passes.tuning.worker import STOCK_MODES

if TYPE_CHECKING:
    from tf_jit_passes.frontends.stored.bench import MixRow, Row

_EXAMPLES = """examples:
  tf-jit-passes bench model/ model_fast/ --samples inputs.npz
  tf-jit-passes bench model/ --modes jit_compile --callers 4 --json
"""
_CONDITIONS = ("--device", "--intra-op-threads", "--inter-op-threads", "--callers")
_HEADINGS = ("median ms", "p99 ms", "calls/s", "first call ms", "speed-up")
_MIX_HEADINGS = ("mean ms", "p95 ms", "speed-up")


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "bench",
        usage="%(prog)s MODEL [MODEL ...] [options]",
        help="race models and TensorFlow's own modes",
        description="Race models and TensorFlow's own modes in alternating turns, and compare their outputs.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("models", nargs="+", metavar="MODEL", help="the original first, then its rivals")
    add_model_arguments(parser)
    group = parser.add_argument_group("the race")
    add = group.add_argument
    add(
        "--modes",
        type=_parse_modes,
        default=list(STOCK_MODES),
        metavar="A,B",
        help=f"for the first model (default: {','.join(STOCK_MODES)})",
    )
    add("--seconds", type=float, default=3.0, metavar="S", help="of calls for each row (default: 3)")
    parser.set_defaults(option_fields=[add_option(group, flag) for flag in _CONDITIONS])
    add("--json", action="store_true", help="print JSON in place of the tables")
    parser.set_defaults(run=_run)


def _parse_modes(text: str) -> list[str]:
    modes = parse_names(text)
    if unknown := [mode for mode in modes if mode not in STOCK_MODES]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is none of {', '.join(STOCK_MODES)}")
    return modes


def _run(args: argparse.Namespace) -> int:
    if not 0 < args.seconds < math.inf:
        raise InputError(f"--seconds must be positive, not {args.seconds:g}")
    from tf_jit_passes.frontends.settings import Settings
    from tf_jit_passes.frontends.stored.bench import bench, mix_rows

    options = Settings.of(**{name: getattr(args, name) for name in args.option_fields}).options
    rows, skipped = bench(args.models, args.modes, args.seconds, options, **model_arguments(args))
    mix = mix_rows(rows)
    if args.json:
        conditions = {name: getattr(options, name) for name in args.option_fields}
        listed = list(map(dataclasses.asdict, rows))
        results = {"rows": listed, "mix": list(map(dataclasses.asdict, mix)), "skipped": skipped}
        print(json.dumps({"format_version": 1, **conditions, **results}, indent=2))
    else:
        tables = (
            "\n".join(_table(call, list(own))) for call, own in itertools.groupby(rows, lambda r: r.call)
        )
        notes = (printable(f"{call} was not timed: {why}") for call, why in skipped.items())
        print("\n\n".join([*tables, *["\n".join(_mix_table(mix))] * bool(mix), *notes]))
    # A failure or a difference in one of TensorFlow's own modes does not change the exit code.
    own_rows = [row for row in rows if row.mode == "plain"]
    if any(row.difference for row in own_rows):
        return exit_codes.DIFFERENT
    return exit_codes.BAD_INPUT if any(row.failure for row in own_rows) else exit_codes.OK


def _table(call: str, rows: Sequence["Row"]) -> Iterator[str]:
    names = _names(rows)
    yield printable(call)
    yield _line(" " * len(names[0]), _HEADINGS, _HEADINGS)
    for name, row in zip(names, rows, strict=True):
        if row.failure:
            yield f"{name}   fails: {printable(row.failure)}"
            continue
        cells = [_figure(row.median, 1e3), _figure(row.p99, 1e3), _figure(row.calls_per_second, 1)]
        cells += [_figure(row.first_call, 1e3), f"{row.speedup:.2f}" if row.speedup else "-"]
        difference = f"  differs: {printable(row.difference)}" if row.difference else ""
        yield _line(name, cells, _HEADINGS) + difference


def _mix_table(rows: Sequence["MixRow"]) -> Iterator[str]:
    names = _names(rows)
    yield "The whole mix"
    yield _line(" " * max(map(len, names), default=0), _MIX_HEADINGS, _MIX_HEADINGS)
    for name, row in zip(names, rows, strict=True):
        cells = [_figure(row.mean, 1e3), _figure(row.p95, 1e3), f"{row.speedup:.2f}" if row.speedup else "-"]
        yield _line(name, cells, _MIX_HEADINGS)


def _names(rows: Sequence["Row | MixRow"]) -> list[str]:
    """All of one width."""
    names = [printable(row.model if row.mode == "plain" else f"  with {row.mode}") for row in rows]
    return [name.ljust(max(map(len, names))) for name in names]


def _line(name: str, cells: Sequence[str], headings: Sequence[str]) -> str:
    aligned = (cell.rjust(len(heading) + 2) for cell, heading in zip(cells, headings, strict=True))
    return " ".join([name, *aligned])


def _figure(value: float | None, scale: float) -> str:
    """Three digits, and never an exponent."""
    if not value:
        return "-"
    return f"{value * scale:,.{max(2 - math.floor(math.log10(value * scale)), 0)}f}"
