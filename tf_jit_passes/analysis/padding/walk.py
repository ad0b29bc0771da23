"""Follows the padding from some tensors through the nodes that read them, and into their functions."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from tensorflow.core.framework.types_pb2 import DT_RESOURCE, DT_VARIANT

from tf_jit_passes.analysis.constants import CompileTimeConstants
from tf_jit_passes.analysis.counters import handed_on
from tf_jit_passes.analysis.facts import Fact, Facts
from tf_jit_passes.analysis.hazards import is_compiled_call
from tf_jit_passes.analysis.op_shapes import INDEX_TYPES, OpShapes
from tf_jit_passes.analysis.order import topological_order
from tf_jit_passes.analysis.padding.rules import SHAPE_INPUTS, rule_for
from tf_jit_passes.analysis.padding.size_values import size_results
from tf_jit_passes.analysis.padding.sizes import Buckets, factors_of, names_in
from tf_jit_passes.analysis.padding.use import Edit, Fence, Layout, TrueValue, Unpaddable, Use, require
from tf_jit_passes.graph import Node, Tensor
from tf_jit_passes.ops import kinds

_UNKNOWN_SHAPE = "a shape does not follow from those of the inputs"


@dataclasses.dataclass
class Walk:
    """The padding in one graph. `expected` has its facts in each bucket."""

    buckets: Buckets
    static: Facts
    expected: Sequence[Facts]
    ops: OpShapes
    constants: CompileTimeConstants
    layouts: dict[Tensor, Layout] = dataclasses.field(default_factory=dict)
    edits: dict[Node, list[Edit]] = dataclasses.field(default_factory=dict)
    # For a call, loop or conditional: each function's, in the order of `Library.callees`.
    bodies: dict[Node, list["Walk"]] = dataclasses.field(default_factory=dict)
    # The names along which a node's results are not each of their own inputs alone.
    mixed: dict[Node, set[str]] = dataclasses.field(default_factory=dict)

    def follow(self, order: Iterable[Node]) -> None:
        for node in order:
            try:
                self.step(node)
            except Unpaddable as obstacle:
                raise Unpaddable(f"{node.op} {node.name!r}: {obstacle}") from None

    def step(self, node: Node) -> None:
        require(all(tensor in self.layouts for tensor in node.inputs), _UNKNOWN_SHAPE)
        inputs = [self.layouts[tensor] for tensor in node.inputs]
        use = Use(node, inputs, self.buckets, [facts.outputs[node] for facts in self.expected])
        if node in self.static.bodies:
            results = self._through_bodies(use)
        else:
            results = size_results(use, self.ops) or self._by_rule(use)
        self.layouts.update(zip(node.outputs, results, strict=True))
        if use.edits:
            self.edits[node] = use.edits
        if mixed := (use.mixed | _regrouped(inputs, results, node)) & self.buckets.least.keys():
            self.mixed[node] = mixed

    def has_edits(self, is_wanted: Callable[[Edit], bool] = lambda _: True) -> bool:
        own = (edit for edits in self.edits.values() for edit in edits)
        inner = (body for bodies in self.bodies.values() for body in bodies)
        return any(map(is_wanted, own)) or any(body.has_edits(is_wanted) for body in inner)

    def is_moving(self, node: Node) -> bool:
        """Whether it is a slice whose position is known only at run time."""
        moving = kinds.WINDOW_POSITIONS.get(node.op, ())
        names = node.spec.input_names if moving else ()
        values = (
            self.layouts[t].value for name, t in zip(names, node.inputs, strict=False) if name in moving
        )
        return any(value is None or None in value for value in values)

    def is_padded(self, layout: Layout) -> bool:
        return self.buckets.is_padded(*layout.dims, *layout.value or ())

    def unpadded(self, tensor: Tensor, with_value: bool) -> Layout:
        """For a tensor whose shape the bucket fixes. `with_value` says that it fixes the value too."""
        facts = [each[tensor] for each in self.expected]
        if tensor.dtype == DT_RESOURCE or (tensor.node.op in kinds.BATCH_NORMS and tensor.slot):
            return Layout(())
        shapes = [fact.shape or () for fact in facts]
        is_known = all(fact.has_shape for fact in facts) and len(set(map(len, shapes))) == 1
        require(is_known and tensor.dtype != DT_VARIANT, _UNKNOWN_SHAPE)
        dims = tuple(map(self.buckets.exact, zip(*shapes, strict=True)))
        if not with_value or names_in(*dims) or not all(fact.has_value for fact in facts):
            return Layout(dims, self.static[tensor].value)
        columns = zip(*(fact.value or () for fact in facts), strict=True)
        if tensor.dtype in INDEX_TYPES:
            return Layout(dims, tuple(map(self.buckets.exact, columns)))
        return Layout(dims, tuple(column[0] if len(set(column)) == 1 else None for column in columns))

    def _by_rule(self, use: Use) -> Sequence[Layout]:
        node = use.node
        if node.op not in kinds.IDENTITIES:
            self._use_true_sizes(use, SHAPE_INPUTS.get(node.op, ()))
        for position in self.constants.positions(node):
            if node.spec.input_names[position] not in kinds.WINDOW_POSITIONS.get(node.op, ()):
                use.sizes(position)
        has_list = DT_VARIANT in (*node.spec.input_types, *node.spec.output_types)
        needs_rule = has_list or node.op in kinds.IDENTITIES or self.is_moving(node)
        if not needs_rule and not any(map(self.is_padded, use.inputs)):
            is_fixed = all(layout.value is not None and None not in layout.value for layout in use.inputs)
            return [self.unpadded(tensor, is_fixed) for tensor in node.outputs]
        rule = rule_for(node.op)
        if rule is None:
            raise Unpaddable("no rule keeps padding out of its result")
        firsts = [*node.inputs, *node.outputs[:1]] if node.op not in kinds.IDENTITIES else []
        require(all(f[t].has_shape for t in firsts for f in self.expected), _UNKNOWN_SHAPE)
        found = rule(use)
        results = [found] if isinstance(found, Layout) else found
        for tensor, layout in zip(node.outputs, results, strict=True):
            is_stand_in = tensor.dtype == DT_VARIANT or (node.op in kinds.BATCH_NORMS and tensor.slot)
            if self.buckets.is_padded(*layout.dims) and not is_stand_in:
                self._compare(layout, [facts[tensor] for facts in self.expected])
        return results

    def _compare(self, layout: Layout, facts: Sequence[Fact]) -> None:
        """In a bucket where a size is 1, a gradient's sum may drop that axis as well."""
        for sizes, fact in zip(zip(*map(self.buckets.column, layout.dims), strict=True), facts, strict=True):
            require([n for n in sizes if n != 1] == [n for n in fact.shape or () if n != 1], _UNKNOWN_SHAPE)

    def _use_true_sizes(self, use: Use, except_at: Collection[int]) -> None:
        for position, layout in enumerate(use.inputs):
            if position not in except_at and self.buckets.is_padded(*layout.value or ()):
                use.edit(TrueValue(position, layout), *layout.value or ())
                known = (None if self.buckets.is_padded(item) else item for item in layout.value or ())
                use.inputs[position] = layout._replace(value=tuple(known))

    def _through_bodies(self, use: Use) -> Sequence[Layout]:
        node, library = use.node, self.static.graph.library
        require(node.op in kinds.FUNCTIONAL, "it calls its function in a way that has no rule")
        self._use_true_sizes(use, self.constants.positions(node))
        if node.op in kinds.LOOPS:
            index = library.callees(node.spec).index(node.spec["body"].func.name)
            results = self._loop_variables(use, index)
            count = len(self.static.bodies[node])
            walks = [self._enter(node, i, results, keeps_sizes=i == index) for i in range(count)]
        else:
            args = use.inputs[node.op in kinds.CONDITIONALS :]
            use.unpadded(
                *(dim for layout in use.inputs[: len(use.inputs) - len(args)] for dim in layout.dims)
            )
            walks = [self._enter(node, i, args) for i in range(len(self.static.bodies[node]))]
            results = [_either(use, ends) for ends in zip(*(walk.results() for walk in walks), strict=True)]
        self.bodies[node] = walks
        use.mixed.update(name for walk in walks for names in walk.mixed.values() for name in names)
        has_fence = any(walk.has_edits(lambda edit: isinstance(edit, Fence)) for walk in walks)
        require(not (has_fence and is_compiled_call(node)), "it does not check its indices")
        return results

    def _loop_variables(self, use: Use, index: int) -> list[Layout]:
        """What holds for them on every pass. The first write to a list fixes the shape of its items."""
        unchanged = handed_on(self.static.graph.library, use.node.spec)
        starts = [
            layout if position in unchanged else layout._replace(value=None, zeroed=None)
            for position, layout in enumerate(use.inputs)
        ]
        ends = self._enter(use.node, index, starts).results()
        starts = [end if start.is_blank else start for start, end in zip(starts, ends, strict=True)]
        for start, end in zip(starts, self._enter(use.node, index, starts).results(), strict=True):
            use.alike(start.dims, end.dims)
        return starts

    def _enter(self, caller: Node, index: int, args: Sequence[Layout], keeps_sizes: bool = False) -> "Walk":
        """A function gives back true sizes, but a loop's body hands on those that it was given."""
        static = self.static.bodies[caller][index]
        expected = [facts.bodies[caller][index] for facts in self.expected]
        walk, graph = Walk(self.buckets, static, expected, self.ops, self.constants), static.graph
        walk.layouts.update(zip((arg[0] for arg in graph.args), args, strict=True))
        boundary = graph.boundary()
        walk.follow(node for node in topological_order(graph) if node not in boundary)
        for position, result in enumerate(graph.results):
            layout = walk.layouts[result.inputs[0]]
            is_kept = keeps_sizes and self.buckets.is_padded(*args[position].value or ())
            if self.buckets.is_padded(*layout.value or ()) and not is_kept:
                walk.edits[result] = [TrueValue(0, layout)]
                walk.mixed[result] = names_in(*layout.value or ())
        return walk

    def results(self) -> list[Layout]:
        return [self.layouts[result.inputs[0]]._replace(value=None) for result in self.static.graph.results]


def _either(use: Use, layouts: Sequence[Layout]) -> Layout:
    return Layout(use.alike(*(layout.dims for layout in layouts)), is_blank=any(x.is_blank for x in layouts))


def _regrouped(inputs: Sequence[Layout], results: Sequence[Layout], node: Node) -> set[str]:
    """The names that a result has on two axes, or has lost."""
    found = {name for layout in results for name, count in _counts(layout).items() if count > 1}
    if results and node.op not in kinds.SHAPE_READERS and node.op != "TensorListLength":
        found |= names_in(*(d for x in inputs for d in x.dims)) - names_in(
            *(d for x in results for d in x.dims)
        )
    return found


def _counts(layout: Layout) -> Mapping[str, int]:
    return Counter(name for dim in layout.dims for factor in factors_of(dim) for name in names_in(factor))
