"""Optimizes, tunes and converts the workloads, so that a later run can take them with `--reuse models`."""

import itertools
import sys
from collections.abc import Sequence

from benchmarks.harness.arguments import available, make_parser, store_of
from benchmarks.harness.contenders import DEFAULT_MODES
from benchmarks.workloads import WORKLOADS


def main(argv: Sequence[str] | None = None) -> None:
    options = make_parser("prepare", __doc__, WORKLOADS, DEFAULT_MODES, results=False).parse_args(argv)
    failures = store_of(options).prepare(itertools.product(available(options), options.modes))
    for (workload, contender), reason in failures.items():
        print(f"{contender} failed on {workload}: {reason}", file=sys.stderr)


if __name__ == "__main__":
    main()
