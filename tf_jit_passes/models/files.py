"""Reading a model of any kind, and writing one of the same kind."""

import contextlib
import dataclasses
import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from google.protobuf.message import EncodeError, Message
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tf_jit_passes.errors import InputError
from tf_jit_passes.graph import limits
from tf_jit_passes.models.checkpoints import (
    SAVED_PREFIX,
    checkpoint_beside,
    checkpoint_files,
    saved_variables,
    write_checkpoint,
)
from tf_jit_passes.models.model import OBJECT_GRAPH_KEY, VARIABLES, Model, has_checkpointed_weights
from tf_jit_passes.models.object_graph import checkpoint_graph_for
from tf_jit_passes.models.parsing import KERAS_SUFFIXES, SAVED_MODEL_FILES, Stored, parse_file
from tf_jit_passes.models.permissions import restrict
from tf_jit_passes.models.saved_values import SavedValues, restored_keys
from tf_jit_passes.models.weight_objects import with_holder, without_holder
from tf_jit_passes.tf_internals.fingerprint import fingerprint_of

PathLike = str | os.PathLike[str]

_FINGERPRINT = "fingerprint.pb"
# Whether loaders expect text under each suffix. Under any other, a model is written like its source.
_IS_TEXT = {".pb": False, ".binpb": False, ".pbtxt": True, ".txtpb": True, ".textproto": True}
_MODEL_SUFFIXES = (".meta", ".pb", ".pbtxt", *KERAS_SUFFIXES)


@dataclasses.dataclass(frozen=True)
class ModelFile:
    # The file that holds the message. For a SavedModel it is inside the folder.
    path: Path
    message: Stored
    is_text: bool
    # The prefix of the files that hold the variables.
    checkpoint: Path | None
    meta_graphs: Sequence[MetaGraphDef]
    # The archive or Keras file that the user gave. The other paths are then temporary.
    packed_in: Path | None = None

    @property
    def folder(self) -> Path | None:
        return self.path.parent if isinstance(self.message, SavedModel) else None

    def models(self) -> list[Model]:
        assets = self.folder and self.folder / "assets"
        return [Model(meta_graph, self.checkpoint, assets) for meta_graph in self.meta_graphs]

    def paths(self) -> list[Path]:
        """Every file and folder that belongs to the model, a folder before its contents."""
        if self.folder:
            return list(_walk(self.folder))
        return [self.path, *(checkpoint_files(self.checkpoint) if self.checkpoint else ())]

    def graph_sources(self, with_weights: bool) -> list[Path]:
        """The files whose contents go into a rewritten graph."""
        if self.packed_in:
            return [self.packed_in]
        return [self.path, *(checkpoint_files(self.checkpoint) if with_weights and self.checkpoint else ())]


def _walk(path: Path, outer: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Follows links, since the copy must stand alone."""
    if not path.exists():
        raise InputError(f"{path}: the link leads nowhere")
    yield path
    if path.is_dir():
        if path.resolve() in outer:
            raise InputError(f"{path}: the link leads back to a folder that holds it")
        for child in sorted(path.iterdir()):
            yield from _walk(child, (*outer, path.resolve()))


@contextlib.contextmanager
def blaming(source: object) -> Iterator[None]:
    """Name the file in the errors of code that sees only the graph."""
    try:
        yield
    except InputError as error:
        if not isinstance(source, str | os.PathLike):
            raise
        raise InputError(f"{source}: {error}") from None


def read_model(source: PathLike) -> ModelFile:
    path = Path(source)
    if path.is_dir():
        path = _file_in(path)
    elif not path.is_file():
        raise InputError(f"{source}: no such file or folder")
    message, meta_graphs, is_text = parse_file(path)
    checkpoint = None
    if isinstance(message, SavedModel):
        checkpoint = saved_variables(path.parent, message)
    elif isinstance(message, MetaGraphDef):
        checkpoint = checkpoint_beside(path)
    return ModelFile(path, message, is_text, checkpoint, meta_graphs)


def models_of(source: ModelFile | GraphDef) -> list[Model]:
    """One for each tag set."""
    return source.models() if isinstance(source, ModelFile) else [Model(MetaGraphDef(graph_def=source))]


def saved_model_file(folder: Path) -> Path | None:
    return next((folder / name for name in SAVED_MODEL_FILES if (folder / name).is_file()), None)


def _file_in(folder: Path) -> Path:
    if found := saved_model_file(folder):
        return found
    if newest := _newest_version(folder):
        raise InputError(f"{folder} holds numbered versions of a model; give one of them, such as {newest}")
    hint = next((f"; did you mean {model}?" for model in _models_near(folder)), "")
    raise InputError(f"{folder}: the folder holds no saved_model.pb{hint}")


def _newest_version(folder: Path) -> Path | None:
    versions = [
        child for child in folder.glob("[0-9]*") if child.name.isdecimal() and saved_model_file(child)
    ]
    return max(versions, key=lambda version: int(version.name), default=None)


def _models_near(folder: Path) -> Iterator[Path]:
    """SavedModels come first, since an .h5 file beside one often holds only its weights."""
    children = sorted(folder.iterdir())
    yield from filter(None, (c if saved_model_file(c) else _newest_version(c) for c in children))
    yield from (child for child in children if child.suffix.lower() in _MODEL_SUFFIXES)


class Contents(NamedTuple):
    meta_graphs: Sequence[MetaGraphDef]
    # What the checkpoint gains, by key.
    weights: Mapping[str, TensorProto] = {}


class Serialized(NamedTuple):
    contents: Contents
    content: bytes
    is_text: bool


def serialize(source: ModelFile, contents: Contents, suffix: str = "") -> Serialized:
    """The source's kind of message, with these graphs, for a destination with this suffix."""
    meta_graphs = contents.meta_graphs
    is_renamed = not source.folder and suffix != source.path.suffix
    is_text = _IS_TEXT.get(suffix.lower(), source.is_text) if is_renamed else source.is_text
    message: Message = meta_graphs[0].graph_def if isinstance(source.message, GraphDef) else meta_graphs[0]
    too_large = InputError(
        f"the optimized model would pass protobuf's limit of {limits.MESSAGE_BYTES:,} bytes"
    )
    try:
        if isinstance(source.message, SavedModel):
            version = source.message.saved_model_schema_version
            message = SavedModel(saved_model_schema_version=version, meta_graphs=meta_graphs)
        content = (
            text_format.MessageToString(message).encode()
            if is_text
            else message.SerializeToString(deterministic=True)
        )
    except EncodeError:
        raise too_large from None
    if len(content) > limits.MESSAGE_BYTES:
        raise too_large
    return Serialized(contents, content, is_text)


def write_model(source: ModelFile, message: Serialized, destination: Path) -> None:
    """Write the source's kind of model, with this message, to a path where nothing is yet."""
    if source.folder is None:
        destination.write_bytes(message.content)
        return
    rewritten = {source.folder / name for name in (*SAVED_MODEL_FILES, _FINGERPRINT)}
    if write_variables(source, message.contents, destination / SAVED_PREFIX):
        rewritten.update(checkpoint_files(source.folder / SAVED_PREFIX))
    for path in source.paths():
        target = destination / path.relative_to(source.folder)
        if path.is_dir():
            target.mkdir(exist_ok=True)
        elif path not in rewritten:
            shutil.copyfile(path, target)
    (destination / source.path.name).write_bytes(message.content)
    # TensorFlow fingerprints binary models only.
    if not message.is_text and (fingerprint := fingerprint_of(destination)) is not None:
        # TensorFlow draws it at random, and the same input must give the same bytes.
        fingerprint.ClearField("uuid")
        fingerprint.uuid = str(int(hashlib.sha256(fingerprint.SerializeToString()).hexdigest()[:32], 16))
        (destination / _FINGERPRINT).write_bytes(fingerprint.SerializeToString(deterministic=True))


def restrict_like(
    source: ModelFile, written: Path, destination: Path, added: Mapping[Path, Sequence[Path]]
) -> None:
    """Makes each part of a written model as private as the part that it came from.

    `added` has the further files whose contents went into a part, by its path within the model.
    """
    for path in (written, *written.rglob("*")):
        name = path.relative_to(written)
        twin = source.folder / name if source.folder else source.path
        if source.packed_in:
            origins = [source.packed_in]
        elif twin.exists() and not twin.name.startswith("variables."):
            origins = [twin]
        elif path.is_dir():
            origins = [source.path.parent]
        else:  # Freezing may deal the values out to other files.
            origins = source.graph_sources(with_weights=name.name.startswith("variables."))
        restrict(path, [*origins, *added.get(name, ())], destination)


def write_variables(source: ModelFile, contents: Contents, target: Path) -> bool:
    """If freezing has changed the checkpoint, write the new one under the prefix `target`, and say so."""
    checkpoint, before, after = source.checkpoint, source.meta_graphs, contents.meta_graphs

    def variable_count(graphs: Sequence[MetaGraphDef]) -> int:
        return sum(node.op in VARIABLES for meta_graph in graphs for node in meta_graph.graph_def.node)

    def keys(graphs: Sequence[MetaGraphDef]) -> set[str]:
        return set().union(*(restored_keys(Model(meta_graph).graph) for meta_graph in graphs))

    if not contents.weights and (not checkpoint or variable_count(after) == variable_count(before)):
        return False
    dropped, given = keys(before) - keys(after), dict(contents.weights)
    if not (dropped or given):
        return False
    if checkpoint and after[0].HasField("object_graph_def"):
        objects = _checkpoint_graph(SavedValues(checkpoint)[OBJECT_GRAPH_KEY].item(), before[0], after[0])
        given[OBJECT_GRAPH_KEY] = tf.make_tensor_proto(np.array(objects, object))
    write_checkpoint(target, checkpoint, dropped, given)
    return True


def _checkpoint_graph(old: bytes, before: MetaGraphDef, after: MetaGraphDef) -> bytes:
    old = without_holder(old) if has_checkpointed_weights(before) else old
    new = checkpoint_graph_for(after.object_graph_def, before.object_graph_def, old)
    return with_holder(new, after.object_graph_def) if has_checkpointed_weights(after) else new
