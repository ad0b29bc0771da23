"""Stores weights in int8 or bfloat16 and computes with them so, where `precision` asks for it."""

from tf_jit_passes.graph import Graph
from tf_jit_passes.passes.core import Context, DeepEdit, Feature, declare
from tf_jit_passes.passes.precision.choosing import choose_formats
from tf_jit_passes.passes.precision.formats import FLOAT32
from tf_jit_passes.passes.precision.narrowing import narrow_constants
from tf_jit_passes.passes.precision.native import spell_natively
from tf_jit_passes.passes.precision.products import Mark


@declare(needs=Feature.SOURCE_GRAPH)
def lower_precision(graph: Graph, context: Context) -> bool:
    if context.options.precision == FLOAT32 or not (choices := choose_formats(context)):
        return False
    narrow_constants(graph, choices)
    context.has_narrow_weights = True
    return True


def finish_products(graph: Graph, context: Context) -> None:
    """Spells out the marked products that no cluster has taken, once the graph's functions are final too."""
    layers = context.run.record.plan.layers
    left_out = {mark.main_of for mark in map(Mark.of, graph if layers else ()) if mark}
    for layer in (layer for layer in layers if layer.key in left_out and context.usage.weight):
        layer.is_uncompiled = True
    if context.has_narrow_weights:
        DeepEdit(graph.library, "widened", spell_natively).apply(graph, graph)
