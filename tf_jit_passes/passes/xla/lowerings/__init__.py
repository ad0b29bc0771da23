"""Gives XLA other forms of the ops that it runs badly on a CPU. Only a cluster's compiled body gets them.

A rule proposes forms for one op (see `form.py`). The estimates pick one, unless a tuner knows better.
"""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.types_pb2 import DT_FLOAT

from tf_jit_passes.analysis.estimates import FormEstimate
from tf_jit_passes.analysis.facts import Fact, Facts, describe, widen
from tf_jit_passes.graph import Graph, Library, Node, Spec, Tensor, constant_behind, element_count, is_weights
from tf_jit_passes.ops import attributes, cost
from tf_jit_passes.passes.core import OFF, Cause, Context, Declined, Snippet
from tf_jit_passes.passes.core.choices import Kernel
from tf_jit_passes.passes.core.rules import Unmet, explaining, require
from tf_jit_passes.passes.xla.checks import checked_inputs
from tf_jit_passes.passes.xla.lowerings import convolutions, pooling, products
from tf_jit_passes.passes.xla.lowerings.form import Form
from tf_jit_passes.passes.xla.lowerings.kernels import kernel_of, kernels_of, unchanged
from tf_jit_passes.protos.plan_pb2 import Rewrite
from tf_jit_passes.tf_internals.shape_functions import Shape

RULES = {
    rule.op: rule
    for rule in (
        convolutions.depthwise, convolutions.convolution, convolutions.input_gradient,
        convolutions.filter_gradient, products.matrix_product, pooling.max_pool_gradient,
    )
}  # fmt: skip
# A graph with more stores none of them twice, and so stays well within protobuf's limit.
_MOST_DOUBLED_WEIGHTS = 2**27
# No sum of products of two such numbers overflows, in any form.
_LARGEST = 1e14


class Lowered(NamedTuple):
    kind: str
    detail: str
    form: Form
    # Those of the inputs and then of the output, with the batch left open.
    shapes: tuple[Shape, ...]
    # A product with more rows than this stays as it is. None where the form suits every expected shape.
    most_rows: int | None = None


class Lowerings:
    """The forms for one graph."""

    def __init__(self, context: Context, is_active: bool) -> None:
        self._context, self._library, self._is_active = context, context.graph.library, is_active
        self._finite: dict[Node, bool] = {}
        self._chosen: dict[Node, Lowered | None] = {}
        self._snippets: dict[tuple[Spec, str, tuple[Shape, ...], int | None], Snippet] = {}

    def of(self, node: Node) -> Lowered | None:
        if node.op not in RULES or not self._is_active or self._context.is_on_gpu(node):
            return None
        if attributes.NARROW in node.notes:
            return None
        if node not in self._chosen:
            self._chosen[node] = None
            with explaining(self._context, RULES[node.op].kind, [node]):
                self._chosen[node] = self._pick(node)
        return self._chosen[node]

    def chosen(self, nodes: Sequence[Node], record: list[Rewrite]) -> dict[Node, Lowered]:
        """The forms that a cluster gets for these nodes. Each takes fuel, and is listed in `record`."""
        found = {node: lowered for node in nodes if (lowered := self.of(node))}
        found = {node: found[node] for node in found if self._context.run.fuel.spend("lowering", node)}
        for node, (kind, detail, form, *_) in found.items():
            name = self._context.graph.name
            record.append(
                Rewrite(kind=kind, detail=f"{detail} as {form.name}", graph=name, nodes=[node.name])
            )
        return found

    def estimate(self, node: Node, facts: Facts) -> FormEstimate | None:
        """For the node's form under these shapes, if it has one."""
        lowered = self.of(node)
        if lowered and lowered.most_rows and _rows(node, facts) > lowered.most_rows:
            return None
        with contextlib.suppress(Unmet):
            for form in _forms(node, facts) if lowered else ():
                if lowered and form.name == lowered.form.name:
                    return FormEstimate(form.microseconds, form.fuses, 4 * form.temporaries)
        return None

    def condition(self, body: Graph, twin: Node, lowered: Lowered) -> Tensor:
        """Whether the form may stand in for `twin`, the copy of its node in a compiled body."""
        build = functools.partial(_are_moderate, lowered.form.finite_inputs)
        snippet = Snippet(self._library, build, [(dtype, None) for dtype in twin.spec.input_types])
        return snippet.paste(body, checked_inputs(body, twin, twin.inputs), f"{twin.name}/check/")

    def apply(self, body: Graph, node: Node, twin: Node, lowered: Lowered) -> None:
        shapes, build = list(lowered.shapes[:-1]), lowered.form.build
        if lowered.most_rows:
            twin.inputs.append(twin.inputs[1])
            shapes.append(shapes[1])
            build = functools.partial(products.for_few_rows, build, lowered.most_rows)
        if lowered.form.prepare:
            twin.inputs[1], shapes[1] = (
                twin.inputs[1].node[1],
                self._context.expected[0][node.inputs[1].node[1]].shape,
            )
        key = (twin.spec, lowered.form.name, lowered.shapes, lowered.most_rows)
        if key not in self._snippets:
            inputs = [(tensor.dtype, shape) for tensor, shape in zip(twin.inputs, shapes, strict=True)]
            self._snippets[key] = Snippet(self._library, build, inputs)
        result = self._snippets[key].paste(body, twin.inputs, f"{twin.name}/{lowered.form.name}/")
        body.respell(twin, "Identity", [result])

    def _pick(self, node: Node) -> Lowered | None:
        context, likeliest = self._context, self._context.expected[0]
        require(node[0].dtype == DT_FLOAT, "it is not float32")
        tensors = [*node.inputs, node[0]]
        common = [functools.reduce(widen, (facts[t].shape for facts in context.admitted)) for t in tensors]
        names = [*node.spec.input_names, "filter" if node.op.endswith("Filter") else "output"]
        for name, shape in zip(names, common, strict=True):
            is_fixed = shape is not None and -1 not in shape[name != "filter" :]
            require(is_fixed, "a size other than the batch varies")
        forms = {form.name: form for form in _forms(node, likeliest)}
        require(forms, "no form suits its window")
        forms = {name: form for name, form in forms.items() if not form.prepare or self._can_prepare(node)}
        require(forms, "its weights are not frozen, or cannot be stored again")
        facts = [likeliest[tensor] for tensor in tensors]
        native, as_it_is = _own_times(node.spec, facts)
        times = {OFF: as_it_is, **{name: form.microseconds for name, form in forms.items()}}
        kind, options = RULES[node.op].kind, sorted(times, key=times.__getitem__)
        detail = " ".join(describe(fact.shape) for fact in facts if len(fact.shape or ()) > 1)
        answer = context.choose(
            kind, detail, options, native, kernels_of(node.spec, facts[:-1], forms, times)
        )
        if answer == OFF:
            cause = Cause.ESTIMATE if options[0] == OFF else Cause.TIMING
            context.run.hooks.declined(Declined(kind, [node], cause, detail))
            return None
        return Lowered(kind, detail, forms[answer], tuple(common), self._most_rows(node, answer))

    def _most_rows(self, node: Node, form: str) -> int | None:
        """A form is chosen for the likeliest shape. With more rows it must promise a gain of its own."""
        context = self._context
        if node.op != "MatMul" or context.admitted is not context.expected:
            return None
        most = _rows(node, context.expected[0])
        for facts in sorted(context.expected, key=functools.partial(_rows, node)):
            if _rows(node, facts) > most:
                (rows, depth), (_, columns) = (facts[tensor].shape or () for tensor in node.inputs)
                times = {each.name: each.microseconds for each in products.forms(rows, depth, columns)}
                if times.get(form, math.inf) >= cost.compiled_product(rows, depth, columns):
                    return most
                most = rows
        return None

    def _can_prepare(self, node: Node) -> bool:
        """Only our own guarded calls know how to pass a second copy of the weights."""
        source = constant_behind(node.inputs[1], self._context.interface.fed)
        if source is None or not self._context.usage.guarded or not self._has_room:
            return False
        if source not in self._finite:
            weights = tf.make_ndarray(source.spec["value"].tensor)
            self._finite[source] = bool(np.abs(weights).max() < _LARGEST)
        return self._finite[source]

    @functools.cached_property
    def _has_room(self) -> bool:
        own = (n for n in self._context.graph if is_weights(n) and attributes.PREPARED not in n.notes)
        return sum(element_count(node.spec["value"]) for node in own) <= _MOST_DOUBLED_WEIGHTS


def _are_moderate(positions: Sequence[int], *inputs: tf.Tensor) -> tf.Tensor:
    """False for NaN too. XLA has faster code for a sum than for a maximum."""
    return tf.reduce_all([tf.reduce_sum(tf.abs(inputs[position])) < _LARGEST for position in positions])


def _rows(node: Node, facts: Facts) -> int:
    return (facts[node[0]].shape or (0,))[0]


def _forms(node: Node, facts: Facts) -> list[Form]:
    known = [*facts.inputs(node), facts[node[0]]]
    require(all(fact.has_shape and fact.size for fact in known), "a shape is unknown or empty")
    return list(RULES[node.op].propose(node.spec, [fact.shape or () for fact in known]))


def product_forms(spec: Spec, shapes: Sequence[tuple[int, ...]]) -> dict[str, tuple[float, Kernel]]:
    """See `Backend.forms_of`."""
    facts = [Fact(shape) for shape in shapes]
    forms = [unchanged(spec, _own_times(spec, facts)[1])]
    with contextlib.suppress(Unmet):
        forms += RULES[spec.op].propose(spec, shapes) if spec.op in RULES else ()
    return {form.name: (form.microseconds, kernel_of(spec, facts[:-1], form)) for form in forms}


def form_in(library: Library, cluster: str, node: Node) -> str:
    """The name of the form that a stored cluster has for a node, or "". See `Lowerings.apply`."""
    bodies = map(library.body, library.reachable([cluster])) if node.op in RULES else ()
    twin = next((body.nodes[node.name] for body in bodies if body and node.name in body.nodes), None)
    if twin is None or twin.op != "Identity":
        return ""
    return twin.inputs[0].node.name.removeprefix(f"{node.name}/").partition("/")[0]


def _own_times(spec: Spec, facts: Sequence[Fact]) -> tuple[float, float]:
    *inputs, output = (fact.shape or () for fact in facts)
    return cost.sized_family(spec, inputs).times(spec, inputs, output)
