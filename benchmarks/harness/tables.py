"""Results as Markdown."""

import platform
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path

from benchmarks.harness.contenders import CONTENDERS, COPY, JIT_COMPILE, NARROW, PLAIN
from benchmarks.harness.results import (
    Row,
    Rows,
    contenders_in,
    figure,
    headliner,
    over_best_stock,
    over_fastest_peer,
    speedup,
    where_openvino_leads,
)
from benchmarks.harness.worker import CORES, has_onednn
from benchmarks.workloads import BATCHED, GENERATION, MAIN, OTHER, TRAFFIC, TRAINED, UNSEEN, WORKLOADS

GROUP_TITLES = {
    MAIN: "Main workloads",
    TRAFFIC: "Traffic",
    GENERATION: "Generation",
    BATCHED: "Batches",
    TRAINED: "Trained models",
    OTHER: "Other architectures",
    UNSEEN: "Held-out architectures",
}

# A contender's figure in one row, if it has one.
Ratio = Callable[[Row, str], float | None]

# Those of a CPU's features that decide the speed of products, above all in a lower precision.
_FEATURES = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_int8", "amx_bf16")


def machine(onednn: str | None = None) -> str:
    """The hardware and versions, which every published figure needs beside it."""
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    model = re.search(r"model name\s*: (.+)", text)
    features = " ".join(feature for feature in _FEATURES if feature in text.split()) or "no AVX2"
    packages = sorted(
        {
            f"{package.name} {package.version}"
            for package in metadata.distributions()
            if re.fullmatch(r"tensorflow([-_]cpu)?|keras|openvino|onnxruntime", package.name)
        },
        reverse=True,
    )
    return (
        f"{model[1] if model else platform.machine()} ({features}), {CORES} cores, {platform.system()}, "
        f"Python {platform.python_version()}, {', '.join(packages)}, "
        f"oneDNN {'on' if has_onednn() else 'off'} by default{f' and {onednn} in this run' if onednn else ''}"
    )


def markdown(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    rule = ["---"] + ["---:"] * (len(header) - 1)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *lines])


def time_table(rows: Rows, against_stock: bool = True) -> str:
    """Plain TensorFlow's milliseconds, and each rival's speed-up over it."""
    rivals = [name for name in contenders_in(rows) if name != PLAIN.name]
    columns: dict[str, tuple[Ratio, str]] = {name: (speedup, name) for name in rivals}
    if against_stock and (ours := headliner(rows)):
        columns[f"{ours} over best stock"] = (over_best_stock, ours)
    lines = []
    for key, row in rows.items():
        plain = figure(row, PLAIN.name)
        cells = [_cell(row, ratio, name) for ratio, name in columns.values()]
        lines.append([WORKLOADS[key].title, _digits(plain * 1e3) if plain else "failed", *cells])
    lines.append(["Geometric mean", "", *(_mean(rows, ratio, name) for ratio, name in columns.values())])
    return markdown(["Workload", "plain, ms", *columns], lines)


def score_table(rows: Rows) -> str:
    """Each contender's geometric means, and its worst workload."""
    names = [name for name in contenders_in(rows) if name != PLAIN.name]
    means = {"Over plain": (rows, speedup), "Over the best stock mode": (rows, over_best_stock)}
    if any(CONTENDERS[name].packages for name in names):
        means["Against the fastest peer"] = rows, over_fastest_peer
    if led := where_openvino_leads(rows):
        means[f"Against OpenVINO, on the {len(led)} where it is the fastest peer"] = led, over_fastest_peer
    lines = [[title, *(_mean(*over, name) for name in names)] for title, over in means.items()]
    lines.append(
        ["Worst against its best stock mode", *(_extreme(rows, over_best_stock, n, min) for n in names)]
    )
    return markdown(["Measure", *names], lines) if names else ""


def traffic_table(rows: Rows) -> str:
    """The slow requests and the warm-up of the workloads whose sizes vary."""

    def cell(row: Row, name: str) -> str:
        p95, warm_up = (figure(row, name, f"{what}_seconds") for what in ("p95", "warm_up"))
        return f"{_digits(p95 * 1e3)} ms, {warm_up:.1f} s" if p95 else "failed" * (name in row)

    rows = {key: row for key, row in rows.items() if WORKLOADS[key].requests}
    names = contenders_in(rows)
    lines = [[WORKLOADS[key].title, *(cell(row, name) for name in names)] for key, row in rows.items()]
    return markdown(["p95, and warm-up", *names], lines) if rows else ""


def precision_table(rows: Rows) -> str:
    """What a lower precision costs and saves."""

    def cell(row: Row, name: str) -> str:
        error, share = figure(row, name, "error"), figure(row, name, "size_share")
        return "failed" * (name in row) if error is None else f"{error:.3f}, {share:.2f}"

    names = [name for name in contenders_in(rows) if CONTENDERS[name] in NARROW]
    lines = [[WORKLOADS[key].title, *(cell(row, name) for name in names)] for key, row in rows.items()]
    return markdown(["Error, and share of the size on disk", *names], lines) if names else ""


def preparation_table(rows: Rows) -> str:
    """What it took to optimize or convert each model."""

    def cell(row: Row, name: str) -> str:
        seconds, megabytes = (figure(row, name, f"preparation_{unit}") for unit in ("seconds", "megabytes"))
        return f"{_digits(seconds)} s, {megabytes:.0f} MB" if seconds else ""

    names = [name for name in contenders_in(rows) if any(cell(row, name) for row in rows.values())]
    lines = [[WORKLOADS[key].title, *(cell(row, name) for name in names)] for key, row in rows.items()]
    return markdown(["Preparation", *names], [line for line in lines if any(line[1:])]) if names else ""


def noise(rows: Rows) -> str:
    copies = _ratios(rows, speedup, COPY.name).values()
    return f"An unchanged copy measured {min(copies):.2f} to {max(copies):.2f} of plain." if copies else ""


def cost_table(rows: Rows, measure: str, unit: str, base: str = JIT_COMPILE.name) -> str:
    """One field of the results, over that of `base`. Where that failed, the figure itself is shown."""
    rivals = [name for name in contenders_in(rows) if name != base]

    def ratio(row: Row, name: str) -> float | None:
        own, theirs = figure(row, name, measure), figure(row, base, measure)
        return own / theirs if own and theirs else None

    def cell(row: Row, name: str) -> str:
        own = figure(row, name, measure)
        return (
            f"{_digits(own)} {unit}"
            if own and (name == base or not ratio(row, name))
            else _cell(row, ratio, name)
        )

    lines = [[WORKLOADS[key].title, *(cell(row, n) for n in (base, *rivals))] for key, row in rows.items()]
    lines.append(["Geometric mean", "", *(_mean(rows, ratio, name) for name in rivals)])
    lines.append(["Worst", "", *(_extreme(rows, ratio, name, max) for name in rivals)])
    return markdown(["Workload", base, *rivals], lines)


def differences(rows: Rows) -> str:
    largest = {
        name: max(figure(row, name, "difference") or 0.0 for row in rows.values())
        for name in contenders_in(rows)
    }
    listed = ", ".join(f"{name} {value:.0e}" for name, value in largest.items() if value)
    return listed and f"Largest difference from plain's outputs, as a share of their largest value: {listed}."


def failures(rows: Rows) -> str:
    places = defaultdict(list)
    for key, row in rows.items():
        for name, result in row.items():
            if result.failure:
                places[name, result.failure[:200]].append(key)
    return "\n".join(f"- {name} failed on {', '.join(keys)}: {why}" for (name, why), keys in places.items())


def _ratios(rows: Rows, ratio: Ratio, name: str) -> dict[str, float]:
    return {key: value for key, row in rows.items() if (value := ratio(row, name))}


def _cell(row: Row, ratio: Ratio, name: str) -> str:
    value = ratio(row, name)
    return _digits(value) if value else "failed" * (name in row)


def _mean(rows: Rows, ratio: Ratio, name: str) -> str:
    values = _ratios(rows, ratio, name).values()
    count = "" if len(values) == len(rows) else f" ({len(values)} of {len(rows)})"
    return _digits(statistics.geometric_mean(values)) + count if values else ""


def _extreme(rows: Rows, ratio: Ratio, name: str, pick: Callable[..., str]) -> str:
    values = _ratios(rows, ratio, name)
    key = pick(values, key=values.get, default=None)
    return f"{_digits(values[key])} ({key})" if key else ""


def _digits(value: float) -> str:
    return f"{value:.{(value < 100) + (value < 10) + (value < 0.1)}f}"
