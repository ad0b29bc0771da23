"""Lets a random op draw ahead of the ops whose shape it takes, so that it does not cut their cluster in two.

    before   y = f(x);  noise = uniform(shape(y));  g(y * noise)
    after    noise = uniform([shape(x)[0], 128]);  g(f(x) * noise)

The op stays in TensorFlow and gets the same shape, so it draws the same numbers.
"""

import contextlib

from tensorflow.core.framework.types_pb2 import DT_INT32, DT_RESOURCE, DT_VARIANT

from tf_jit_passes.analysis import closure, describe
from tf_jit_passes.analysis.padding.rules import rule_for
from tf_jit_passes.analysis.padding.sizes import Buckets, Dim, Offset, names_in, total
from tf_jit_passes.analysis.padding.use import Dims, Layout, Unpaddable
from tf_jit_passes.graph import Builder, Graph, Node, Tensor
from tf_jit_passes.ops import kinds
from tf_jit_passes.passes.core import Context, Feature, declare
from tf_jit_passes.passes.prepare.prune import prune
from tf_jit_passes.passes.xla.bounds import Sizes


@declare(needs=Feature.SOURCE_GRAPH)
def draw_early(graph: Graph, context: Context) -> bool:
    draws = [node for node in graph if node.op in kinds.DRAWS and not _is_seeded(node)]
    if not (draws and context.options.xla and context.options.clustering) or context.usage.differentiable:
        return False
    if any(node.op in kinds.DATAFLOW_CONTROL for node in graph):
        return False  # The op would run in a branch that is not taken.
    certain, needed = _CertainSizes(context), _computed_for_values(context)
    changed = False
    for node in draws:
        dims, sources = certain.value(node.inputs[0]), _ancestors(node.inputs[0].node)
        measured = {reader.inputs[0].node for reader in sources if reader.op in kinds.SHAPE_READERS}
        # An op that nothing else needed would go, and its errors with it.
        is_late = any(source.op not in kinds.FEEDS for source in measured) and measured <= needed
        is_tied = any(source.controls or context.interface.is_fixed(source) for source in sources)
        if dims is None or not is_late or is_tied:
            continue
        if context.permits("early_draw", describe(context.static[node[0]].shape), [node], stake=0):
            node.inputs[0] = certain.built(node, dims)
            changed = True
    if changed:
        prune(graph, context)
    return changed


def _is_seeded(node: Node) -> bool:
    """Drawing early in a call that then fails would move its stream on."""
    return "seed2" in node.spec.node_def.attr and bool(node.spec["seed"].i or node.spec["seed2"].i)


def _value_inputs(node: Node) -> list[Node]:
    return [] if node.op in kinds.SHAPE_READERS else [tensor.node for tensor in node.inputs]


def _ancestors(node: Node) -> set[Node]:
    return closure([node], _value_inputs)


def _computed_for_values(context: Context) -> set[Node]:
    graph = context.graph
    roots = [*graph.boundary(), *(graph.nodes[name] for name in context.interface.fetched())]
    return closure([*roots, *(node for node in graph if context.run.effects(node.spec))], _value_inputs)


class _CertainSizes:
    """The sizes that hold on every call. Unlike the survey's, none is a guess that a guard must check."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._walk = context.facts.new_walk(Buckets(len(context.expected)))
        # For each name: a feed that shows it, the axis, and how much longer that is.
        self._shown: dict[str, tuple[Tensor, int, int]] = {}
        if context.usage.least_sizes:
            self._follow_feeds()

    def value(self, tensor: Tensor) -> Dims | None:
        fact, layout = self._context.static[tensor], self._walk.layouts.get(tensor)
        found = fact.value if fact.has_value else layout and layout.value
        return found if found and None not in found else None

    def built(self, reader: Node, dims: Dims) -> Tensor:
        add, dtype = (
            Builder(self._context.graph, f"{reader.name}/early", reader.device),
            reader.inputs[0].dtype,
        )
        if not names_in(*dims):
            return add.constant(dims, dtype)
        scalars = {}
        for name in sorted(names_in(*dims)):
            feed, axis, excess = self._shown[name]
            scalars[name] = add("Sub", add("GatherV2", add("Shape", feed), axis, 0), excess)
        vector = Sizes(add, scalars).vector(dims)
        return vector if dtype == DT_INT32 else add("Cast", vector, DstT=dtype)

    def _follow_feeds(self) -> None:
        context, buckets = self._context, self._walk.buckets
        for arg in context.graph.args:
            self._name_axes(arg)
        promised = {name: context.usage.least_sizes[name] for name in buckets.least}
        for node in context.order:
            buckets.least.update(promised)
            if node.op not in kinds.FEEDS:
                self._step(node)
            # A rule has raised a least size, so what it found does not hold for all calls.
            if buckets.least != promised:
                for tensor in node.outputs:
                    self._walk.layouts.pop(tensor, None)
            for tensor in node.outputs:
                fact = context.static[tensor]
                if tensor not in self._walk.layouts and fact.has_shape and tensor.dtype != DT_VARIANT:
                    self._walk.layouts[tensor] = Layout(fact.shape or (), fact.value)

    def _name_axes(self, arg: Node) -> None:
        context, tensor = self._context, arg[0]
        dims: list[Dim] = list(context.static[tensor].shape or ())
        for axis, size in enumerate(context.usage.axes.get(arg.name, ())):
            if size:
                name, excess = Offset(size, 0) if isinstance(size, str) else size
                column = tuple((facts[tensor].shape or ())[axis] - excess for facts in context.expected)
                dims[axis] = self._walk.buckets.padded(name, column) + excess
                self._shown.setdefault(name, (tensor, axis, excess))
        if dims and -1 not in dims and tensor.dtype != DT_RESOURCE:
            self._walk.layouts[tensor] = Layout(tuple(dims))

    def _step(self, node: Node) -> None:
        """The shapes in lists and functions, and those after an op without a rule, may be guesses."""
        walk = self._walk
        if node.op in kinds.DRAWS:
            if dims := self.value(node.inputs[0]):
                walk.layouts[node[0]] = Layout(tuple(map(total, dims)))
        elif node not in self._context.static.bodies and DT_VARIANT not in node.spec.output_types:
            inputs = [walk.layouts[tensor] for tensor in node.inputs if tensor in walk.layouts]
            if any(map(walk.is_padded, inputs)) and (rule_for(node.op) or node.op in kinds.SHAPE_READERS):
                with contextlib.suppress(Unpaddable):
                    walk.step(node)
