"""The flags that several commands share."""

import argparse
import re
from pathlib import Path
from typing import Any

from tf_jit_passes.errors import InputError

_ON, _OFF = {"action": "store_true"}, {"action": "store_false"}
_COUNT, _SECONDS = {"type": int, "metavar": "N"}, {"type": float, "metavar": "SECONDS"}
# Flags that set the field of `Options` of the same name, under their headings in the help.
# One that starts with `--no-` turns the field off.
_OPTIONS: dict[str, dict[str, tuple[dict[str, Any], str]]] = {
    "what to rewrite": {
        "--freeze": (_ON, "make constants of variables that inference only reads"),
        "--no-xla": (_OFF, "apply only rewrites that need no compiler"),
        "--device": ({"choices": ("cpu", "gpu")}, "where the model will run (default: cpu)"),
        "--trainable": (_ON, "keep signatures fit for fine-tuning"),
        "--relaxed": (_ON, "accept XLA's meaning where TensorFlow's differs"),
        "--pad-batch": (_ON, "pad a batch up to the next compiled size"),
        "--any-shape": (_ON, "write no guards: compile for every new shape"),
    },
    "lower precision, which changes the results": {
        "--precision": ({"choices": ("float32", "bfloat16", "int8")}, "for the layers that gain from it"),
        "--max-error": ({"type": float, "metavar": "E"}, "the relative error allowed (default: 0.05)"),
    },
    "TensorFlow Serving": {
        "--no-warm-up": (_OFF, "add no warm-up requests"),
        "--warm-up-with-samples": (_ON, "write your samples into them, where made-up inputs fail"),
    },
    "tuning": {
        "--tune": (_ON, "time many plans, and not just a few"),
        "--no-tune": (_OFF, "time nothing: the same bytes each time"),
        "--budget": (_SECONDS, "the time for tuning (default: 120)"),
        "--intra-op-threads": (_COUNT, "threads within one op"),
        "--inter-op-threads": (_COUNT, "ops that run at once"),
        "--callers": (_COUNT, "concurrent callers (default: 1)"),
    },
    "finer control": {
        "--passes": ({"metavar": "A,B"}, "the passes to run, in order"),
        "--no-cost-model": (_OFF, "compile all that is legal"),
        "--min-cluster-size": (_COUNT, "the fewest ops in a cluster (default: 4)"),
        "--max-cluster-size": (_COUNT, "the most nodes in one (default: 10000)"),
        "--fuel": (_COUNT, "stop after N rewrites"),
        "--no-verify": (_OFF, "skip trial compilation and comparison"),
    },
}


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """They say how a model is called, and `model_arguments` reads them."""
    add = parser.add_argument_group("how the model is called").add_argument
    add("--samples", action="append", metavar="PATH", help="requests: a file or a folder; may repeat")
    add(
        "--shape",
        type=parse_shape,
        action="append",
        metavar="NAME=8,128",
        help="an input's shape, with 1..8 for a range; may repeat",
    )
    add("--outputs", type=parse_names, action="extend", metavar="A,B", help="nodes that callers fetch")
    add("--inputs", type=parse_names, action="extend", metavar="X,Y", help="inner tensors that callers feed")
    add("--op-library", action="append", metavar="FILE.so", help="load custom ops; may repeat")


def model_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """Loads the op libraries, and gives the other flags as keyword arguments of the Python calls."""
    from tf_jit_passes.models.op_libraries import load_op_library

    for library in args.op_library or ():
        load_op_library(Path(library))
    shapes: dict[str, list[tuple[int | range, ...]]] = {}
    for name, dims in args.shape or ():
        shapes.setdefault(name, []).append(dims)
    return {"outputs": args.outputs, "inputs": args.inputs, "samples": args.samples, "shapes": shapes}


def add_option_arguments(parser: argparse.ArgumentParser) -> None:
    """They say what is done to a model, and `option_arguments` reads them."""
    fields = []
    for title, flags in _OPTIONS.items():
        group = parser.add_argument_group(title)
        fields += [add_option(group, flag) for flag in flags]
    group.add_argument("--options", type=Path, metavar="FILE", help="options as a text proto; flags win")
    parser.set_defaults(option_fields=fields)


def add_option(group: Any, flag: str) -> str:
    """Adds one of the flags that set a field of `Options`, and gives the field's name."""
    how, text = next(flags[flag] for flags in _OPTIONS.values() if flag in flags)
    field = flag.removeprefix("--no-").removeprefix("--").replace("-", "_")
    group.add_argument(flag, dest=field, default=None, help=text, **how)
    return field


def option_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """The flags that were given, as keyword arguments of the Python calls."""
    given = {field: getattr(args, field) for field in args.option_fields}
    given["options"] = _read_options(args.options) if args.options else None
    return {field: value for field, value in given.items() if value is not None}


def _read_options(path: Path) -> Any:
    from google.protobuf import text_format

    from tf_jit_passes.protos.options_pb2 import Options

    try:
        return text_format.Parse(path.read_text("utf-8-sig"), Options())
    except UnicodeDecodeError:
        raise InputError(f"{path}: options must be UTF-8 text, such as `freeze: true`") from None
    except text_format.ParseError as error:
        raise InputError(f"{path}: cannot read the options: {str(error)[:200]}") from None


def parse_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def parse_shape(text: str) -> tuple[str, tuple[int | range, ...]]:
    name, equals, sizes = text.rpartition("=")
    found = [match for size in parse_names(sizes) if (match := re.fullmatch(r"(\d+)(?:\.\.(\d+))?", size))]
    if not equals or len(found) < len(parse_names(sizes)):
        raise argparse.ArgumentTypeError(f"{text!r} is not like NAME=1,224,224,3 or NAME=1..8,5..128")
    return name, tuple(range(int(size[1]), int(size[2]) + 1) if size[2] else int(size[1]) for size in found)
