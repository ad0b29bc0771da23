"""A plan as `_XlaCluster` attributes, the form in which TensorFlow itself takes clusters."""

from functools import partial

from tf_jit_passes.errors import InputError
from tf_jit_passes.graph import Graph
from tf_jit_passes.ops import attributes
from tf_jit_passes.passes.clustering.candidates import Candidates
from tf_jit_passes.passes.clustering.merging import is_acyclic
from tf_jit_passes.passes.core import Cluster, Context, DeepEdit, outlines
from tf_jit_passes.passes.xla.opaque import make_transparent
from tf_jit_passes.passes.xla.respell import for_xla


def read_marks(graph: Graph, context: Context) -> None:
    """Take over the clusters that the graph names, for pipelines that do not mark."""
    marked = [node for node in graph if attributes.CLUSTER in node.notes]
    if not marked:
        return
    if DeepEdit(graph.library, "transparent", make_transparent).apply(graph, marked):
        context.graph_changed()
    candidates = Candidates(context)
    clusters: dict[str, Cluster] = {}
    for node in [node for node in context.order if attributes.CLUSTER in node.notes]:
        name = node.text(attributes.CLUSTER)
        if objection := candidates.objection(node):
            raise InputError(f"node {node.name!r} cannot be in cluster {name!r}: {objection.detail}")
        if name not in clusters:
            clusters[name] = Cluster(candidates.placement(node), list(range(len(context.usage.profiles))))
        context.plan.assign(node, clusters[name])
        del node.notes[attributes.CLUSTER]
        node.notes.pop(attributes.GRAPPLER_KEEPS, None)
    if not is_acyclic(context.order, context.plan.cluster_of):
        raise InputError("the clusters that the graph names depend on each other in a circle")


def write_marks(graph: Graph, context: Context) -> None:
    """Mark the clusters that no pass has encapsulated. TensorFlow then compiles them, for every shape."""
    record = context.run.record
    for cluster, outline in outlines(context, context.interface.fetched()):
        compiled = context.backend.emit(outline)
        # TensorFlow inlines calls first, and would join the equal marks of two calls to one function.
        name = f"{compiled.function}_{len(record.plan.clusters)}"
        record.add_cluster(context, cluster, outline, compiled._replace(function=name))
        for node in cluster.nodes:
            node.set_note(attributes.CLUSTER, name)
            # What Grappler made of it would have no mark, and cut the cluster into a cycle.
            node.set_note(attributes.GRAPPLER_KEEPS, True)
    respelling = DeepEdit(graph.library, "lowered", partial(for_xla, context.run.analyses.constants))
    if sum(respelling.apply(graph, cluster.nodes) for cluster in context.plan.clusters()):
        context.graph_changed()
