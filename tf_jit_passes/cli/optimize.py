"""`tf-jit-passes optimize`."""

import argparse
import contextlib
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
from tf_jit_passes.tuning.worker import spare_worker

_EXAMPLES = """examples:
  tf-jit-passes optimize model/ fast/ --samples inputs.npz --freeze
  tf-jit-passes optimize model/ fast/ --samples inputs.npz --tune --save-plan plan.json
  tf-jit-passes optimize frozen.pb fast.pb --outputs logits --shape x=8,128
"""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "optimize",
        help="write a faster model that gives the same results",
        usage="%(prog)s SRC DST [options]",
        description="Write a faster model that gives the same results in stock TensorFlow.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("src", metavar="SRC", help="a SavedModel, GraphDef, MetaGraph, Keras file or archive")
    parser.add_argument("dst", metavar="DST", help="where to write it; a Keras file gives a SavedModel")
    parser.add_argument("--overwrite", action="store_true", help="replace DST if it exists")
    add_model_arguments(parser)
    add_option_arguments(parser)
    add = parser.add_argument_group("plans and debugging").add_argument
    add("--save-plan", metavar="FILE", help="write the decisions to a file")
    add("--plan", metavar="FILE", help="apply saved decisions, without timing again")
    add("--bisect", action="store_true", help="if results differ, name the rewrite at fault and stop")
    add("--dump-dir", metavar="FOLDER", help="write the graph there after each pass")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    options = option_arguments(args)  # A bad file is reported before TensorFlow loads.
    may_time = args.tune or not (args.tune is False or args.verify is False or args.plan)
    with spare_worker() if may_time and "tensorflow" not in sys.modules else contextlib.nullcontext():
        return _optimize(args, options)


def _optimize(args: argparse.Namespace, options: dict[str, Any]) -> int:
    from tf_jit_passes.frontends.stored.optimize import optimize_saved_model
    from tf_jit_passes.models.destination import check_inputs_spared
    from tf_jit_passes.report.summary import summary

    for target in filter(None, (args.dst, args.save_plan)):
        check_inputs_spared([args.options] if args.options else [], Path(target))
    plans = {name: path for name in ("plan", "save_plan") if (path := getattr(args, name))}
    result = optimize_saved_model(
        args.src,
        args.dst,
        overwrite=args.overwrite,
        bisect=args.bisect,
        dump_dir=args.dump_dir,
        **plans,
        **model_arguments(args),
        **options,
    )
    print(summary(result.report))
    return exit_codes.OK
