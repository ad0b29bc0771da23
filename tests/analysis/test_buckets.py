"""The buckets that cover a set of requests."""

import itertools
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from tf_jit_passes.analysis.padding.buckets import Traffic, ladder

sizes = st.tuples(st.integers(1, 64), st.integers(1, 512))


def ids_and_mask(pairs):
    return Counter((pair, pair) for pair in pairs)


@given(st.integers(1, 5000), st.integers(0, 5000), st.integers(1, 12))
def test_a_ladder_pads_no_size_to_more_than_twice_itself(low, span, steps):
    rungs = ladder(low, low + span, steps)
    assert rungs == sorted(set(rungs)) and rungs[0] >= low and rungs[-1] == low + span
    assert all(bound <= 2 * (below + 1) + 1 for below, bound in itertools.pairwise([low - 1, *rungs]))


@settings(max_examples=50)
@given(st.lists(sizes, min_size=2, max_size=80, unique=True))
def test_a_few_buckets_hold_every_request_and_keep_equal_sizes_equal(pairs):
    requests = ids_and_mask(pairs)
    traffic = Traffic(requests)
    buckets = traffic.buckets()
    assert len(buckets) <= 48 and all(ids == mask for ids, mask in buckets)
    assert all(traffic.bucket_of(shapes, buckets) is not None for shapes in requests)


def test_sizes_that_keep_their_distance_follow_one_name():
    (ids, mask) = Traffic(Counter(((1, n), (1, n + 3)) for n in (4, 9, 20))).axes()
    assert ids[0] is None and ids[1].name == mask[1].name and (ids[1].excess, mask[1].excess) == (0, 3)


def test_a_frequent_shape_is_not_padded():
    requests = ids_and_mask([(1, n) for n in range(5, 100)] + [(1, 37)] * 20)
    assert Traffic(requests).buckets()[0] == ((1, 37), (1, 37))


def test_the_mix_spans_the_sizes():
    mix = Traffic(ids_and_mask((1, n) for n in range(1, 101))).mix()
    assert [(ids[1], share) for (ids, _), share in mix.items()] == [(n, 0.1) for n in range(6, 100, 10)]
