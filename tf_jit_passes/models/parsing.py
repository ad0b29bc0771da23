"""Tells which message a file holds, or why it holds none."""

from pathlib import Path
from typing import TypeAlias

from google.protobuf import text_format
from google.protobuf.message import DecodeError
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tf_jit_passes.errors import InputError
from tf_jit_passes.graph import limits

Stored: TypeAlias = GraphDef | MetaGraphDef | SavedModel

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz")
_CHECKPOINT = "part of a checkpoint, which holds no graph; give the .meta file or the SavedModel's folder"
FOREIGN_SUFFIXES = {
    # Whole ones are known by their content, and never come here.
    **dict.fromkeys(KERAS_SUFFIXES, "cut short, or not a Keras model"),
    **dict.fromkeys(ARCHIVE_SUFFIXES, "cut short, or not an archive"),
    **dict.fromkeys((".index", ".data-00000-of-00001"), _CHECKPOINT),
    ".tflite": "a TensorFlow Lite model; give the model that it was converted from",
    ".onnx": "an ONNX model; only TensorFlow's own graphs can be read",
}
_NO_GRAPH = "not a GraphDef, MetaGraph or SavedModel"


def parse_file(path: Path) -> tuple[Stored, list[MetaGraphDef], bool]:
    """The message, its MetaGraphs, and whether it is text. The content decides, not the suffix."""
    if cause := FOREIGN_SUFFIXES.get(path.suffix.lower()):
        raise InputError(f"{path}: {cause}")
    size = path.stat().st_size
    if size > limits.MESSAGE_BYTES:
        raise InputError(f"{path}: it has {size:,} bytes, and protobuf's limit is {limits.MESSAGE_BYTES:,}")
    content = path.read_bytes()
    if not content:
        raise InputError(f"{path}: the file is empty")
    # People give frozen graphs this name too.
    kinds = (SavedModel, GraphDef) if path.name in SAVED_MODEL_FILES else (GraphDef, MetaGraphDef)
    errors: list[Exception] = []
    for is_text in (False, True):
        for kind in kinds:
            # A GraphDef is read into a MetaGraph, so that its weights need not be copied there.
            holder = SavedModel() if kind is SavedModel else MetaGraphDef()
            message = holder.graph_def if kind is GraphDef else holder
            try:
                if is_text:
                    text_format.Parse(path.read_text("utf-8-sig"), message)
                else:
                    message.ParseFromString(content)
            except (DecodeError, UnicodeDecodeError, text_format.ParseError, RecursionError) as error:
                errors.append(error.with_traceback(None))
                continue
            meta_graphs = list(holder.meta_graphs) if kind is SavedModel else [holder]
            if meta_graphs and all(_has_nodes(meta_graph.graph_def) for meta_graph in meta_graphs):
                return message, meta_graphs, is_text
    raise InputError(f"{path}: {_diagnosis(errors, len(kinds))}")


def _has_nodes(graph_def: GraphDef) -> bool:
    """Protobuf reads many a foreign message without complaint, so look for what every graph has."""
    is_named = all(node.name and node.op for node in graph_def.node)
    return is_named and (len(graph_def.node) > 1 or any(node.op.isidentifier() for node in graph_def.node))


def _diagnosis(errors: list[Exception], kinds: int) -> str:
    syntax = [error for error in errors if isinstance(error, text_format.ParseError)]
    if len(syntax) == kinds:
        # The kind that got furthest is the one that was meant.
        furthest = max(syntax, key=lambda error: (error.GetLine() or 2**31, error.GetColumn() or 0))
        return f"{_NO_GRAPH}, or cut short; as text: {str(furthest)[:200]!a}"
    if any(isinstance(error, RecursionError) for error in errors):
        return "its text nests too deeply to be a graph"
    if any(isinstance(error, DecodeError) for error in errors):
        return f"truncated, or {_NO_GRAPH} in binary or UTF-8 text"
    return f"{_NO_GRAPH}: it holds no nodes"
