"""XLA as the compiler of clusters."""

from collections.abc import Callable, Sequence
from functools import partial

from tensorflow.core.framework.types_pb2 import DT_STRING

from tf_jit_passes.analysis import Facts
from tf_jit_passes.analysis.devices import BACKENDS
from tf_jit_passes.analysis.estimates import FormEstimate
from tf_jit_passes.analysis.resources import maybe_unset, written_handles
from tf_jit_passes.graph import Graph, Node, Spec, share_constants
from tf_jit_passes.ops import attributes, has_xla_kernel, kinds
from tf_jit_passes.passes.core import Context, DeepEdit, Feature, Objection, Outline
from tf_jit_passes.passes.core.backend import Compiled
from tf_jit_passes.passes.core.choices import Kernel
from tf_jit_passes.passes.precision import compiled as narrow
from tf_jit_passes.passes.precision.products import Mark
from tf_jit_passes.passes.xla.bounds import Bounds
from tf_jit_passes.passes.xla.checks import Checks, undo_writes_unless
from tf_jit_passes.passes.xla.lowerings import Lowerings, product_forms
from tf_jit_passes.passes.xla.masks import mask_padding
from tf_jit_passes.passes.xla.opaque import make_transparent
from tf_jit_passes.passes.xla.prepared_weights import prepare_weights
from tf_jit_passes.passes.xla.respell import for_xla
from tf_jit_passes.passes.xla.scratch import limit_scratch
from tf_jit_passes.passes.xla.stores import store_for_xla
from tf_jit_passes.passes.xla.tiles import Tiling
from tf_jit_passes.protos.plan_pb2 import Reason, Rewrite


class XlaBackend:
    def __init__(self, context: Context) -> None:
        self._context, library = context, context.graph.library
        # Other forms need the original ops beside them. Their gradients would be slow, or do not exist.
        self._may_rewrite = context.run.has(Feature.WRITTEN_CLUSTERS) and not context.usage.differentiable
        self._lowerings = Lowerings(context, self._may_rewrite and context.options.xla)
        self._checks = Checks(library)
        self._respelling = DeepEdit(library, "lowered", partial(for_xla, context.run.analyses.constants))
        self._narrowing = DeepEdit(library, "narrow", narrow.spell_for_xla)
        self._objections: dict[tuple[Spec, str], Objection | None] = {}

    def objection(self, spec: Spec, device_kind: str) -> Objection | None:
        key = (spec, BACKENDS[device_kind])
        if key not in self._objections:
            self._objections[key] = next((found for fails, found in _SPEC_RULES if fails(*key)), None)
        return self._objections[key]

    def estimate(self, node: Node, facts: Facts) -> FormEstimate | None:
        if mark := Mark.of(node):
            return narrow.estimate(mark, facts[node.inputs[0]].size, facts[node[0]].size)
        return self._lowerings.estimate(node, facts)

    def forms_of(self, spec: Spec, shapes: Sequence[tuple[int, ...]]) -> dict[str, tuple[float, Kernel]]:
        return product_forms(spec, shapes)

    def prepare(self) -> None:
        prepare_weights(self._context, self._lowerings)

    def emit(self, outline: Outline) -> Compiled:
        return self.emit_within(outline, None)[0]

    def emit_within(self, outline: Outline, bounds: Bounds | None) -> tuple[Compiled, Tiling | None]:
        """With `bounds`, the function takes padded inputs, and then their sizes for `split_sizes`."""
        context, static, lowerings = self._context, self._context.static, self._lowerings
        rewrites: list[Rewrite] = []
        lowered = lowerings.chosen(outline.nodes, rewrites)
        needing_finite = [node for node, found in lowered.items() if found.form.finite_inputs]
        is_checked = bool(outline.hazardous or needing_finite) and not context.options.relaxed
        may_tile = self._may_rewrite and context.usage.guarded
        tiles = limit_scratch(context, outline, bounds, rewrites) if may_tile else None
        body, args, twins = outline.body(outline.compiled_inputs)
        for twin in twins.values():
            twin.device = ""
            twin.notes.pop("_class", None)
        if bounds:
            mask_padding(body, twins, bounds.walk, bounds.names, is_checked)
        if is_checked:
            ok = self._checks.instrument(body, {twin: node for node, twin in twins.items()}, static, None)
            for node in needing_finite:
                ok = body.add(
                    "LogicalAnd", "checks", [ok, lowerings.condition(body, twins[node], lowered[node])]
                )[0]
            written = [tensor for node in outline.nodes for tensor in written_handles(node, static)]
            undo_writes_unless(ok, body, {args[tensor]: static[tensor].items[0][0] for tensor in written})
            body.add_result(ok)
        own = list(body)  # A lowering only reorders a sum, and is free to use fused multiply-adds.
        for node, found in lowered.items():
            lowerings.apply(body, node, twins[node], found)
        if self._may_rewrite:
            rewrites += store_for_xla(context, body, twins)
        self._respelling.apply(body, own)
        if context.run.record.plan.layers:
            self._narrowing.apply(body, body)
        share_constants(body)
        if tiles:
            body = tiles.around(body.library.add("rows", body), is_checked)
        function = body.library.add("cluster", body, **attributes.JIT_COMPILE)
        unset = [tensor for tensor in maybe_unset(outline.nodes, static, is_checked) if tensor in args]
        return Compiled(function, is_checked, unset, rewrites), tiles.tiling if tiles else None

    @staticmethod
    def reopen(body: Graph) -> Graph:
        DeepEdit(body.library, "transparent", make_transparent).apply(body, body)
        return body


def _uses_strings(spec: Spec) -> bool:
    """Inside a function, an Assert and the constants of its message are let through."""
    return spec.op not in ("Assert", "Const") and DT_STRING in (*spec.input_types, *spec.output_types)


_SPEC_RULES: list[tuple[Callable[[Spec, str], bool], Objection]] = [
    (lambda spec, _: spec.definition is None, Objection(Reason.NO_KERNEL, "the op is not registered")),
    (
        lambda spec, _: spec.op in kinds.DATAFLOW_CONTROL,
        Objection(Reason.CONTROL_FLOW, "XLA takes control flow only as If, Case and While"),
    ),
    (
        lambda spec, _: (
            any(arg.is_ref for arg in (*spec.definition.input_arg, *spec.definition.output_arg))
            if spec.definition
            else False
        ),
        Objection(Reason.REF_VARIABLE, "XLA has no ref variables"),
    ),
    (lambda spec, _: _uses_strings(spec), Objection(Reason.NO_KERNEL, "XLA has no strings")),
    (
        lambda spec, device: spec.op != "Const" and not has_xla_kernel(spec, device),
        Objection(Reason.NO_KERNEL, "XLA has no kernel for the op with these types"),
    ),
]
