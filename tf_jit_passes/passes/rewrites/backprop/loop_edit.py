"""A While that gains and loses variables."""

from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.types_pb2 import DT_RESOURCE

from tf_jit_passes.analysis import UNKNOWN, Fact, ancestors, closure, unchanged_positions
from tf_jit_passes.analysis.counters import loop_functions
from tf_jit_passes.graph import Builder, Graph, Node, Tensor, behind_identities
from tf_jit_passes.graph.convert import INPUT_SHAPES
from tf_jit_passes.ops import attributes
from tf_jit_passes.passes.core import Context
from tf_jit_passes.tf_internals.shape_functions import Shape, shape_from_proto

# They describe the variables by position.
_POSITIONAL_NOTES = (attributes.OUTPUT_SHAPES, "_num_original_outputs", "_read_only_resource_inputs")


class LoopEdit:
    def __init__(self, context: Context, node: Node) -> None:
        self._context, self.node = context, node
        library, spec = context.graph.library, node.spec
        self._facts = loop_functions(node, context.static)[1]
        self.body = library.editable_body(spec["body"].func.name)
        self._condition = library.editable_body(spec["cond"].func.name)
        declared = [shape_from_proto(shape) for shape in spec["output_shapes"].list.shape]
        self._shapes: list[Shape] = declared or [None] * len(node.inputs)
        self._carried = {node.inputs[at]: self.body.args[at][0] for at in unchanged_positions(self.body)}
        self._originals = {self.body.nodes[inner.name]: inner for inner in self._facts.graph}
        self.inside = Builder(self.body, "paired")
        self.outside = Builder(context.graph, node.name, node.device)

    def own(self, tensor: Tensor) -> Tensor:
        """The editable copy of a tensor of the body."""
        return self.body.nodes[tensor.node.name][tensor.slot]

    def static(self, tensor: Tensor) -> Fact:
        original = self._originals.get(tensor.node)
        return self._facts[original[tensor.slot]] if original else UNKNOWN

    def start(self, tensor: Tensor) -> Tensor | None:
        """What the loop is given for this tensor, if every pass hands it on unchanged."""
        node = behind_identities(tensor).node
        position = self.body.args.index(node) if node.op == "_Arg" else None
        is_unchanged = position is not None and position in unchanged_positions(self.body)
        return self.node.inputs[position] if position is not None and is_unchanged else None

    def carry(self, outer: Tensor, shape: Shape = None) -> Tensor:
        """A tensor of the graph around, as the body sees it."""
        if outer not in self._carried:
            self._carried[outer] = self.body.args[self.add_variable(outer, shape)][0]
        return self._carried[outer]

    def add_variable(self, start: Tensor, shape: Shape = None) -> int:
        """Gives its position. It stays unchanged until `update` is called."""
        self._condition.add_arg("paired", start.dtype)
        self.body.add_results([self.body.add_arg("paired", start.dtype)], "paired/next")
        self.node.inputs.append(start)
        self._shapes.append(shape)
        types = [tensor.dtype for tensor in self.node.inputs]
        self.node.spec = self._context.graph.library.edit_spec(self.node.spec, T=types)
        return len(types) - 1

    def update(self, position: int, value: Tensor) -> None:
        self.body.results[position].inputs = [self.inside("Identity", value)]

    def is_read(self, position: int) -> bool:
        """Whether the graph around reads the variable's last value."""
        return position in self._read_positions()

    def is_tested(self, position: int) -> bool:
        """Whether the condition reads the variable."""
        condition = self._condition
        return condition.args[position] in ancestors([*condition.results, *self._roots(condition)])

    def release_handles(self) -> None:
        """A node that reads a handle from a loop must share its cluster. One that waits for it need not."""
        node = self.node
        for reader in self._context.graph:
            for position, (source, slot) in enumerate(reader.inputs):
                is_handle = source is node and source[slot].dtype == DT_RESOURCE
                if is_handle and (handle := self.start(self.body.args[slot][0])):
                    reader.inputs[position] = handle
                    reader.controls = list(dict.fromkeys([*reader.controls, node]))

    def close(self) -> None:
        """Puts the edited functions in the old ones' place, without the variables that nobody needs."""
        graph, node, library = self._context.graph, self.node, self._context.graph.library
        kept = sorted(self._needed_positions())
        for function in (self.body, self._condition):
            self._keep(function, kept)
        names = {"body": library.add("paired", self.body), "cond": library.add("paired", self._condition)}
        node.inputs = [node.inputs[position] for position in kept]
        types, shapes = [tensor.dtype for tensor in node.inputs], [self._shapes[p] for p in kept]
        node.spec = library.edit_spec(node.spec, T=types, output_shapes=shapes, **names)
        node.notes = {key: value for key, value in node.notes.items() if key not in _POSITIONAL_NOTES}
        node.other_fields = b""  # Its full type lists the old outputs.
        slots = {node[old]: node[new] for new, old in enumerate(kept)}
        for reader in graph:
            reader.inputs = [slots.get(tensor, tensor) for tensor in reader.inputs]

    def _read_positions(self) -> set[int]:
        graph, node = self._context.graph, self.node
        if node.name in self._context.interface.fetched():
            return set(range(len(node.inputs)))
        return {slot for reader in graph for source, slot in reader.inputs if source is node}

    def _roots(self, function: Graph) -> list[Node]:
        effects = self._context.run.effects
        return [*function.control_results, *(node for node in function.inner_nodes() if effects(node.spec))]

    def _needed_positions(self) -> set[int]:
        body, condition = self.body, self._condition
        asked = ancestors([*condition.results, *self._roots(condition)])
        wanted = self._read_positions() | {at for at, arg in enumerate(condition.args) if arg in asked}
        wanted.update(at for at, arg in enumerate(body.args) if arg[0].dtype == DT_RESOURCE)
        last_pass = dict(zip(body.args, body.results, strict=True))
        needed = closure(
            [*(body.args[at] for at in wanted), *self._roots(body)],
            lambda node: [last_pass[node]] if node in last_pass else node.predecessors(),
        )
        return {at for at, arg in enumerate(body.args) if arg in needed}

    def _keep(self, function: Graph, positions: list[int]) -> None:
        roots, old = self._roots(function), function.function
        function.args = [function.args[position] for position in positions]
        if function is self.body:
            function.results = [function.results[position] for position in positions]
        function.remove(set(function) - ancestors([*function.boundary(), *roots]))
        # The signature is written anew from the arguments and results.
        function.header = FunctionDef(attr={key: old.attr[key] for key in old.attr if key != INPUT_SHAPES})
