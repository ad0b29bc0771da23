"""Races tf-jit-passes against TensorFlow's stock modes.

Each contender has its own process, and they take short turns, so that a change in the machine's speed
reaches all alike. Plain TensorFlow always runs, and a contender whose outputs differ from it has failed.
"""

import itertools
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from benchmarks.harness import tables
from benchmarks.harness.arguments import available, make_parser, store_of
from benchmarks.harness.contenders import DEFAULT_MODES, PLAIN, STOCK
from benchmarks.harness.field import Field
from benchmarks.harness.results import Row, Rows, by_group, write_json
from benchmarks.workloads import WORKLOADS, Workload

TURN_SECONDS = 0.04
# Callers that overlap finish one by one, which must be a small part of the turn.
CONCURRENT_TURN_SECONDS = 0.2
FEWEST_ROUNDS = 7
# A stock mode that is this far behind plain after so many rounds cannot be the best, and takes no more.
HOPELESS_RATIO, HOPELESS_ROUNDS = 2.0, 3

# Traffic is timed in at least this many passes, in turns of this many requests.
FEWEST_PASSES, REQUESTS_IN_A_TURN = 3, 4


def race(field: Field, workload: Workload, seconds: float) -> Row:
    """Times the workload for about `seconds` a contender, and keeps each one's median call."""
    if workload.requests:
        return race_traffic(field, workload, seconds)
    calls: dict[str, list[float]] = defaultdict(list)
    turn = TURN_SECONDS if field.callers == 1 else CONCURRENT_TURN_SECONDS
    with field.running(workload) as row:
        deadline = time.perf_counter() + seconds * len(field.in_turn(0))
        for round_number in itertools.count():
            names = field.in_turn(round_number)
            if not names or (round_number >= FEWEST_ROUNDS and time.perf_counter() > deadline):
                break
            for name in names:
                if round_number < HOPELESS_ROUNDS or not is_hopeless(name, calls):
                    calls[name] += field.request(name, "take_turn", turn) or []
        for name in field.in_turn(0):
            row[name].seconds = statistics.median(calls[name])
            row[name].calls = len(calls[name])
    return row


def race_traffic(field: Field, workload: Workload, seconds: float) -> Row:
    """Each request counts with its median over the passes. The figure is the mean of those."""
    times: dict[str, list[float]] = defaultdict(list)
    numbers, rounds = range(workload.requests), itertools.count()
    with field.running(workload) as row:
        deadline = time.perf_counter() + seconds * len(field.in_turn(0))
        for passes in itertools.count():
            if not field.in_turn(0) or (passes >= FEWEST_PASSES and time.perf_counter() > deadline):
                break
            for start in numbers[::REQUESTS_IN_A_TURN]:
                turn = numbers[start : start + REQUESTS_IN_A_TURN]
                for name in field.in_turn(next(rounds)):
                    times[name] += field.request(name, "time_requests", turn) or []
        for name in field.in_turn(0):
            result, medians = row[name], np.median(np.reshape(times[name], (-1, len(numbers))), axis=0)
            result.seconds, result.p95_seconds = float(medians.mean()), float(np.percentile(medians, 95))
            when_warm = result.seconds * (workload.requests + workload.earlier_requests)
            result.warm_up_seconds = max(result.first_call_seconds - when_warm, 0.0)
            result.calls = len(times[name])
    return row


def is_hopeless(name: str, calls: dict[str, list[float]]) -> bool:
    """Whether it is a stock mode whose calls outlast a turn, and whose best one is far behind plain."""
    if not calls[PLAIN.name] or name not in (mode.name for mode in STOCK):
        return False
    return min(calls[name]) > max(TURN_SECONDS, HOPELESS_RATIO * statistics.median(calls[PLAIN.name]))


def report(rows: Rows) -> str:
    sections = []
    groups = by_group(rows)
    for group, members in groups.items():
        title = f"{tables.GROUP_TITLES[group]}: {_figure_of(members)}, and speed-ups."
        sections += [
            f"{title} {tables.noise(members)}".strip(),
            tables.time_table(members),
            tables.traffic_table(members),
            tables.score_table(members),
        ]
    if len(groups) > 1:
        sections += ["All groups together:", tables.score_table(rows)]
    sections += [tables.precision_table(rows), tables.preparation_table(rows)]
    sections += [tables.differences(rows), tables.failures(rows)]
    return "\n\n".join(filter(None, sections))


def _figure_of(rows: Rows) -> str:
    if any(WORKLOADS[key].requests for key in rows):
        return "the mean request"
    callers = sorted({result.callers for row in rows.values() for result in row.values()})
    listed = " or ".join(map(str, callers))
    return "the median call" if callers == [1] else f"the inverse of the throughput of {listed} callers"


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser("race", __doc__, WORKLOADS, DEFAULT_MODES)
    parser.add_argument(
        "--seconds", type=float, default=2.0, help="timing for each contender and workload (default: 2)"
    )
    parser.add_argument(
        "--callers",
        type=int,
        default=1,
        metavar="N",
        help="threads that call at once; with several, the figure is throughput (default: 1)",
    )
    options = parser.parse_args(argv)
    if options.callers < 1:
        parser.error("--callers must be at least 1")
    if options.callers > 1:
        for workload in [workload for workload in options.workloads if workload.trains or workload.requests]:
            print(f"{workload.name} is left out: it is timed with one caller only", file=sys.stderr)
            options.workloads.remove(workload)
    rows = {}
    with Field(options.modes, store_of(options), callers=options.callers) as field:
        for workload in available(options):
            start = time.perf_counter()
            rows[workload.name] = race(field, workload, options.seconds)
            print(f"{workload.name} took {time.perf_counter() - start:.0f} s", file=sys.stderr)
            if options.json:  # after each workload, so that an interrupted race keeps its results
                write_json(rows, tables.machine(options.onednn), options.json)
    print(f"{tables.machine(options.onednn)}\n\n{report(rows)}")


if __name__ == "__main__":
    main()
