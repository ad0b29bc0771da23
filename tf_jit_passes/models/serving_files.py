"""The files in a model's folder that TensorFlow Serving reads, without Serving's own package."""

import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf import message_factory, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError

from tf_jit_passes.errors import InputError
from tf_jit_passes.tf_internals.error_text import cause_of

WARM_UP_FILE = Path("assets.extra", "tf_serving_warmup_requests")
# Serving refuses to load a model that has more.
MOST_WARM_UP_REQUESTS = 1000
_DEFAULT_MAX_BATCH = 1000
# Serving reads the first by itself. The second is where people keep one for Serving's command line.
BATCHING_FILES = ("batching_params.pbtxt", "assets.extra/batching_params.pbtxt")

# The fields of Serving's BatchingParameters and PredictionLog that matter here. Messages that
# are alike in those share a type.
_SCHEMA = """
    name: "serving"
    message_type { name: "Number" field { name: "value" number: 1 type: TYPE_INT64 } }
    message_type {
      name: "Batching"
      field { name: "max_batch_size" number: 1 type_name: "Number" }
      field { name: "allowed_batch_sizes" number: 6 type: TYPE_INT64 label: LABEL_REPEATED }
    }
    message_type { name: "ModelSpec" field { name: "signature_name" number: 3 type: TYPE_STRING } }
    message_type {
      name: "Input"
      field { name: "key" number: 1 type: TYPE_STRING }
      field { name: "tensor" number: 2 type: TYPE_BYTES }
    }
    message_type {
      name: "Request"
      field { name: "model_spec" number: 1 type_name: "ModelSpec" }
      field { name: "inputs" number: 2 type_name: "Input" label: LABEL_REPEATED }
    }
    message_type { name: "PredictLog" field { name: "request" number: 1 type_name: "Request" } }
    message_type {
      name: "Examples"
      field { name: "examples" number: 1 type: TYPE_BYTES label: LABEL_REPEATED }
      field { name: "context" number: 2 type: TYPE_BYTES }
    }
    message_type {
      name: "ExampleInput"
      field { name: "example_list" number: 1 type_name: "Examples" }
      field { name: "example_list_with_context" number: 2 type_name: "Examples" }
    }
    message_type {
      name: "ExampleRequest"
      field { name: "model_spec" number: 1 type_name: "ModelSpec" }
      field { name: "input" number: 2 type_name: "ExampleInput" }
    }
    message_type { name: "ExampleLog" field { name: "request" number: 1 type_name: "ExampleRequest" } }
    message_type { name: "MultiRequest" field { name: "input" number: 2 type_name: "ExampleInput" } }
    message_type { name: "MultiLog" field { name: "request" number: 1 type_name: "MultiRequest" } }
    message_type {
      name: "Log"
      field { name: "classify_log" number: 2 type_name: "ExampleLog" }
      field { name: "regress_log" number: 3 type_name: "ExampleLog" }
      field { name: "multi_inference_log" number: 4 type_name: "MultiLog" }
      field { name: "session_run_log" number: 5 type_name: "PredictLog" }
      field { name: "predict_log" number: 6 type_name: "PredictLog" }
    }"""
_MESSAGES: Any = message_factory.GetMessages([text_format.Parse(_SCHEMA, FileDescriptorProto())])
# A TFRecord is a length, its checksum, the payload, and the payload's checksum.
_RECORD_HEAD, _RECORD_TAIL = struct.Struct("<Q4x"), 4


class Batching(NamedTuple):
    allowed_sizes: tuple[int, ...]
    max_size: int


def read_batching(folder: Path) -> Batching | None:
    path = next((folder / name for name in BATCHING_FILES if (folder / name).is_file()), None)
    if path is None:
        return None
    settings = _MESSAGES["Batching"]()
    try:
        text_format.Parse(path.read_text("utf-8-sig"), settings, allow_unknown_field=True)
    except (UnicodeDecodeError, text_format.ParseError) as error:
        raise InputError(f"{path}: these are no batching settings: {error}") from None
    sizes = tuple(sorted(set(settings.allowed_batch_sizes)))
    if sizes and sizes[0] < 1:
        raise InputError(f"{path}: allowed_batch_sizes has {sizes[0]}, which is no batch size")
    return Batching(sizes, settings.max_batch_size.value or max(sizes, default=_DEFAULT_MAX_BATCH))


def predict_log(signature: str, feeds: Mapping[str, np.ndarray], dtypes: Mapping[str, int]) -> bytes:
    """A serialized PredictionLog that holds one Predict request."""
    log = _MESSAGES["Log"]()
    request = log.predict_log.request
    request.model_spec.signature_name = signature
    for key in sorted(feeds):
        tensor = tf.make_tensor_proto(feeds[key], dtypes[key])
        request.inputs.add(key=key, tensor=tensor.SerializeToString(deterministic=True))
    return log.SerializeToString()


class LoggedRequest(NamedTuple):
    signature: str
    # Serialized TensorProtos, by key.
    inputs: Mapping[str, bytes]


def logged_request(record: bytes) -> LoggedRequest | None:
    """The request in a PredictionLog, with its examples as Serving feeds them. None for another record."""
    try:
        logs = _MESSAGES["Log"].FromString(record).ListFields()
    except DecodeError:
        return None
    if len(logs) != 1:
        return None
    request = logs[0][1].request
    if hasattr(request, "inputs"):
        inputs = {item.key: item.tensor for item in request.inputs}
    else:
        # Two serialized examples, one after the other, read as one with the features of both.
        records = [part.context + one for _, part in request.input.ListFields() for one in part.examples]
        tensor = tf.make_tensor_proto(np.array(records, object), tf.string)
        inputs = {tf.saved_model.CLASSIFY_INPUTS: tensor.SerializeToString()} if records else {}
    signature = request.model_spec.signature_name if hasattr(request, "model_spec") else ""
    return LoggedRequest(signature, inputs) if inputs else None


def read_records(path: Path) -> list[bytes] | None:
    """Empty when there is no such file, and None when it is no plain TFRecord file."""
    if not path.is_file():
        return None if path.exists() or path.parent.is_file() else []
    content, records, start = path.read_bytes(), [], 0
    while start + _RECORD_HEAD.size <= len(content):
        (length,) = _RECORD_HEAD.unpack_from(content, start)
        start += _RECORD_HEAD.size
        records.append(content[start : start + length])
        start += length + _RECORD_TAIL
    return records if start == len(content) else None


def append_records(path: Path, records: Sequence[bytes]) -> None:
    path.parent.mkdir(exist_ok=True)
    own = path.read_bytes() if path.exists() else b""
    try:
        with tf.io.TFRecordWriter(str(path)) as writer:
            for record in records:
                writer.write(record)
    except tf.errors.OpError as error:
        raise OSError(f"{WARM_UP_FILE}: {cause_of(error).rpartition('; ')[2]}") from None
    if read_records(path) != list(records):
        raise OSError(f"{WARM_UP_FILE} was cut short")
    if own:  # TensorFlow's writer cannot append.
        path.write_bytes(own + path.read_bytes())
