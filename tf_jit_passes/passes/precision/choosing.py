"""Decides the format of each layer: the fastest, unless an answer about that one layer says otherwise.

A layer is one tensor of weights, with all that read it.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.types_pb2 import DT_FLOAT

from tf_jit_passes.analysis import describe
from tf_jit_passes.graph import Node, Spec, element_count
from tf_jit_passes.passes.core import OFF, ON, Context, require
from tf_jit_passes.passes.core.rules import Unmet
from tf_jit_passes.passes.precision.formats import FLOAT32, FORMATS, LADDERS, Format, Packing
from tf_jit_passes.passes.precision.kernels import PLAIN
from tf_jit_passes.passes.precision.speed import faster_kernel
from tf_jit_passes.passes.precision.uses import Use, Uses
from tf_jit_passes.protos.plan_pb2 import Layer

_KIND = "lower_precision"
# The kinds of question: about the sizes of a product, about one layer, and about the whole model.
_FASTER = "precision"
SENSITIVE, UNCOMPILED = "sensitive_layer", "uncompiled_layer"
PRODUCTS, TABLES = "narrow_products", "narrow_tables"
KINDS = {_FASTER, SENSITIVE, UNCOMPILED, PRODUCTS, TABLES}
# The answers to the last two, besides ON, and the reason that each gives a layer.
SLOWER, INACCURATE = "slower", "inaccurate"
_REFUSALS = {
    SLOWER: "the model as a whole was slower with it",
    INACCURATE: "no choice of layers passed the comparison with the original",
}

# Smaller weights save too little to be worth an error.
FEWEST_WEIGHTS = 2**12
# Reading the weights takes all the time of a product with so few rows, so the finer format costs nothing.
_FEW_ROWS = 2
# A layer's sums are scaled in two steps, and the first could overflow with larger weights.
_LARGEST_WEIGHT = 1e14


class Choice(NamedTuple):
    key: str
    form: Format
    constant: Spec
    # The first does most of the work.
    uses: Sequence[Use]
    kernel: str = PLAIN

    @property
    def main(self) -> Use:
        return self.uses[0]

    @property
    def packing(self) -> Packing:
        return self.main.packing

    def weights(self) -> np.ndarray:
        return np.asarray(tf.make_ndarray(self.constant["value"].tensor))


def large_constants(context: Context) -> list[Node]:
    floats = (node for node in context.order if node.op == "Const" and node[0].dtype == DT_FLOAT)
    return [node for node in floats if element_count(node.spec["value"]) >= FEWEST_WEIGHTS]


def hash_of(constant: Node) -> str:
    return hashlib.sha256(constant.spec["value"].SerializeToString()).hexdigest()


def choice_for(finder: Uses, constant: Node, key: str, form: Format) -> Choice:
    """Products count for more than any lookup, and reading the weights for as much as 16 rows."""
    uses = sorted(finder.of(constant), key=lambda use: (use.is_lookup, -use.runs * (use.rows() + 16)))
    return Choice(key, form, constant.spec, uses)


def choose_formats(context: Context) -> dict[Node, Choice]:
    """For the graph's constants that do not stay float32. Each layer is listed in the plan."""
    finder, choices = Uses(context), {}
    for node in large_constants(context):
        if (reader := finder.first_layer(node[0], context.graph)) and (
            c := _choose(context, finder, node, reader)
        ):
            choices[node] = c
    return choices


def _choose(context: Context, finder: Uses, constant: Node, reader: Node) -> Choice | None:
    """Methods and further signatures repeat a layer. They follow the first, and so share its weights."""
    layers, digest = context.run.record.plan.layers, hash_of(constant)
    layer = next((layer for layer in layers if layer.weights_hash == digest), None)
    is_new, shape = layer is None, context.static[constant[0]].shape or ()
    if layer is None:
        if not context.usage.weight:  # No comparison runs this graph, so nothing would tell its error.
            return None
        key = f"{describe(shape)} {1 + sum(tuple(other.shape) == shape for other in layers)}"
        layer = layers.add(key=key, node=reader.name, op=reader.op, shape=shape, weights_hash=digest)
    try:
        choice = choice_for(finder, constant, layer.key, LADDERS[context.options.precision][0])
        if is_new:
            layer.node, layer.op = choice.main.node.name, choice.main.node.op
            require(np.abs(choice.weights()).max() < _LARGEST_WEIGHT, "a weight is not finite, or is huge")
            _decide(context, choice.main, layer)
        if layer.precision == FLOAT32:
            return None
        nodes = [use.node for use in choice.uses if use.view.static.graph is context.graph] or [constant]
        is_allowed = context.record_rewrite(_KIND, f"{describe(shape)} as {layer.precision}", nodes)
        require(is_allowed, "the fuel ran out")
    except Unmet as unmet:
        if is_new:
            layer.precision, layer.reason = FLOAT32, str(unmet)
        return None
    return choice._replace(form=FORMATS[layer.precision], kernel=layer.kernel)


def _decide(context: Context, main: Use, layer: Layer) -> None:
    ladder, options = LADDERS[context.options.precision], context.options
    if main.is_lookup:
        ladder, layer.reason = ladder[:1], "it saves memory, and a lookup widens only the rows that it takes"
    else:
        require(options.xla and options.clustering, "only XLA has a faster kernel for it")
        if all(main.rows(profile) <= _FEW_ROWS for profile in range(len(main.view.expected))):
            ladder = ladder[-1:]
        layer.kernel = require(
            faster_kernel(context, _FASTER, main, ladder[0]), "float32 is faster at its size"
        )
        is_compiled = context.choose(UNCOMPILED, layer.key, (OFF, ON), 0) == OFF
        require(is_compiled, "its product stays outside all clusters, and only XLA has a faster kernel")
        layer.reason = "it saves memory, and float32 is no faster at its size"
    answer = context.choose(TABLES if main.is_lookup else PRODUCTS, "", (ON, *_REFUSALS), 0)
    require(answer == ON, _REFUSALS.get(answer, ""))
    names = [*(form.name for form in ladder), FLOAT32]
    layer.precision = context.choose(SENSITIVE, layer.key, names, 0)
    if layer.precision != names[0]:
        layer.reason = f"in {names[0]} it would take too much of the error that is allowed"
