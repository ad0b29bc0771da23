"""The words for each kind of rewrite."""

from tf_jit_passes.protos.plan_pb2 import Rewrite

# A custom pass's kinds need none.
PURPOSES = {
    "freeze": "makes a constant of a variable that inference only reads",
    "unwrap": "opens a jit_compile call, so that its ops are decided one by one",
    "fold_constant": "computes ahead of time what depends on constants only",
    "fold_scale": "moves a scale or shift, such as a batch norm, into the weights beside it",
    "fold_padding": "lets a convolution do its own padding",
    "fold_dilation": "lets a convolution do its own dilation",
    "lift_activation": "moves an activation up to the kernel that can take it in",
    "split_groups": "gives each group of a 3-D convolution its own, since only XLA runs them as one",
    "flatten_product": "spells a product with weights as one plain MatMul",
    "depthwise": "turns a convolution with a group for each channel into a depthwise one",
    "lift_stride": "moves a stride up, so that pixels which nobody reads are not computed",
    "fuse_activation": "spells an activation so that oneDNN runs it as part of the kernel before it",
    "open_swish": "takes a swish out of its custom gradient, so that oneDNN can fuse it",
    "gather_slice": "copies a strided slice row by row",
    "stabilize": "spells ops as TensorFlow's own optimizer does, which changes their results",
    "chunk_loop": "runs a loop in compiled chunks, so that timeouts and other threads still reach it",
    "share_table": "looks a variable up in its one read, so that TensorFlow does not copy it for that read",
    "slice_first": "multiplies only the rows that a slice of the product keeps",
    "append_once": "appends to a stacked cache as it is, which copies it once and not twice",
    "early_draw": "lets a random op draw ahead of time, so that it does not cut a cluster in two",
    "pair_loops": "hands a loop's values to its gradient without stacks, so that XLA can compile both",
    "sink_product": "makes one product, after a loop, of those that its passes add up",
    "hoist": "moves work that does not depend on a loop's state out of the loop",
    "halo": "stores a grid once with its borders, so that XLA reads its neighbours with vector code",
    "stored item": "stores what one pass of a loop reads, so that XLA computes on it with vector code",
    "tile_rows": "runs a large batch a few rows at a time, so that no call takes page faults",
    "spill": "gives large values blocks of memory of their own, so that no call takes page faults",
    "sibling products": "makes one product of several that share an input",
    "sibling reductions": "makes one reduction of several that read the same input",
    "sibling chains": "runs like chains of ops once, on all their inputs together",
    "split and concat": "drops a split whose pieces are only joined again",
    "index wrap-around": "drops the handling of negative indices where there are none",
    "sparse_reshape": "drops the reshape of a sparse tensor to the shape that it has",
    "id_filter": "drops the search for negative ids where there are none",
    "row_mask": "chooses whole rows by a vector, in place of a mask for each element",
    "computed_reshape": "drops a reshape that changes nothing, or the arithmetic on its sizes",
    "empty_rows": "leaves a bag's empty rows to the op that sums it",
    "unique_ids": "looks ids up as they come, without first finding the distinct ones",
    "sibling bags": "sums the bags of many features with one op",
    "narrow_top_k": "lets a top-k look only at the elements that can be in its result",
    "lower_precision": "stores weights in int8 or bfloat16, and computes with them so",
    "lower_depthwise": "spells a depthwise convolution as loops that XLA fuses",
    "lower_convolution": "spells a convolution as matrix products",
    "lower_input_gradient": "spells a convolution's gradient as matrix products",
    "lower_filter_gradient": "spells a convolution's gradient as matrix products",
    "lower_product": "lays out a product's weights as XLA's fastest kernel reads them",
    "lower_pooling_gradient": "spells a pooling's gradient as loops that XLA fuses",
}


def label(rewrite: Rewrite) -> str:
    return rewrite.kind + f" ({rewrite.detail})" * bool(rewrite.detail)


def purpose(kind: str) -> str:
    """A sentence, or nothing."""
    return f"This rewrite {PURPOSES[kind]}." if kind in PURPOSES else ""
