"""One MetaGraph of a stored model, read for the pipeline: its graph, its interface and its inputs."""

from collections.abc import Iterator, Sequence

from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tf_jit_passes.analysis import Facts, Usage, ancestors, is_complete
from tf_jit_passes.analysis.shapes import feed_name
from tf_jit_passes.errors import InputError
from tf_jit_passes.frontends.exchange import can_exchange
from tf_jit_passes.frontends.settings import Settings
from tf_jit_passes.graph import Library, Node, limits, read_graph, split_tensor_name
from tf_jit_passes.models.examples import Examples, Input
from tf_jit_passes.models.interface import find_interface, tensor_names
from tf_jit_passes.models.object_graph import captured_facts, closed_over_functions, public_functions
from tf_jit_passes.models.profiles import choose_profiles
from tf_jit_passes.models.samples import is_fed_by_loader
from tf_jit_passes.ops import kinds
from tf_jit_passes.passes.core import Context


class TagSet:
    def __init__(self, meta_graph: MetaGraphDef, settings: Settings) -> None:
        self.source = meta_graph
        graph_def = meta_graph.graph_def
        if (size := node_count(graph_def)) > limits.NODES:
            raise InputError(f"the model has {size:,} nodes, and the limit is {limits.NODES:,}")
        self.library = Library.of(meta_graph)
        self.library.closed_over = closed_over_functions(meta_graph.object_graph_def)
        self.graph = read_graph(graph_def.node, self.library)
        # Without an object graph there is no exchange, and TensorFlow cannot differentiate a cluster.
        self._is_trained = settings.options.trainable and not meta_graph.object_graph_def.nodes
        self.run = (settings.without_clustering() if self._is_trained else settings).start(self.library)

    def find_interface(self, outputs: Sequence[str], inputs: Sequence[str]) -> None:
        interface = find_interface(self.graph, self.source, outputs, inputs)
        named = public_functions(self.source.object_graph_def, self.library)
        usage = Usage(interface, named_functions=named, differentiable=self._is_trained)
        self.context = Context(self.run, self.graph, usage)
        keys: dict[str, list[str]] = {}
        for _, signature in sorted(self.source.signature_def.items()):
            for key, info in sorted(signature.inputs.items()):
                keys.setdefault(info.name, []).append(key)
        static = self.context.static
        signatures = self.source.signature_def.values()
        stated = {*inputs, *(name for signature in signatures for name in tensor_names(signature.inputs))}
        fed = [node for node in self.graph if node.op in kinds.FEEDS or node.name in interface.fed]
        self._fed = {feed_name(t): t for node in fed for t in node.outputs if not t.slot or t.name in stated}
        self.inputs = [
            Input(name, (*keys.get(tensor.name, ()), name, tensor.name), tensor.dtype, static[tensor].shape)
            for name, tensor in self._fed.items()
        ]

    def method_inputs(self) -> Iterator[Input]:
        for name in self.context.usage.named_functions:
            yield from self.method(name, self.context.static, weight=0)[1]

    def shaped_inputs(self, examples: Examples) -> list[Input]:
        """The inputs whose shapes the optimizer chooses, from the examples or by guessing."""
        repeated = [entry for entry in self.context.interface.entry_points if not entry.runs_once]
        needed = ancestors(self.graph.nodes[name] for entry in repeated for name in entry.fetches)
        items = [item for item in self.inputs if self._fed[item.node].node in needed]
        given = examples.keys()
        # A feed that has inputs of its own takes its shape from them, unless the user says otherwise.
        inner = {item for item in items if self._fed[item.node].node.inputs and given.isdisjoint(item.keys)}
        if not all(is_complete(item.shape) for item in inner):
            # If its own inputs leave its shape open, as behind an iterator or a decoder, it is guessed.
            profile = choose_profiles(examples, [item for item in items if item not in inner]).feeds[0]
            facts = self.context.facts.infer(profile)
            inner = {item for item in inner if facts[self._fed[item.node]].has_shape}
        return [item for item in items if item not in inner]

    def method(self, name: str, top_level: Facts, weight: float) -> tuple[Context, list[Input]]:
        """A function of the saved object. `weight` is 0 for one that no comparison runs."""
        body = self.library.editable_body(name)
        captured = captured_facts(self.source.object_graph_def, name, top_level)
        count = len(body.args) - len(captured)
        known = {arg.name: fact for arg, fact in zip(body.args[count:], captured, strict=True)}
        usage = Usage(known=known, differentiable=not can_exchange(self.library, name), weight=weight)
        context = Context(self.run, body, usage)
        return context, [_argument(arg, context.static) for arg in body.args[:count]]


def _argument(arg: Node, static: Facts) -> Input:
    return Input(
        arg.name, (arg.text("_user_specified_name") or arg.name,), arg[0].dtype, static[arg[0]].shape
    )


def node_count(graph_def: GraphDef) -> int:
    return len(graph_def.node) + sum(len(function.node_def) for function in graph_def.library.function)


def read_tag_sets(
    meta_graphs: Sequence[MetaGraphDef],
    settings: Settings,
    examples: Examples,
    outputs: Sequence[str],
    inputs: Sequence[str],
) -> list[TagSet]:
    tag_sets = [TagSet(meta_graph, settings) for meta_graph in meta_graphs]
    for tag_set in tag_sets:
        tag_set.find_interface(_names_for(tag_set, tag_sets, outputs), _names_for(tag_set, tag_sets, inputs))
    known = [
        item
        for tag_set in tag_sets
        for item in tag_set.inputs
        if not is_fed_by_loader(item.node, tag_set.source)
    ]
    if examples.keys().difference(*(item.keys for item in known)):
        # A model need not have a signature for each method, or any signature at all.
        known += [item for tag_set in tag_sets for item in tag_set.method_inputs()]
    examples.check(known)
    return tag_sets


def _names_for(tag_set: TagSet, tag_sets: Sequence[TagSet], names: Sequence[str]) -> list[str]:
    """The names that this tag set has, and those that none has, so that they are reported as unknown."""

    def has(other: TagSet, name: str) -> bool:
        return split_tensor_name(name)[0] in other.graph.nodes

    return [name for name in names if has(tag_set, name) or not any(has(other, name) for other in tag_sets)]
