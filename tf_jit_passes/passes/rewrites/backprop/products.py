"""Takes the gradients of weights out of the backward loop.

    before   for t:  dw += x[t].T @ dz[t]
    after    dw += X.T @ DZ              with the rows of all passes one below the other

One large product uses all cores, and does not read and write `dw` on every pass.
"""

from collections import Counter

from tf_jit_passes.analysis import describe
from tf_jit_passes.graph import Node, Tensor, behind_identities
from tf_jit_passes.passes.core import Context
from tf_jit_passes.passes.rewrites.backprop.loop_edit import LoopEdit
from tf_jit_passes.passes.rewrites.backprop.saved_values import SavedValues, listed, stacked
from tf_jit_passes.passes.rewrites.folding.channels import FOLDED_TYPES


def sink_products(context: Context, saved: SavedValues, loop: LoopEdit) -> None:
    if saved.index.node.name not in loop.body.nodes:
        return  # The loop reads nothing of the forward passes.
    readers = Counter(
        behind_identities(t) for node in loop.body if node.op != "Identity" for t in node.inputs
    )
    for position in range(len(loop.node.inputs)):
        product = _added_product(loop, position, readers)
        if product is None or not loop.is_read(position):
            continue
        shapes = [loop.static(tensor).shape for tensor in product.inputs]
        if not all(shape and min(shape) > 0 for shape in shapes):
            continue  # The passes might differ in their rows.
        detail = f"MatMul {' '.join(map(describe, shapes))}"
        if not context.permits("sink_product", detail, [loop.node], stake=0):
            continue
        add, operands = loop.outside, []
        for tensor, shape in zip(map(behind_identities, product.inputs), shapes, strict=True):
            if tensor.name not in saved.wholes:
                items = listed(loop, tensor, loop.own(saved.index), saved.trips, shape)
                saved.wholes[tensor.name] = stacked(loop, items, tensor.dtype, shape)
            operands.append(add("Reshape", saved.wholes[tensor.name], [-1, (shape or ())[-1]]))
        total = add("AddV2", loop.node.inputs[position], add("MatMul", *operands, transpose_a=True))
        context.graph.rewire({loop.node[position]: total}, {})


def _added_product(loop: LoopEdit, position: int, readers: Counter[Tensor]) -> Node | None:
    """For a variable that only sums a product over the passes."""
    total, arg = behind_identities(loop.body.results[position].inputs[0]), loop.body.args[position][0]
    terms = [behind_identities(tensor) for tensor in total.node.inputs]
    if total.node.op not in ("AddN", "AddV2") or len(terms) != 2 or arg not in terms:
        return None
    product = terms[1 - terms.index(arg)].node
    if product.op != "MatMul" or total.dtype not in FOLDED_TYPES or loop.is_tested(position):
        return None
    is_private = readers[arg] == readers[total] == 1
    is_outer = product.spec["transpose_a"].b and not product.spec["transpose_b"].b
    return product if is_private and is_outer else None
