"""Has all that read some constants take them in a narrow format, through loops, conditionals and calls."""

from collections.abc import Mapping
from typing import NamedTuple

from tf_jit_passes.analysis import topological_order
from tf_jit_passes.graph import Builder, Graph, Node, Tensor, attr_value
from tf_jit_passes.graph.constants import tensor_attr
from tf_jit_passes.ops import attributes, kinds
from tf_jit_passes.passes.core import add_outputs
from tf_jit_passes.passes.freezing.arguments import set_arguments, set_inputs
from tf_jit_passes.passes.freezing.uses import first_argument
from tf_jit_passes.passes.precision.choosing import Choice
from tf_jit_passes.passes.precision.products import PRODUCTS, Mark
from tf_jit_passes.passes.precision.uses import LOOKUPS, VIEWS


class Narrow(NamedTuple):
    """Weights that have got their new type."""

    choice: Choice
    # The tensor of the same graph that has the step of each channel, for integers.
    steps: Tensor | None


def narrow_constants(graph: Graph, choices: Mapping[Node, Choice]) -> None:
    given = {}
    for node, choice in choices.items():
        packed, steps = choice.packing.pack(choice.weights(), choice.form)
        graph.respell(node, "Const", value=tensor_attr(packed), dtype=choice.form.dtype.as_datatype_enum)
        add = Builder(graph, f"{node.name}/steps", node.device, node.controls)
        given[node[0]] = Narrow(choice, None if steps is None else add.constant(steps))
    _narrow_readers(graph, given)


def _narrow_readers(graph: Graph, given: dict[Tensor, Narrow]) -> None:
    for node in topological_order(graph):
        places = {place: given[tensor] for place, tensor in enumerate(node.inputs) if tensor in given}
        if not places:
            continue
        if node.op in kinds.FUNCTIONAL:
            _narrow_call(graph, node, places)
            given.update({node[place]: narrow for place, narrow in places.items() if node.op in kinds.LOOPS})
        elif node.op in PRODUCTS:
            _mark_product(graph, node, places[1])
        elif node.op in LOOKUPS:
            _widen_rows(graph, node, places[0])
        else:  # A view, a function's result, or a reader of shapes.
            node.spec = graph.library.edit_spec(node.spec, T=node.inputs[0].dtype)
            given.update({node[0]: places[0]} if node.op in VIEWS else {})


def _mark_product(graph: Graph, node: Node, narrow: Narrow) -> None:
    """The node keeps its name, and becomes the last step."""
    choice = narrow.choice
    product = graph.copy(node, f"{node.name}/{choice.form.name}")
    is_main = (graph.name, node.name) == choice.main.place
    Mark(choice.form, choice.packing, choice.kernel, choice.key * is_main).put_on(product)
    if narrow.steps is None:
        graph.respell(node, "Identity", [product[0]])
    else:
        graph.respell(node, "Mul", [product[0], narrow.steps])


def _widen_rows(graph: Graph, lookup: Node, narrow: Narrow) -> None:
    """Only the rows that are looked up are widened. A position out of range still fails."""
    notes = {key: value for key, value in lookup.notes.items() if key == attributes.REQUESTED}
    add, attrs = Builder(graph, lookup.name, lookup.device, notes=notes), dict(lookup.spec.given)
    del attrs["Tparams"]
    rows = add("Cast", add(lookup.op, *lookup.inputs, after=lookup.controls, **attrs), DstT=lookup[0].dtype)
    if narrow.steps is None:
        graph.respell(lookup, "Identity", [rows])
        return
    shape = narrow.choice.packing.shape
    column = add("Reshape", narrow.steps, [shape[0]] + [1] * (len(shape) - 1))
    steps = add(lookup.op, column, *lookup.inputs[1:], after=lookup.controls, **attrs)
    graph.respell(lookup, "Mul", [rows, steps])


def _narrow_call(graph: Graph, call: Node, places: Mapping[int, Narrow]) -> None:
    """Its functions get the steps as further arguments. A loop hands them on from pass to pass."""
    library, first, names = graph.library, first_argument(call) or 0, {}
    shapes = {n.steps: n.choice.packing.sizes(n.choice.packing.channels) for n in places.values() if n.steps}
    for name in call.spec.functions:
        body = library.editable_body(name)
        args: dict[Tensor, Tensor] = {}
        for steps, shape in shapes.items():
            args[steps] = body.add_arg(body.unique_name(f"steps_{len(args)}"), steps.dtype)
            args[steps].node.notes[attributes.OUTPUT_SHAPES] = attr_value("list(shape)", [shape])
        given = {}
        for place, narrow in places.items():
            arg = body.args[place - first]
            arg.spec = library.edit_spec(arg.spec, T=call.inputs[place].dtype)
            given[arg[0]] = narrow._replace(steps=narrow.steps and args[narrow.steps])
        _narrow_readers(body, given)
        set_arguments(body, body.args)
        for entry, result in zip(body.function.signature.output_arg, body.results, strict=False):
            entry.type = result.inputs[0].dtype
        if call.op in kinds.LOOPS and name == call.spec["body"].func.name:
            body.add_results(args.values())
        names[name] = library.add("narrow", body)
    if call.op in kinds.LOOPS:
        add_outputs(library, call, {}, [(steps.dtype, tuple(shape)) for steps, shape in shapes.items()])
    set_inputs(call, [*call.inputs, *shapes], library, names)
