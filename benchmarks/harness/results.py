"""What a contender did on one workload, and how outputs are compared."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from benchmarks.harness.contenders import CONTENDERS, OPENVINO, OURS, PEERS, PLAIN, STOCK
from benchmarks.workloads import GROUPS, WORKLOADS

# Reordered float32 sums stay well under this, and a wrong or missing op goes well over it.
TOLERANCE = 2e-3


@dataclass
class Result:
    seconds: float | None = None  # the figure that contenders are compared by
    calls: int = 0
    # For traffic, where `seconds` is the mean request: the 95th percentile of the requests, and how much
    # longer the first pass over them took than a later one.
    p95_seconds: float | None = None
    warm_up_seconds: float | None = None
    first_call_seconds: float | None = None
    load_seconds: float | None = None
    peak_megabytes: float | None = None
    difference: float | None = None  # from plain TensorFlow's outputs
    error: float | None = None  # takes its place in a lower precision
    size_share: float | None = None  # of the original, on disk
    failure: str | None = None
    callers: int = 1  # With several, `seconds` is the inverse of their throughput.
    in_session: bool = False
    preparation_seconds: float | None = None  # of optimizing or converting the model
    preparation_megabytes: float | None = None

    def compare(self, expected: dict[str, np.ndarray], actual: dict[str, np.ndarray]) -> None:
        """Records the difference. Wrong outputs are a failure, however fast they came."""
        difference = output_difference(expected, actual)
        if math.isfinite(difference):
            self.difference = max(difference, self.difference or 0.0)
        if difference > TOLERANCE:
            self.failure = f"outputs differ from plain TensorFlow's by {difference:.1e}"

    def measure_error(self, expected: dict[str, np.ndarray], actual: dict[str, np.ndarray]) -> None:
        """For a lower precision: the error of the worst output, as `--max-error` defines it."""
        if math.isinf(output_difference(expected, actual)):
            self.failure = "outputs have another shape or type than plain TensorFlow's, or are not finite"
            return
        self.error = max(_error(want, actual[name]) for name, want in expected.items())


def _error(want: np.ndarray, got: np.ndarray) -> float:
    if want.dtype.kind != "f":
        return float(np.mean(want != got))
    return float(np.linalg.norm(want - got)) / (float(np.linalg.norm(want)) or 1.0)


Row = dict[str, Result]  # by contender
Rows = dict[str, Row]  # by workload


def output_difference(expected: dict[str, np.ndarray], actual: dict[str, np.ndarray]) -> float:
    """Returns the largest error, as a share of the largest value in its output."""
    if expected.keys() != actual.keys():
        return math.inf
    worst = 0.0
    for name, want in expected.items():
        got = actual[name]
        if (want.shape, want.dtype) != (got.shape, got.dtype):
            return math.inf
        error = float(np.abs(want - got).max()) / (float(np.abs(want).max()) or 1.0)
        worst = max(worst, math.inf if math.isnan(error) else error)
    return worst


def figure(row: Row, contender: str, name: str = "seconds") -> float | None:
    """A field of the contender's result, unless it failed or did not run."""
    return None if contender not in row or row[contender].failure else getattr(row[contender], name)


def speedup(row: Row, contender: str) -> float | None:
    """Plain TensorFlow's time over the contender's."""
    plain, other = figure(row, PLAIN.name), figure(row, contender)
    return plain / other if plain and other else None


def over_best_stock(row: Row, contender: str) -> float | None:
    """The time of the row's fastest stock mode over the contender's."""
    ratio = speedup(row, contender)
    return ratio and ratio / max(speedup(row, mode.name) or 0 for mode in STOCK)


def over_fastest_peer(row: Row, contender: str) -> float | None:
    """The same, with the other runtimes among the rivals."""
    ratio = speedup(row, contender)
    return ratio and ratio / speedup(row, _fastest_peer(row))


def where_openvino_leads(rows: Rows) -> Rows:
    return {key: row for key, row in rows.items() if _fastest_peer(row) == OPENVINO.name}


def _fastest_peer(row: Row) -> str:
    return max(PEERS, key=lambda peer: speedup(row, peer.name) or 0).name


def contenders_in(rows: Rows) -> list[str]:
    return [name for name in CONTENDERS if any(name in row for row in rows.values())]


def headliner(rows: Rows) -> str | None:
    """Of our modes that ran, the one that is given the most freedom."""
    return next((mode.name for mode in reversed(OURS) if mode.name in contenders_in(rows)), None)


def by_group(rows: Rows) -> dict[str, Rows]:
    groups = {
        group: {key: rows[key] for key in WORKLOADS if key in rows and WORKLOADS[key].group == group}
        for group in GROUPS
    }
    return {group: members for group, members in groups.items() if members}


def write_json(rows: Rows, machine: str, path: Path) -> None:
    results = {key: {name: asdict(result) for name, result in row.items()} for key, row in rows.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"machine": machine, "workloads": results}, indent=2) + "\n")


def read_json(paths: Sequence[Path]) -> tuple[Rows, str]:
    """The rows of all the files, and their machines. A row is replaced whole, since it is one run."""
    rows: Rows = {}
    machines = []
    for path in paths:
        document = json.loads(path.read_bytes())
        machines.append(document["machine"])
        for key, row in document["workloads"].items():
            rows[key] = {name: Result(**fields) for name, fields in row.items()}
    return rows, "; ".join(dict.fromkeys(machines))
