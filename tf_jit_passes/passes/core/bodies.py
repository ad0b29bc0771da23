"""Working on the functions that a call, loop or conditional runs."""

from collections.abc import Mapping, Sequence

from tf_jit_passes.analysis import UNKNOWN, Fact, Usage, View
from tf_jit_passes.analysis.estimates import runs_per_call
from tf_jit_passes.analysis.growth import growth_of
from tf_jit_passes.analysis.usage import Axes
from tf_jit_passes.graph import Graph, Library, Node, Tensor, attr_value
from tf_jit_passes.ops import attributes, kinds
from tf_jit_passes.passes.core.context import Context
from tf_jit_passes.tf_internals.shape_functions import Shape


def add_outputs(
    library: Library, caller: Node, callees: Mapping[str, str], outputs: Sequence[tuple[int, Shape]]
) -> None:
    """Have a node run other functions, which give further results of these types and shapes."""
    types = [*caller.spec.output_types, *(dtype for dtype, _ in outputs)]
    changes: dict[str, object] = {"T" if caller.op in kinds.LOOPS else "Tout": types}
    if "output_shapes" in caller.spec.given and caller.spec["output_shapes"].list.shape:
        shapes = attr_value("list(shape)", [])
        shapes.list.shape.extend(caller.spec["output_shapes"].list.shape)
        shapes.MergeFrom(attr_value("list(shape)", [shape for _, shape in outputs]))
        changes["output_shapes"] = shapes
    caller.spec = library.edit_spec(library.with_callees(caller.spec, callees), **changes)
    caller.notes.pop(attributes.OUTPUT_SHAPES, None)
    caller.other_fields = b""  # Its full type lists the old outputs.


def body_context(outer: Context, caller: Node, body: Graph, view: View) -> Context:
    def feeds(args: Sequence[Fact]) -> dict[str, Fact]:
        return {arg.name: fact for arg, fact in zip(body.args, args, strict=True)}

    known = view.static.args()
    profiles = [facts.args() for facts in view.expected]
    if body.name in outer.usage.named_functions:
        # Others call it too, with other values and perhaps other shapes.
        count = len(known) - outer.usage.named_functions[body.name]
        known = [UNKNOWN] * count + known[count:]
        profiles = [[Fact(fact.shape) for fact in args[:count]] + args[count:] for args in profiles]
    if caller.op == kinds.BATCH_FUNCTION:
        known = _with_batch(caller, known, -1)
        sizes = caller.spec["allowed_batch_sizes"].list.i
        profiles = [_with_batch(caller, profiles[0], size) for size in sizes] or profiles
    is_repeated = caller.op in kinds.LOOPS and body.name == caller.spec["body"].func.name
    growth = growth_of(caller, outer.facts.view, outer.run.analyses.shapes) if is_repeated else None
    profiles = [list(args) for args in growth.buckets] if growth else profiles
    axes = _axes(outer, caller, body, profiles[0]) if outer.is_bounded else {}
    usage = Usage(
        known=feeds(known),
        profiles=[feeds(args) for args in profiles],
        axes=growth.named(body, axes) if growth else axes,
        limits_padding=outer.usage.limits_padding and not growth,
        unsized=frozenset(
            arg.name
            for arg, tensor in zip(body.args, _arguments(caller), strict=False)
            if tensor.node in outer.facts.unsized
        ),
        differentiable=outer.usage.differentiable,
        weight=outer.usage.weight * runs_per_call(caller, outer.expected[0]),
        caller_device=caller.device or outer.usage.caller_device,
        caller_kind="GPU" if outer.is_on_gpu(caller) else "CPU",
    )
    return Context(outer.run, body, usage)


def _arguments(caller: Node) -> list[Tensor]:
    return caller.inputs[caller.op in kinds.CONDITIONALS :]


def _axes(outer: Context, caller: Node, body: Graph, args: Sequence[Fact]) -> Axes:
    """An axis is named after the size that the caller's input has there."""
    walk, axes = outer.facts.survey.walk, {}
    for arg, tensor, fact in zip(body.args, _arguments(caller), args, strict=True):
        if tensor in walk.layouts and fact.has_shape:
            axes[arg.name] = tuple(
                str(d) if walk.buckets.is_padded(d) else None for d in walk.layouts[tensor].dims
            )
    return axes


def _with_batch(batch_function: Node, args: Sequence[Fact], size: int) -> list[Fact]:
    """The body of a BatchFunction sees the requests of several callers, joined along the first axis."""
    count = len(batch_function.spec["Tin"].list.type)
    return [*(Fact(fact.shape and (size, *fact.shape[1:])) for fact in args[:count]), *args[count:]]
