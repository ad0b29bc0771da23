"""`tf-jit-passes verify`."""

import argparse
from typing import Any

from tf_jit_passes.cli import exit_codes
from tf_jit_passes.cli.arguments import add_model_arguments, model_arguments

_EXAMPLES = """examples:
  tf-jit-passes verify model/ model_fast/ --samples inputs.npz
  tf-jit-passes verify frozen.pb fast.pb --outputs logits --shape image=8,224,224,3

Give the --outputs, --samples and --shape that B was optimized with: other shapes run no compiled code.
The exit code is 0 if the models agree, 3 if they differ, and 4 if nothing could be compared.
"""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "verify",
        help="check that two models give the same results",
        description="Run every signature of two models, and compare results, errors and variables.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("original", metavar="A", help="the original model")
    parser.add_argument("other", metavar="B", help="the model to check")
    add_model_arguments(parser)
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="for one call of A (default: 60)")
    text = "the relative error that each output may have, as after --precision"
    parser.add_argument("--max-error", type=float, metavar="E", help=text)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    from tf_jit_passes.frontends.stored.verify import verify
    from tf_jit_passes.protos.report_pb2 import Verdict
    from tf_jit_passes.report.verification import verification_table

    limit = {} if args.timeout is None else {"timeout": args.timeout}
    verification = verify(
        args.original, args.other, max_error=args.max_error, **model_arguments(args), **limit
    )
    print(verification_table(verification))
    codes = {Verdict.SAME: exit_codes.OK, Verdict.DIFFERENT: exit_codes.DIFFERENT}
    return codes.get(verification.verdict, exit_codes.NOT_VERIFIED)
