"""Samples that are strings of bytes: Serving's logged requests, `tf.Example`s, pictures and sounds."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.framework.tensor_pb2 import TensorProto

from tf_jit_passes.errors import InputError
from tf_jit_passes.models.files import blaming
from tf_jit_passes.models.samples.arrays import Arrays, to_array
from tf_jit_passes.models.samples.signatures import Signatures, Taken
from tf_jit_passes.models.serving_files import logged_request

# A tensor may give one value and leave the rest to its shape.
_MOST_ELEMENTS_PER_BYTE, _FEW_ELEMENTS = 1024, 2**20

# The name of its source, and its content.
Record = tuple[str, bytes]


def from_record(record: bytes, signatures: Signatures) -> Arrays | bytes:
    """The inputs of a logged request. Any other record stays as it is, for `in_batches`."""
    request = logged_request(record)
    if request is None:
        return record
    if request.signature:
        signatures.named(request.signature)
    return {key: _array(key, tensor) for key, tensor in request.inputs.items()}


def _array(key: str, content: bytes) -> np.ndarray:
    try:
        tensor = TensorProto.FromString(content)
        size = math.prod(dim.size for dim in tensor.tensor_shape.dim)
        if size > max(_FEW_ELEMENTS, _MOST_ELEMENTS_PER_BYTE * len(content)):
            raise ValueError(f"its shape has {size:,} elements, and it holds next to none")
        return to_array(tf.make_ndarray(tensor))
    except (DecodeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"cannot read the tensor {key!r}: {error}") from None


def in_batches(
    records: Sequence[Record], signatures: Signatures, stated: Sequence[Mapping[str, Sequence[int]]]
) -> Iterator[tuple[str, Arrays]]:
    """Requests of one record each, unless the model or a stated shape asks for more."""
    with blaming(records[0][0]):
        specs, takes_strings = _receivers(records[0][1], signatures)
    shape = next(iter(specs.values())).shape
    # Decoders of pictures and sounds take a scalar, and old graphs do not declare that.
    undeclared = () if takes_strings and not _parsers(signatures) else (1,)
    declared = undeclared if shape.rank is None else tuple(size or 1 for size in shape)
    shapes = [tuple(case[key]) for case in stated for key in specs if key in case]
    shapes = list(dict.fromkeys(shape if takes_strings else shape[:1] for shape in shapes if all(shape)))
    shapes = shapes or [declared]
    supply, used = itertools.cycle(records), 0
    for number, shape in enumerate(itertools.cycle(shapes)):
        if used >= len(records) and number >= len(shapes):
            return
        batch = list(itertools.islice(supply, math.prod(shape)))
        used += len(batch)
        source = batch[0][0] + f" and {len(batch) - 1} more" * (len(batch) > 1)
        if takes_strings:
            yield source, dict.fromkeys(specs, to_array([content for _, content in batch]).reshape(shape))
        else:
            columns = {key: _column(batch, key, spec) for key, spec in specs.items()}
            yield (
                source,
                {key: rows if specs[key].shape.rank != 0 else rows[0, ...] for key, rows in columns.items()},
            )


def _parsers(signatures: Signatures) -> list[Taken]:
    return [t for t in signatures.by_name.values() if t.parses_examples and len(t.strings()) == 1]


def _receivers(first: bytes, signatures: Signatures) -> tuple[Mapping[str, tf.TensorSpec], bool]:
    """The inputs that such records go to, and whether they take them whole and not feature by feature."""
    features = _features(first)
    if (parsers := _parsers(signatures)) and (features or not signatures.named().strings()):
        return {key: taken.specs[key] for taken in parsers for key in taken.strings()}, True
    taken = signatures.named()
    if taken.specs and all(key in features for key in taken.specs):
        return taken.specs, False
    if len(strings := taken.strings()) == 1:
        return {strings[0]: taken.specs[strings[0]]}, True
    known = ", ".join(taken.specs) or "none"
    if features:
        raise InputError(f"the model parses no tf.Example, and this lacks some of its inputs: {known}")
    raise InputError(f"this suits only a model with one string input; its inputs are {known}")


def _features(record: bytes) -> Mapping[str, tf.train.Feature]:
    try:
        return tf.train.Example.FromString(record).features.feature
    except DecodeError:
        return {}


def _column(batch: Sequence[Record], key: str, spec: tf.TensorSpec) -> np.ndarray:
    """One feature of each example, as the rows of the input of that name."""
    row_shape = [-1] if spec.shape.rank is None else [size or -1 for size in spec.shape.as_list()[1:]]
    rows: list[np.ndarray] = []
    for source, record in batch:
        features = _features(record)
        if not (kind := features[key].WhichOneof("kind") if key in features else None):
            raise InputError(f"{source}: the example has no feature {key!r}")
        values = to_array(list(getattr(features[key], kind).value))
        try:
            rows.append(values.reshape(rows[0].shape if rows else row_shape))
        except ValueError:
            wanted = list(rows[0].shape if rows else row_shape)
            raise InputError(
                f"{source}: the {values.size} values of {key!r} make no row of {wanted}"
            ) from None
    return np.stack(rows)
