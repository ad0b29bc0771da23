"""The input shapes that a model is compiled for: those of samples, stated ones, or a guess."""

import dataclasses
import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_jit_passes.analysis import Fact, Feeds, describe, fits, is_complete
from tf_jit_passes.errors import InputError
from tf_jit_passes.models.samples import Sample, read_sample, sample_files
from tf_jit_passes.tf_internals.shape_functions import Shape

Dims = tuple[int, ...]

# Each set of shapes is one more compilation. Samples past this count take the original ops.
MOST_SAMPLE_SHAPES = 16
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


@dataclasses.dataclass
class Examples:
    # Each with the name of its source, for messages.
    samples: list[tuple[str, dict[str, np.ndarray]]] = dataclasses.field(default_factory=list)
    stated: list[dict[str, Dims]] = dataclasses.field(default_factory=list)
    # A server forms batches of these sizes.
    batch_sizes: Sequence[int] = ()
    # The files that the samples were read from.
    files: Sequence[Path] = ()

    @classmethod
    def of(cls, samples: Sample | Sequence[Sample] | None, shapes: Mapping[str, Any] | None) -> "Examples":
        """`shapes` gives an input one shape or a list. The n-th shapes of all inputs belong together."""
        if samples is None or isinstance(samples, Mapping | str | os.PathLike):
            samples = [] if samples is None else [samples]
        lists = {key: _shape_list(key, value) for key, value in (shapes or {}).items()}
        count = max(map(len, lists.values()), default=0)
        if uneven := [key for key, found in lists.items() if len(found) not in (1, count)]:
            raise InputError(f"input {uneven[0]!r} needs one shape or {count}, like the other inputs")
        stated = [{key: found[index % len(found)] for key, found in lists.items()} for index in range(count)]
        samples = [each for sample in samples for each in sample_files(sample)]
        files = [Path(sample) for sample in samples if not isinstance(sample, Mapping)]
        return cls([read_sample(sample) for sample in samples], stated, files=files)

    def check(self, inputs: Sequence[Input]) -> None:
        """Every example must suit an input. Signatures may share a key without sharing its type."""
        entries: list[tuple[str, str, Dims, np.ndarray | None]]
        entries = [(source, key, a.shape, a) for source, arrays in self.samples for key, a in arrays.items()]
        entries += [("--shape", key, dims, None) for case in self.stated for key, dims in case.items()]
        for source, key, dims, array in entries:
            named = [item for item in inputs if key in item.keys]
            if not named:
                known = ", ".join(dict.fromkeys(item.keys[0] for item in inputs)) or "none"
                raise InputError(f"{source}: the model has no input {key!r}; its inputs are {known}")
            if not any(_suits(item, dims, array) for item in named):
                given = f"{'' if array is None else array.dtype}{describe(dims)}"
                wanted = f"{tf.as_dtype(named[0].dtype).name}{describe(named[0].shape)}"
                raise InputError(f"{source}: {key!r} is {given}, but the model takes {wanted}")

    def keys(self) -> set[str]:
        return {key for _, arrays in self.samples for key in arrays}.union(*self.stated)

    def sample_for(self, item: Input, arrays: Mapping[str, np.ndarray]) -> np.ndarray | None:
        found = (arrays[key] for key in item.keys if key in arrays)
        return next((array for array in found if _suits(item, array.shape, array)), None)

    def profiles(self, inputs: Sequence[Input]) -> "Profiles":
        sampled = [
            {
                item.node: array.shape
                for item in inputs
                if (array := self.sample_for(item, arrays)) is not None
            }
            for _, arrays in self.samples
        ]
        stated = [
            {
                item.node: case[key]
                for item in inputs
                for key in item.keys
                if key in case and fits(case[key], item.shape)
            }
            for case in self.stated
        ]
        sample_shapes = [_complete(inputs, case) for case in sampled]
        frequent = [shapes for shapes, _ in Counter(sample_shapes).most_common(MOST_SAMPLE_SHAPES)]
        chosen = [*frequent, *(_complete(inputs, case) for case in stated)]
        first = chosen[0] if chosen else _complete(inputs, {})
        batched = [_with_batch(inputs, first, size) for size in self.batch_sizes]
        distinct = list(dict.fromkeys(chosen + batched)) or [first]
        given = {node for case in (*sampled, *stated) for node in case}
        return Profiles(
            [
                {item.node: Fact(dims) for item, dims in zip(inputs, shapes, strict=True)}
                for shapes in distinct
            ],
            [distinct.index(shapes) if shapes in distinct else None for shapes in sample_shapes],
            {
                item: dims
                for item, dims in zip(inputs, distinct[0], strict=True)
                if item.node not in given and not is_complete(_with_known_batch(item, self.batch_sizes))
            },
        )


class Profiles(NamedTuple):
    feeds: list[Feeds]
    # For each sample, its position in `feeds`, if it has one.
    of_sample: list[int | None]
    guesses: dict[Input, Dims]


def _complete(inputs: Sequence[Input], given: Mapping[str, Dims]) -> tuple[Dims, ...]:
    """Guess what is not given: the other inputs' batch size, 1 for other sizes, a scalar for no rank."""
    batches = (given[item.node][0] for item in inputs if item.node in given and _is_batched(item))
    batch = next(batches, 1)
    return tuple(
        given.get(
            item.node, tuple(n if n >= 0 else 1 if axis else batch for axis, n in enumerate(item.shape or ()))
        )
        for item in inputs
    )


def _is_batched(item: Input) -> bool:
    return bool(item.shape and item.shape[0] < 0)


def _with_batch(inputs: Sequence[Input], shapes: Sequence[Dims], size: int) -> tuple[Dims, ...]:
    return tuple(
        (size, *dims[1:]) if _is_batched(item) else dims for item, dims in zip(inputs, shapes, strict=True)
    )


def _with_known_batch(item: Input, batch_sizes: Sequence[int]) -> Shape:
    return item.shape[1:] if item.shape and batch_sizes else item.shape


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


def _shape_list(key: str, value: Any) -> list[Dims]:
    several = len(value) > 0 and not isinstance(value[0], int | np.integer | None)
    shapes = [tuple(dims) for dims in (value if several else [value])]
    for dims in shapes:
        if not all(isinstance(size, int | np.integer) and size >= 0 for size in dims):
            raise InputError(f"the shape {list(dims)} of input {key!r} must have a size for every dimension")
        if max(dims, default=0) > tf.int32.max:
            raise InputError(f"the shape {list(dims)} of input {key!r} has a size above {tf.int32.max:,}")
        if cause := oversize(dims):
            raise InputError(f"the shape {list(dims)} of input {key!r} {cause}")
    return [tuple(map(int, dims)) for dims in shapes]
