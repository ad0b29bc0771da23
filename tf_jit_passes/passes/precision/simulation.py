"""A float32 model in which each layer's rounding can be turned on and off between calls.

A search then needs one run of the passes and one Session, and compiles nothing. Each layer gets two
variables: one for its weights, and one that says how its inputs are rounded.
"""

import contextlib
import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.types_pb2 import DT_FLOAT, DT_INT32

from tf_jit_passes.graph import Builder, Graph, Node, Tensor
from tf_jit_passes.passes.core import Context, DeepEdit
from tf_jit_passes.passes.core.rules import Unmet
from tf_jit_passes.passes.precision import lower_precision
from tf_jit_passes.passes.precision.choosing import Choice, choice_for, hash_of, large_constants
from tf_jit_passes.passes.precision.formats import FLOAT32, FORMATS, LADDERS, Format, rounded_input
from tf_jit_passes.passes.precision.native import edit_input
from tf_jit_passes.passes.precision.products import row_axes
from tf_jit_passes.passes.precision.speed import estimates, faster_kernel
from tf_jit_passes.passes.precision.uses import Uses
from tf_jit_passes.protos.plan_pb2 import Layer

_FINER = "finer_precision"


class Setting(NamedTuple):
    """A precision that a layer may take, and what it costs in one call of the model."""

    precision: str
    microseconds: float
    byte_count: int


class Switch:
    """One layer of the simulated model."""

    def __init__(self, context: Context, choice: Choice, layer: Layer) -> None:
        self._context, self._choice, self.layer = context, choice, layer
        ladder = LADDERS[context.options.precision]
        self.formats = ladder[ladder.index(choice.form) :][: 1 if choice.main.is_lookup else None]

    def settings(self) -> list[Setting]:
        """From the coarsest to float32. Finding those between may mean timing them."""
        context, main, (first, *finer) = self._context, self._choice.main, self.formats
        formats = [first, *(form for form in finer if faster_kernel(context, _FINER, main, form))]
        times = {} if main.is_lookup else estimates(context, main, formats)
        sizes = {**{form.name: form.dtype.size for form in formats}, FLOAT32: 4}
        runs, count = main.runs * context.usage.weight, main.packing.columns * main.packing.depth
        return [Setting(name, runs * times.get(name, 0), count * size) for name, size in sizes.items()]

    def values(self, precision: str) -> tuple[np.ndarray, np.ndarray]:
        """What its variables must hold."""
        weights = self._choice.weights()
        if precision == FLOAT32:
            return weights, np.array(-1, np.int32)
        form = FORMATS[precision]
        return self._choice.packing.rounded(weights, form), np.array(self.formats.index(form), np.int32)

    def weights(self, add: Builder) -> Tensor:
        return self._variable(add, "weights", DT_FLOAT, list(self.layer.shape))

    def rounding(self, add: Builder) -> Tensor:
        return self._variable(add, "rounding", DT_INT32, [])

    def _variable(self, add: Builder, role: str, dtype: int, shape: list[int]) -> Tensor:
        """All handles with one name, in whichever function, are one variable."""
        name = f"simulated/{role}_{self.layer.weights_hash}"
        return add("VarHandleOp", dtype=dtype, shape=shape, shared_name=name)


class Simulation:
    """A pass that takes the place of `lower_precision`."""

    def __init__(self, layers: Iterable[Layer]) -> None:
        """`layers` are as that pass has decided them."""
        self.__name__ = lower_precision.__name__
        self._layers = {layer.weights_hash: layer for layer in layers if layer.precision != FLOAT32}
        self.switches: dict[str, Switch] = {}

    def __call__(self, graph: Graph, context: Context) -> bool:
        finder, choices = Uses(context), {}
        for node in large_constants(context) if context.usage.weight else ():
            if layer := self._layers.get(hash_of(node)):
                with contextlib.suppress(Unmet):
                    choices[node] = layer, choice_for(finder, node, layer.key, FORMATS[layer.precision])
        products = {}
        for node, (layer, choice) in choices.items():
            switch = self.switches.setdefault(layer.weights_hash, Switch(context, choice, layer))
            handle = switch.weights(Builder(graph, node.name, node.device))
            graph.respell(node, "ReadVariableOp", [handle], dtype=DT_FLOAT)
            products.update({use.place: (switch, use) for use in choice.uses if not use.is_lookup})

        def round_inputs(body: Graph, nodes: Sequence[Node]) -> bool:
            found = [(node, *products[key]) for node in nodes if (key := (body.name, node.name)) in products]
            for node, switch, use in found:
                add, axes = Builder(body, node.name, node.device), row_axes(node.spec, use.packing)
                position = add("ReadVariableOp", switch.rounding(add), dtype=DT_INT32)
                edit_input(body, node, functools.partial(_rounded, switch.formats, axes), position)
            return bool(found)

        if choices:
            DeepEdit(graph.library, "simulated", round_inputs).apply(graph, graph)
        return bool(choices)


def _rounded(formats: Sequence[Format], axes: Sequence[int], x: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
    result = x
    for index, form in enumerate(formats):
        result = tf.where(tf.equal(position, index), rounded_input(x, form, axes), result)
    return result
