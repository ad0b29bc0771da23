"""What the user says about a model's inputs: samples, shapes, and ranges of sizes."""

import dataclasses
import enum
import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from tf_jit_passes.analysis import describe, fits
from tf_jit_passes.errors import InputError
from tf_jit_passes.models.samples import Sample, Signatures, read_samples, sample_files
from tf_jit_passes.tf_internals.shape_functions import Shape

Dims = tuple[int, ...]
Ranges = tuple[range, ...]
_Shape = TypeVar("_Shape", Dims, Ranges)

# NumPy 1 allows no more axes.
_MOST_AXES = 32
# An element is drawn in 8 bytes, then converted, fed, and compared between two models.
_BYTES_PER_ELEMENT = 32


class Input(NamedTuple):
    """A tensor that callers feed."""

    # With the slot, unless it is the node's first output.
    node: str
    # The names by which users may refer to it, the preferred one first.
    keys: tuple[str, ...]
    dtype: int
    shape: Shape


class Padded(enum.Enum):
    """Which of the sizes that vary among the requests are padded. The others are compiled as they come."""

    ALL = enum.auto()
    BATCH = enum.auto()
    NOTHING = enum.auto()


@dataclasses.dataclass
class Examples:
    # Each with the name of its source, for messages.
    samples: list[tuple[str, dict[str, np.ndarray]]] = dataclasses.field(default_factory=list)
    stated: list[dict[str, Dims]] = dataclasses.field(default_factory=list)
    # A server forms batches of these sizes.
    batch_sizes: Sequence[int] = ()
    # The files that the samples were read from.
    files: Sequence[Path] = ()
    # The stated shapes in which a size has several values.
    ranges: Sequence[dict[str, Ranges]] = ()
    # The shapes of the samples that a plan was made with. They stand in where there are no samples.
    recorded: Sequence[dict[str, Dims]] = ()
    padded: Padded = Padded.ALL

    @classmethod
    def of(
        cls,
        samples: Sample | Sequence[Sample] | None,
        shapes: Mapping[str, Any] | None,
        signatures: Signatures,
    ) -> "Examples":
        """`shapes` gives an input one shape or a list. The n-th shapes of all inputs belong together."""
        lists = {key: _shape_list(key, value) for key, value in (shapes or {}).items()}
        count = max(map(len, lists.values()), default=0)
        if uneven := [key for key, found in lists.items() if len(found) not in (1, count)]:
            raise InputError(f"input {uneven[0]!r} needs one shape or {count}, like the other inputs")
        cases = [{key: found[index % len(found)] for key, found in lists.items()} for index in range(count)]
        ranges = [case for case in cases if any(len(span) > 1 for own in case.values() for span in own)]
        stated = [{key: ends(own)[0] for key, own in case.items()} for case in cases if case not in ranges]
        wanted = stated + [{key: ends(own)[end] for key, own in c.items()} for c in ranges for end in (0, 1)]
        read = read_samples(samples, signatures, wanted)
        return cls(read, stated, files=sample_files(samples), ranges=ranges)

    def check(self, inputs: Sequence[Input]) -> None:
        """Every example must suit an input. Signatures may share a key without sharing its type."""
        entries: list[tuple[str, str, Dims, np.ndarray | None]]
        entries = [(source, key, a.shape, a) for source, arrays in self.samples for key, a in arrays.items()]
        shapes = (item for case in self._without_values() for item in case.items())
        entries += [("--shape", key, dims, None) for key, shape in shapes for dims in ends(shape)]
        for source, key, dims, array in entries:
            named = [item for item in inputs if key in item.keys]
            if not named:
                known = ", ".join(dict.fromkeys(item.keys[0] for item in inputs)) or "none"
                raise InputError(f"{source}: the model has no input {key!r}; its inputs are {known}")
            if not any(_suits(item, dims, array) for item in named):
                kind = "" if array is None else "string" if array.dtype == object else array.dtype
                given = f"{kind}{describe(dims)}"
                wanted = f"{tf.as_dtype(named[0].dtype).name}{describe(named[0].shape)}"
                raise InputError(f"{source}: {key!r} is {given}, but the model takes {wanted}")

    def keys(self) -> set[str]:
        return {key for _, arrays in self.samples for key in arrays}.union(*self._without_values())

    def _without_values(self) -> list[Mapping[str, Sequence[int | range]]]:
        return [*self.stated, *self.ranges, *self.recorded]

    def sample_for(self, item: Input, arrays: Mapping[str, np.ndarray]) -> np.ndarray | None:
        found = (arrays[key] for key in item.keys if key in arrays)
        return next((array for array in found if _suits(item, array.shape, array)), None)

    def sampled_shapes(self, inputs: Sequence[Input]) -> list[dict[str, Dims]]:
        """Of each sample, by node. The most frequent come first."""
        cases = [self.shapes_of(arrays, inputs) for _, arrays in self.samples]
        cases = cases or [_by_node(case, inputs) for case in self.recorded]
        counts = Counter(tuple(case.items()) for case in cases)
        return [dict(case) for case, count in counts.most_common() for _ in range(count)]

    def shapes_of(self, arrays: Mapping[str, np.ndarray], inputs: Sequence[Input]) -> dict[str, Dims]:
        found = {item.node: self.sample_for(item, arrays) for item in inputs}
        return {node: array.shape for node, array in found.items() if array is not None}

    def stated_shapes(self, inputs: Sequence[Input]) -> list[dict[str, Dims]]:
        return [_by_node(case, inputs) for case in self.stated]

    def stated_ranges(self, inputs: Sequence[Input]) -> list[dict[str, Ranges]]:
        return [_by_node(case, inputs) for case in self.ranges]


def _by_node(case: Mapping[str, _Shape], inputs: Sequence[Input]) -> dict[str, _Shape]:
    return {
        item.node: case[key]
        for item in inputs
        for key in item.keys
        if key in case and all(fits(dims, item.shape) for dims in ends(case[key]))
    }


def ends(shape: Sequence[int | range]) -> tuple[Dims, Dims]:
    """The least and the greatest sizes."""
    spans = _as_ranges(shape)
    return tuple(span[0] for span in spans), tuple(span[-1] for span in spans)


def _as_ranges(shape: Sequence[int | range]) -> Ranges:
    return tuple(size if isinstance(size, range) else range(size, size + 1) for size in shape)


def spell(shape: Sequence[int | range]) -> str:
    """As `--shape` takes it."""
    return ",".join(str(a) if a == b else f"{a}..{b}" for a, b in zip(*ends(shape), strict=True))


def _suits(item: Input, dims: Dims, array: np.ndarray | None) -> bool:
    if array is None or not fits(dims, item.shape):
        return fits(dims, item.shape)
    dtype = tf.as_dtype(item.dtype)
    if dtype == tf.string or array.dtype.kind in "OSU":
        return dtype == tf.string and array.dtype.kind in "OSU"
    if dtype.is_integer and array.dtype.kind in "iu":
        return bool(array.size == 0 or (dtype.min <= array.min() and array.max() <= dtype.max))
    return dtype.is_numpy_compatible and np.can_cast(array.dtype, dtype.as_numpy_dtype, "same_kind")


def oversize(shape: Sequence[int]) -> str | None:
    """Why an input of this shape is too large to make up, if it is."""
    if len(shape) > _MOST_AXES:
        return f"has more than {_MOST_AXES} axes"
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    most = min(tf.int32.max, memory // _BYTES_PER_ELEMENT)
    if math.prod(max(int(size), 1) for size in shape) > most:
        return f"has more than {most:,} elements, which is too large for this machine"
    return None


def _shape_list(key: str, value: Any) -> list[Ranges]:
    several = len(value) > 0 and not isinstance(value[0], int | np.integer | range | None)
    shapes = [tuple(dims) for dims in (value if several else [value])]
    for dims in shapes:
        if not all(isinstance(size, int | np.integer | range) for size in dims):
            raise InputError(f"the shape {list(dims)} of input {key!r} must have a size for every dimension")
        if any(span.step != 1 or not span for span in _as_ranges(dims)):
            raise InputError(f"a range in the shape of input {key!r} is empty, or has gaps")
        least, most = ends(dims)
        if min(least, default=0) < 0:
            raise InputError(f"the shape {list(dims)} of input {key!r} must have a size for every dimension")
        if max(most, default=0) > tf.int32.max:
            raise InputError(f"the shape {list(most)} of input {key!r} has a size above {tf.int32.max:,}")
        if cause := oversize(most):
            raise InputError(f"the shape {list(most)} of input {key!r} {cause}")
    return list(map(_as_ranges, shapes))
