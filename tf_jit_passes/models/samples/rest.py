"""Requests as JSON, in the form that TensorFlow Serving's REST API takes."""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_jit_passes.errors import InputError
from tf_jit_passes.models.samples.arrays import Arrays, to_array
from tf_jit_passes.models.samples.signatures import Signatures

_FORMS = ("instances", "inputs", "examples")
# Files that were joined with `cat` have a byte order mark in the middle.
_GAP = re.compile(r"[\s\ufeff]*")


def split_requests(text: str) -> Iterator[tuple[str, str]]:
    """The place and the text of each request. They may follow each other, as in JSON Lines, or be a list."""
    decoder, line, counted, end = json.JSONDecoder(), 1, 0, 0
    while (gap := _GAP.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"not JSON, or cut short: {error.msg}: line {error.lineno}") from None
        except (RecursionError, ValueError):
            raise InputError(f"line {line} nests too deeply, or has a number that is too long") from None
        if isinstance(value, list) and all(isinstance(item, dict) for item in value):
            yield from ((f"request {number}", json.dumps(item)) for number, item in enumerate(value, 1))
        else:
            yield f"line {line}", text[start:end]


def from_request(text: str, signatures: Signatures) -> Arrays:
    body = json.loads(text)
    forms = [form for form in _FORMS if isinstance(body, dict) and form in body]
    if len(forms) != 1:
        raise InputError('a request is an object with one of "instances", "inputs" and "examples"')
    form, name = forms[0], str(body.get("signature_name") or "")
    values = body[form]
    if form != "inputs" and not (isinstance(values, list) and values):
        raise InputError(f'"{form}" must be a list that is not empty')
    specs = signatures.named(name).specs if name else signatures.specs()
    if form == "examples":
        context = _example(body.get("context", {}))
        return {tf.saved_model.CLASSIFY_INPUTS: to_array([context + _example(item) for item in values])}
    if form == "instances" and _is_named(values[0]):
        values = _columns(values)
    named = values if _is_named(values) else {signatures.named(name).only_key(): values}
    if not named:
        raise InputError("the request has no inputs")
    return {key: _tensor(key, value, specs.get(key)) for key, value in named.items()}


def _is_named(value: Any) -> bool:
    return isinstance(value, dict) and not _is_binary(value)


def _is_binary(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"b64"} and isinstance(value["b64"], str)


def _columns(rows: list[Any]) -> dict[str, list[Any]]:
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict) or row.keys() != rows[0].keys():
            raise InputError(f"instance {number} does not have the inputs of the first")
    return {key: [row[key] for row in rows] for key in rows[0]}


def _tensor(key: str, value: Any, spec: tf.TensorSpec | None = None) -> np.ndarray:
    """JSON gives the kind of the values. Whether that suits the input is checked as for any sample."""
    objects = np.array(value, object)
    types = set(map(type, objects.ravel()))
    if not types:
        return objects.astype(spec.dtype.as_numpy_dtype if spec else np.float32)
    if types <= {str, dict}:
        return np.array([_string(key, item) for item in objects.ravel()], object).reshape(objects.shape)
    if list in types:
        raise InputError(f"the rows of {key!r} differ in length")
    if not (types == {bool} or types <= {int, float}):
        raise InputError(f"{key!r} must hold only numbers, only strings, or only true and false")
    if types == {bool}:
        return objects.astype(bool)
    integer = np.uint64 if spec and spec.dtype == tf.uint64 else np.int64
    try:
        return objects.astype(np.float64 if float in types or (spec and spec.dtype.is_floating) else integer)
    except OverflowError:
        raise InputError(f"{key!r} holds a number that is out of range") from None


def _string(key: str, item: str | Mapping[str, str]) -> bytes:
    if not (isinstance(item, str) or _is_binary(item)):
        raise InputError(f'{key!r} holds an object that is not like {{"b64": "aGk="}}')
    try:
        if isinstance(item, str):
            return item.encode()
        # Encoders differ in line breaks, padding and two letters.
        letters = "".join(item["b64"].split()).rstrip("=")
        return base64.b64decode(letters + "=" * (-len(letters) % 4), "-_", validate=True)
    except ValueError:
        raise InputError(f"{key!r} holds invalid {'text' if isinstance(item, str) else 'Base64'}") from None


def _example(features: Any) -> bytes:
    """A serialized `tf.Example`. Two of them, one after the other, read as one with the features of both."""
    if not _is_named(features):
        raise InputError("an example is an object with a value or a list for each feature")
    example = tf.train.Example()
    for key, value in features.items():
        values, feature = _tensor(key, value).ravel(), example.features.feature[key]
        lists = {"O": feature.bytes_list, "f": feature.float_list}
        if values.size:
            target = lists.get(values.dtype.kind, feature.int64_list)
            target.value.extend((values.astype(int) if values.dtype == bool else values).tolist())
    return bytes(example.SerializeToString(deterministic=True))
