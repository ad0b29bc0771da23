"""The precision of each layer: in short for the summary, and in full for `explain`."""

import math
from collections import Counter

from tf_jit_passes.protos.plan_pb2 import Layer
from tf_jit_passes.protos.report_pb2 import Report
from tf_jit_passes.report.wording import count, printable

_FLOAT32 = "float32"
_BYTES = {_FLOAT32: 4, "bfloat16": 2}


def precision_lines(report: Report) -> list[str]:
    layers = report.plan.layers
    if not layers:
        nothing = "Precision: all float32, since no product, convolution or lookup has large constant weights"
        return [nothing] * (report.options.precision != _FLOAT32 and not report.plan.untouched)
    counts = Counter(layer.precision for layer in layers).most_common()
    listed = ", ".join(f"{count(number, 'layer')} in {printable(name)}" for name, number in counts)
    sizes = [(math.prod(layer.shape), _BYTES.get(layer.precision, 1)) for layer in layers]
    share = sum(size * width for size, width in sizes) / sum(4 * size for size, _ in sizes)
    if share < 1:
        return [f"Precision: {listed}. Their weights take {share:.2f} of the memory"]
    reason = Counter(layer.reason for layer in layers).most_common(1)[0][0]
    return [f"Precision: {listed}, most often because {printable(reason)}"]


def layer_table(report: Report) -> list[str]:
    """The layers that share a precision and its reason stand together."""
    groups: dict[str, list[Layer]] = {}
    for layer in report.plan.layers:
        groups.setdefault(f"{layer.precision}, since {layer.reason}:", []).append(layer)
    return [line for title, layers in sorted(groups.items()) for line in (title, *map(_row, layers))]


def layer_lines(report: Report, node: str) -> list[str]:
    """For the layer whose main reader is that node, or has taken its place and is named after it."""
    own = (layer for layer in report.plan.layers if node in (layer.node, layer.node.rpartition("/")[0]))
    return [f"{layer.precision}, since {layer.reason}{_error(layer)}" for layer in own]


def _row(layer: Layer) -> str:
    return f"  {layer.node} ({layer.op}, weights [{','.join(map(str, layer.shape))}]){_error(layer)}"


def _error(layer: Layer) -> str:
    return f"; error alone {layer.error_alone:.2g}" * layer.HasField("error_alone")
