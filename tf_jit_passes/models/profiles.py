"""The input shapes that a model is compiled for: buckets for its traffic, exact shapes, or a guess."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tf_jit_passes.analysis import Fact, Feeds, is_complete
from tf_jit_passes.analysis.padding.buckets import Shapes, Traffic, volume
from tf_jit_passes.analysis.padding.sizes import Offset
from tf_jit_passes.models.examples import Dims, Examples, Input, Padded, Ranges

# Each exact set of shapes is one more compilation. Samples past this count take the original ops.
MOST_SAMPLE_SHAPES = 16
# For a size other than the batch that nothing gives. It serves estimates and trials only.
GUESSED_LENGTH = 32
# The requests that stand for a range of sizes.
_DRAWS = 64


class Profiles(NamedTuple):
    inputs: Sequence[Input]
    # What is compiled, the most important first.
    shapes: list[Shapes]
    # For each sample, its position in `shapes`, if it has one.
    of_sample: list[int | None]
    guesses: dict[Input, Dims]
    # With any, `shapes` are buckets.
    axes: Mapping[str, tuple[Offset | None, ...]]
    # Where sizes vary: a few requests that stand for all, each with its share, and the range of all.
    mix: Mapping[Shapes, float]
    ranges: Mapping[Input, Ranges]
    # With `axes`: for each sample, its size for each of their names.
    sizes_of_sample: Sequence[Mapping[str, int]] = ()

    @property
    def feeds(self) -> list[Feeds]:
        return [
            {item.node: Fact(dims) for item, dims in zip(self.inputs, shapes, strict=True)}
            for shapes in self.shapes
        ]

    @property
    def padded(self) -> list[Shapes]:
        """Requests just below the likeliest bucket and the largest. Each sample may have its own bucket."""
        axes = [self.axes.get(item.node) or itertools.repeat(None) for item in self.inputs]

        def below(bucket: Shapes) -> Shapes:
            pairs = (zip(dims, own, strict=False) for dims, own in zip(bucket, axes, strict=True))
            return tuple(tuple(n - bool(size and n > size.excess + 1) for n, size in own) for own in pairs)

        found = [shapes for shapes in map(below, self.shapes) if shapes not in self.shapes]
        return [*found[:1], *sorted(found, key=volume)[-1:]]

    @property
    def unsized(self) -> frozenset[str]:
        """The inputs for which more than the batch is a guess, so that no request will have that shape."""
        return frozenset(item.node for item in self.guesses if not is_complete((item.shape or ())[1:]))


def choose_profiles(examples: Examples, inputs: Sequence[Input]) -> Profiles:
    sampled, stated = examples.sampled_shapes(inputs), examples.stated_shapes(inputs)
    drawn = [case for ranges in examples.stated_ranges(inputs) for case in _draw(ranges)]
    stated, drawn = ([_like_samples(inputs, case, sampled) for case in own] for own in (stated, drawn))
    of_samples = [complete(inputs, case) for case in sampled]
    exact = [complete(inputs, case) for case in stated]
    frequent = _most_frequent(of_samples)
    requests = _requests(inputs, [*sampled, *drawn])
    first = next(iter([*frequent, *exact, *requests]), complete(inputs, {}))
    exact += [_with_batch(inputs, first, size) for size in examples.batch_sizes]
    given = {node for case in (*sampled, *stated, *drawn) for node in case}
    guesses = {
        item: dims
        for item, dims in zip(inputs, first, strict=True)
        if item.node not in given
        and _model_for(item, inputs, given) is None
        and not is_complete(item.shape[1:] if item.shape and examples.batch_sizes else item.shape)
    }
    varies = len(set(requests)) > 1 and len({tuple(map(len, shapes)) for shapes in [*requests, *exact]}) == 1
    mix = Traffic(Counter(requests)).mix() if varies else {}
    if not varies or examples.padded is Padded.NOTHING:
        # Requests of several ranks have no mix.
        ranged = (mix or _most_frequent(requests)) if drawn else ()
        distinct = list(dict.fromkeys([*frequent, *exact, *ranged])) or [first]
        places = [distinct.index(shapes) if shapes in distinct else None for shapes in of_samples]
        return Profiles(inputs, distinct, places, guesses, {}, mix, {})
    counts = Counter([*requests, *exact])
    # Each bucket is compiled to time, to verify and to warm up, and a few samples justify only a few.
    traffic = Traffic(counts, pads_lengths=examples.padded is Padded.ALL, most_steps=len(counts))
    # A server's batch sizes are covered like any others, at every length.
    buckets = traffic.buckets(exact)
    places = [traffic.bucket_of(shapes, buckets) for shapes in requests[: len(sampled)]]
    axes = {item.node: own for item, own in zip(inputs, traffic.axes(), strict=True)}
    ranges = {
        item: tuple(range(min(sizes), max(sizes) + 1) for sizes in zip(*own, strict=True))
        for item, own in zip(inputs, zip(*requests, *buckets, strict=True), strict=True)
        if any(axes[item.node])
    }
    sizes = list(map(traffic.sizes_of, requests[: len(sampled)]))
    return Profiles(inputs, buckets, places, guesses, axes, mix, ranges, sizes)


def complete(inputs: Sequence[Input], given: Mapping[str, Dims], length: int = GUESSED_LENGTH) -> Shapes:
    """Guess what is not given: the other inputs' batch size or 1, and a scalar for no rank."""
    batches = (given[item.node][0] for item in inputs if item.node in given and _is_batched(item))
    batch = next(batches, 1)

    def shape(item: Input) -> Dims:
        if model := item if item.node in given else _model_for(item, inputs, set(given)):
            return given[model.node]
        return tuple(n if n >= 0 else length if axis else batch for axis, n in enumerate(item.shape or ()))

    return tuple(map(shape, inputs))


def _most_frequent(requests: Sequence[Shapes]) -> list[Shapes]:
    return [shapes for shapes, _ in Counter(requests).most_common(MOST_SAMPLE_SHAPES)]


def _model_for(item: Input, inputs: Sequence[Input], given: set[str]) -> Input | None:
    """A given input that declares the same open lengths, as token ids do for their mask."""
    if item.shape is None or is_complete(item.shape[1:]):
        return None
    return next((other for other in inputs if other.node in given and other.shape == item.shape), None)


def _like_samples(
    inputs: Sequence[Input], case: Mapping[str, Dims], sampled: Sequence[Mapping[str, Dims]]
) -> dict[str, Dims]:
    """With the other inputs of the samples. A size that equals a given one in all of them follows it."""
    alike = [sample for sample in sampled if case and case.keys() <= sample.keys()]

    def size(node: str, axis: int) -> int:
        cut = slice(axis, axis + 1)
        tied = (case[given][cut] for given in case if all(s[given][cut] == s[node][cut] for s in alike))
        return next((own[0] for own in tied if own), alike[0][node][axis])

    others = (item for item in inputs if alike and item.shape and all(item.node in s for s in alike))
    found = {
        item.node: tuple(n if n >= 0 else size(item.node, axis) for axis, n in enumerate(item.shape or ()))
        for item in others
    }
    return {**found, **case}


def _requests(inputs: Sequence[Input], cases: Sequence[Mapping[str, Dims]]) -> list[Shapes]:
    """A request for one signature borrows the others' shapes in turn, so that no guess widens their range."""
    own = {item.node: [case[item.node] for case in cases if item.node in case] for item in inputs}
    lenders = {node: itertools.cycle(shapes) for node, shapes in own.items() if shapes}
    return [
        complete(inputs, {node: case[node] if node in case else next(lenders[node]) for node in lenders})
        for case in cases
    ]


def _draw(ranges: Mapping[str, Ranges]) -> Iterator[dict[str, Dims]]:
    """Log-uniformly, and then both ends. Equal ranges on the same axis take the same size."""
    rng = np.random.default_rng(0)
    sizes = {}
    for axis, span in dict.fromkeys(pair for own in ranges.values() for pair in enumerate(own)):
        spread = np.geomspace(max(span.start, 1), max(span.stop, 1), 2 * _DRAWS + 1)[1::2]
        drawn = np.clip(rng.permutation(spread).astype(int), span[0], span[-1])
        sizes[axis, span] = [*map(int, drawn), span[0], span[-1], span[-1]]
    for index in range(_DRAWS + 3):
        yield {node: tuple(sizes[pair][index] for pair in enumerate(own)) for node, own in ranges.items()}


def _is_batched(item: Input) -> bool:
    return bool(item.shape and item.shape[0] < 0)


def _with_batch(inputs: Sequence[Input], shapes: Shapes, size: int) -> Shapes:
    return tuple(
        (size, *dims[1:]) if _is_batched(item) else dims for item, dims in zip(inputs, shapes, strict=True)
    )
