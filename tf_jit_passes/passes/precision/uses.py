"""Follows a constant to all that read it, through loops, conditionals and calls."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tf_jit_passes.analysis import Facts, View, is_compiled_call, names_gpu
from tf_jit_passes.analysis.estimates import runs_per_call
from tf_jit_passes.graph import Graph, Node, Tensor, behind_identities
from tf_jit_passes.ops import attributes, cost, kinds
from tf_jit_passes.passes.core import Context, require
from tf_jit_passes.passes.freezing.uses import first_argument
from tf_jit_passes.passes.precision.formats import Packing
from tf_jit_passes.passes.precision.products import PRODUCTS, packing_for, without_leading_ones

LOOKUPS = kinds.ops("Gather GatherV2")
# They hand weights on, at most with other leading axes of size 1.
VIEWS = kinds.ops("Identity Reshape ExpandDims Squeeze Pack")
_PASSING = VIEWS | kinds.ENTERS | kinds.SWITCHES | {"Transpose"}
_HARMLESS_NOTES = {
    attributes.OUTPUT_SHAPES, attributes.INFERRED_SHAPES, attributes.REQUESTED, attributes.LOWER_CONTROL_FLOW,
    "_class", "_has_manual_control_dependencies", "_read_only_resource_inputs", "_num_original_outputs",
    "_collective_manager_ids", "_stateful_parallelism",
}  # fmt: skip
_SWAPPED = {"api_implements", "_implements"}


class Use(NamedTuple):
    """A product with the weights, or a lookup in them."""

    node: Node
    packing: Packing
    view: View
    # How often it runs for each run of the graph that holds the constant.
    runs: float
    # Those that the view has facts about. The node may have got others since.
    inputs: tuple[Tensor, ...]

    @property
    def is_lookup(self) -> bool:
        return self.node.op in LOOKUPS

    @property
    def place(self) -> tuple[str, str]:
        """It holds for any copy of the function too."""
        return self.view.static.graph.name, self.node.name

    def rows(self, profile: int = 0) -> int:
        return self.view.expected[profile][self.node[0]].size // self.packing.columns


class Uses:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._readers = functools.cache(_readers)
        self._exposed = context.interface.protected() | context.interface.fed

    def first_layer(self, tensor: Tensor, graph: Graph) -> Node | None:
        """A product, a convolution or a lookup that reads the tensor, whatever else does."""
        for node, place in self._readers(graph)[tensor]:
            if node.op in LOOKUPS or cost.family(node.op).heavy:
                return node
            onward = [(result, graph) for result in node.outputs if node.op in _PASSING]
            if node.op in kinds.FUNCTIONAL and (index := place - (first_argument(node) or 0)) >= 0:
                bodies = filter(None, map(graph.library.body, node.spec.functions))
                onward = [(body.args[index][0], body) for body in bodies]
            if found := next(filter(None, (self.first_layer(*each) for each in onward)), None):
                return found
        return None

    def of(self, constant: Node) -> list[Use]:
        """It says with `require` why the constant must stay as it is."""
        context = self._context
        is_framed = constant.controls and any(node.op in kinds.ENTERS for node in context.graph)
        require(not is_framed, "it may be in a TF1 loop, where no constant can be added")
        uses = list(self._follow(constant[0], context.facts.view, 1.0, None))
        require(len({use.packing for use in uses}) == 1, "its weights are read along different axes")
        return uses

    def _follow(self, tensor: Tensor, view: View, runs: float, own_result: Node | None) -> Iterator[Use]:
        """In a loop's body, `own_result` hands the weights to the next pass."""
        graph, static = view.static.graph, view.static
        is_exposed = graph is self._context.graph and tensor.node.name in self._exposed
        require(not is_exposed, "callers feed or fetch its weights")
        require(not names_gpu(tensor.node.device), "its weights are on a GPU")
        require(static[tensor].has_shape, "its weights change their shape")
        shape = static[tensor].shape or ()
        for node, place in self._readers(graph)[tensor]:
            if node is own_result or node.op in ("Shape", "Size", "Rank"):
                continue
            require(node.notes.keys() <= _HARMLESS_NOTES, f"its {node.op} has an attribute that we must keep")
            require(not names_gpu(node.device), f"its {node.op} runs on a GPU")
            if node.op in kinds.FUNCTIONAL:
                yield from self._inside(node, place, view, runs)
                if node.op in kinds.LOOPS and self._readers(graph)[node[place]]:
                    yield from self._follow(node[place], view, runs, own_result)
            elif node.op in PRODUCTS and place == 1:
                packing = packing_for(node, static[node.inputs[0]].shape, shape)
                yield Use(node, packing, view, runs, tuple(node.inputs))
            elif node.op in LOOKUPS and place == 0:
                require(_takes_rows(node, static), "a lookup takes other than whole rows of it")
                packing = Packing(shape, (0,), tuple(range(1, len(shape))))
                yield Use(node, packing, view, runs, tuple(node.inputs))
            else:
                is_view = node.op in VIEWS and place == 0 and (node.op != "Pack" or len(node.inputs) == 1)
                require(is_view, f"{node.op} reads its weights, and takes only float32")
                same = without_leading_ones(static[node[0]].shape or ()) == without_leading_ones(shape)
                require(same, f"{node.op} changes the shape of its weights")
                yield from self._follow(node[0], view, runs, own_result)

    def _inside(self, call: Node, place: int, view: View, runs: float) -> Iterator[Use]:
        context, index = self._context, place - (first_argument(call) or 0)
        is_open = index >= 0 and call in view.static.bodies and not is_compiled_call(call)
        require(is_open, "a function that we cannot open reads its weights")
        if call.op in kinds.LOOPS and view.static.graph is context.graph:
            require(call.name not in self._exposed, "callers fetch the loop that carries its weights")
        for body in view.bodies(call):
            graph = body.static.graph
            is_kept = graph.name in context.usage.named_functions or context.must_keep(graph.name)
            require(not is_kept and _SWAPPED.isdisjoint(graph.function.attr), "a kept function reads it")
            argument, result = graph.args[index][0], None
            if call.op in kinds.LOOPS and graph.name == call.spec["body"].func.name:
                result = graph.results[index]
                require(behind_identities(result.inputs[0]) == argument, "a loop changes its weights")
            yield from self._follow(argument, body, runs * runs_per_call(call, view.expected[0]), result)


def _readers(graph: Graph) -> dict[Tensor, list[tuple[Node, int]]]:
    readers = defaultdict(list)
    for node in graph:
        for place, tensor in enumerate(node.inputs):
            readers[tensor].append((node, place))
    return readers


def _takes_rows(lookup: Node, static: Facts) -> bool:
    if lookup.op == "Gather":
        return True
    return static[lookup.inputs[2]].value == (0,) and not lookup.spec["batch_dims"].i
