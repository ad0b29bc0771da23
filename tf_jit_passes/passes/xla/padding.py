"""The ops around a padded call: choose a bucket, pad the inputs with zeros, and trim the results."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from tensorflow.core.framework.types_pb2 import DT_INT32, DT_INT64

from tf_jit_passes.analysis import describe
from tf_jit_passes.analysis.padding.routes import NEVER, Route, Routes
from tf_jit_passes.analysis.padding.sizes import Merged, factors_of, linear, names_in
from tf_jit_passes.analysis.padding.use import Dims
from tf_jit_passes.graph import Builder, Graph, Tensor
from tf_jit_passes.ops import cost
from tf_jit_passes.passes.clustering.cost_model import must_promise_gain
from tf_jit_passes.passes.core import Context
from tf_jit_passes.passes.xla.bounds import Bounds, Sizes, joined, split_sizes, with_true_value
from tf_jit_passes.passes.xla.guards import GUARD_SCOPE
from tf_jit_passes.passes.xla.tiles import Tiling

# Without a bucket that is kept, some call would be estimated to take more than this many times as long.
_WORTH_A_BUCKET = 1.08
# The estimates are rough, so a call leaves its bucket only for a promise of this share of the time.
_DOUBT = 0.9


class _Offer(NamedTuple):
    """A bucket serves the calls with at most these sizes in this estimated time."""

    microseconds: float
    limits: tuple[int, ...]
    bucket: int


class BucketGuard:
    """Admits the calls that fit a bucket, and gives each the cheapest.

    Where that one is not worth compiling, a larger one pays even less, and the original ops run. They also
    run where the padding would cost more than compiling saves.
    """

    def __init__(
        self,
        context: Context,
        bounds: Bounds,
        paying: Collection[int],
        tiling: Tiling | None,
        variables: Sequence[Tensor],
    ) -> None:
        self._context, self._bounds, self._variables = context, bounds, variables
        self._corners = list(zip(*(bounds.buckets.bounds[name] for name in bounds.names), strict=True))
        is_limited = context.usage.limits_padding
        self._limited = [n for n in bounds.buckets.least if is_limited and not (tiling and n == tiling.batch)]
        distinct = {corner: bucket for bucket, corner in reversed(list(enumerate(self._corners)))}
        self._offers = sorted(
            offer for bucket in distinct.values() for offer in self._offers_of(bucket, tiling)
        )
        # A warm-up request has a bucket's own sizes. A bucket that it would not reach must serve nobody.
        reached = {bucket for corner, bucket in distinct.items() if self._cheapest(corner) == bucket}
        self._offers = [offer for offer in self._offers if offer.bucket in reached]
        if is_limited:
            reached = self._without_needless(distinct, reached)
        self.compiled = sorted(reached.intersection(paying))
        # The positions in the expected shapes that run compiled, in their own bucket or another.
        self.served = [p for p, corner in enumerate(self._corners) if self._cheapest(corner) in self.compiled]
        self.routes = self._routes(weighs_padding=is_limited and must_promise_gain(context))

    def describe(self) -> list[str]:
        bounds = self._bounds
        return [
            ", ".join(
                [f"{tensor.name}{describe(facts[tensor].shape)}" for tensor in bounds.shaped]
                + [f"{tensor.name}={list(facts[tensor].value or ())}" for tensor in bounds.valued]
            )
            for facts in (self._context.expected[bucket] for bucket in self.compiled)
        ]

    def build(self, graph: Graph, name: str, device: str, host: str) -> tuple[Tensor, Tensor]:
        """Whether the call is admitted, and its sizes for `split_sizes`. The number of ops is fixed."""
        bounds, offers = self._bounds, self._offers
        add = Builder(graph, f"{name}{GUARD_SCOPE}", host, index_type=np.int64)
        parts = bounds.numbers(add, {tensor: tensor for tensor in bounds.outline.inputs}, DT_INT64, device)
        tests = [add.on("")("VarIsInitializedOp", handle) for handle in self._variables]
        tests += [
            add("Equal", add("Size", shape), len(bounds.layouts[tensor].dims))
            for tensor, shape in zip(bounds.shaped, parts, strict=False)
            if self._context.static[tensor].shape is None
        ]
        entries = bounds.entries()
        if any(self._context.static[t].shape is None or t in bounds.valued for t in bounds.shaped):
            # With other ranks or lengths the call is refused, but the vector must keep its length.
            vector = add(
                "Slice", joined(add, [*parts, add.constant([0] * len(entries))]), [0], [len(entries)]
            )
        else:
            vector = joined(add, parts)
        shown = Sizes(add, bounds.read(add, vector))
        tests.append(add("All", add("Equal", vector, shown.vector(entries)), 0))

        least, most, volumes = (np.array(part, np.int64) for part in zip(*self.routes.routes, strict=True))
        sizes = add("Pack", *(shown.scalars[key] for key in self.routes.names))
        within = add("LessEqual", sizes, most), add("GreaterEqual", sizes, least)
        fits = add("All", add("LogicalAnd", *within), 1)
        # One more row, which admits nothing, is for the calls that fit no other.
        row = add("Min", add("SelectV2", fits, np.arange(len(offers)), add.constant(len(offers))), 0)
        least_volume = add("GatherV2", np.append(volumes, NEVER), row, 0)
        tests.append(add("GreaterEqual", add("Prod", sizes, 0), least_volume))
        corners = np.array([self._corners[offer.bucket] for offer in (*offers, offers[0])], np.int64)
        padded = add.node("Unpack", add("GatherV2", corners, row, 0), num=len(bounds.names)).outputs
        true = [shown.scalars.get(key, bound) for key, bound in zip(bounds.names, padded, strict=True)]
        return add("All", add("Pack", *tests), 0), add("Cast", add("Pack", *true, *padded), DstT=DT_INT32)

    def _routes(self, weighs_padding: bool) -> Routes:
        bounds = self._bounds
        forms = (linear(entry) for entry in bounds.entries())
        names = sorted({form[0] for form in forms if form})

        def shown(sizes: Sequence[int]) -> list[int]:
            return [sizes[bounds.names.index(name)] for name in names]

        # For each bucket, the estimated time of the original ops, and the product of its sizes.
        originals = [
            (sum(map(estimates.plain, bounds.outline.nodes)), math.prod(shown(corner)))
            for estimates, corner in zip(self._context.estimates, self._corners, strict=True)
        ]

        def least_volume(offer: _Offer) -> int:
            if offer.bucket not in self.compiled:
                return NEVER
            # The time of the original ops rises from their overhead to the cheapest bucket's, and on.
            empty = (cost.FREE_OP_OVERHEAD * len(bounds.outline.nodes), 0)
            times, volumes = zip(*sorted({empty, min(originals), originals[offer.bucket]}), strict=True)
            even = np.interp(_DOUBT * offer.microseconds, times, volumes) if weighs_padding else 0
            return min(math.ceil(even), math.prod(shown(offer.limits)))

        routes = [Route(shown(self._least(o.limits)), shown(o.limits), least_volume(o)) for o in self._offers]
        return Routes(names, routes)

    def _offers_of(self, bucket: int, tiling: Tiling | None) -> list[_Offer]:
        """A loop over tiles stops early for a smaller batch."""
        outline, corner = self._bounds.outline, self._corners[bucket]
        if tiling is None:
            time = self._context.estimates[bucket].compiled(set(outline.nodes), outline.outputs)
            return [_Offer(time, corner, bucket)]
        column = self._bounds.names.index(tiling.batch)
        ends = (*outline.compiled_inputs, *outline.outputs)
        copied = (t for t in ends if tiling.batch in names_in(*self._bounds.layouts[t].dims))
        copying = cost.RESULT_BYTE * sum(map(self._context.estimates[bucket].byte_count, copied))
        return [
            _Offer(copying + time, (*corner[:column], rows, *corner[column + 1 :]), bucket)
            for rows, time in tiling.times(bucket).items()
        ]

    def _least(self, limits: Sequence[int]) -> list[int]:
        least, sizes = self._bounds.buckets.least, dict(zip(self._bounds.names, limits, strict=True))
        halves = {name: (sizes[name] + 1) // 2 for name in self._limited}
        return [max(least.get(name, limit), halves.get(name, 0)) for name, limit in sizes.items()]

    def _without_needless(self, corners: Collection[tuple[int, ...]], buckets: set[int]) -> set[int]:
        """Each costs a compilation. The likeliest stays, and others go if the rest do nearly as well."""
        # The least sizes of an offer are the hardest for another to take over.
        probes = {*corners, *(tuple(self._least(offer.limits)) for offer in self._offers)}
        choices = [found for probe in probes if (found := list(self._fitting(probe)))]
        for bucket in sorted(buckets - {0}, key=self._corners.__getitem__, reverse=True):
            rest = buckets - {bucket}
            best = ([o.microseconds for o in offers if o.bucket in rest][:1] for offers in choices)
            if all(
                t and t[0] <= _WORTH_A_BUCKET * o[0].microseconds for t, o in zip(best, choices, strict=True)
            ):
                buckets = rest
        self._offers = [offer for offer in self._offers if offer.bucket in buckets]
        return buckets

    def _fitting(self, sizes: Sequence[int]) -> Iterator[_Offer]:
        """The cheapest comes first."""
        for offer in self._offers:
            if all(
                a <= n <= b for a, n, b in zip(self._least(offer.limits), sizes, offer.limits, strict=True)
            ):
                yield offer

    def _cheapest(self, sizes: Sequence[int]) -> int | None:
        return next((offer.bucket for offer in self._fitting(sizes)), None)


class Padding:
    """In one function. Sizes are computed on the host, and ops on the data get their caller's device."""

    def __init__(self, bounds: Bounds, body: Graph, sizes: Tensor, host: str) -> None:
        self._bounds, self._add = bounds, Builder(body, "padding", host)
        self._true, self._padded = split_sizes(self._add, bounds.names, sizes)
        self._margins: dict[Dims, Tensor] = {}

    def padded(self, tensor: Tensor, arg: Tensor) -> Tensor:
        layout, is_padded = self._bounds.layouts[tensor], self._bounds.buckets.is_padded
        if is_padded(*layout.value or ()):
            return self._padded.value(layout, tensor.dtype)
        if not is_padded(*layout.dims):
            return arg
        add, dims = self._add, _unmerged(layout.dims)
        if dims not in self._margins:
            after = add("Sub", self._padded.vector(dims), self._true.vector(dims))
            self._margins[dims] = add("Pack", [0] * len(dims), after, axis=1)
        wider = add.on("")("Pad", self._reshaped(arg, layout.dims, self._true, dims), self._margins[dims])
        return self._reshaped(wider, layout.dims, self._padded, layout.dims)

    def trimmed(self, tensor: Tensor, result: Tensor) -> Tensor:
        layout, is_padded = self._bounds.layouts[tensor], self._bounds.buckets.is_padded
        if is_padded(*layout.value or ()):
            return with_true_value(self._add, result, layout, self._true)
        if not is_padded(*layout.dims):
            return result
        add, dims = self._add, _unmerged(layout.dims)
        whole = self._reshaped(result, layout.dims, self._padded, dims)
        real = add.on("")("Slice", whole, add.constant([0] * len(dims)), self._true.vector(dims))
        return self._reshaped(real, layout.dims, self._true, layout.dims)

    def _reshaped(self, tensor: Tensor, own: Dims, sizes: Sizes, wanted: Dims) -> Tensor:
        """Merged axes are padded one by one."""
        if not any(isinstance(dim, Merged) for dim in own):
            return tensor
        return self._add.on("")("Reshape", tensor, sizes.vector(wanted))


def _unmerged(dims: Dims) -> Dims:
    return tuple(factor for dim in dims for factor in factors_of(dim))
