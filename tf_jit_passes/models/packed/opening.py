"""Opens a model of any kind, for as long as a command needs its files."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

from tensorflow.core.framework.graph_pb2 import GraphDef

from tf_jit_passes.errors import InputError
from tf_jit_passes.models.destination import check_inputs_spared, check_outside
from tf_jit_passes.models.files import ModelFile, PathLike, blaming, read_model
from tf_jit_passes.models.packed.archives import is_archive, model_in, unpack
from tf_jit_passes.models.packed.keras_files import export_keras, keras_suffix
from tf_jit_passes.scratch import scratch_folder


@contextlib.contextmanager
def open_model(source: PathLike) -> Iterator[ModelFile]:
    path = Path(source)
    if not _is_packed(path):
        yield read_model(source)
        return
    with scratch_folder() as scratch:
        unpacked, exported = scratch / "unpacked", scratch / "exported"
        try:
            with blaming(source):
                if not keras_suffix(path):
                    unpack(path, unpacked)
                    path = model_in(unpacked)
                if path.is_file() and keras_suffix(path):
                    export_keras(path, exported)
                    path = exported
            yield dataclasses.replace(read_model(path), packed_in=Path(source))
        except InputError as error:
            # The user knows the file that they gave, and not our folders.
            message = str(error).replace(str(unpacked), str(source)).replace(str(exported), str(source))
            raise type(error)(message) from None


def open_source(source: PathLike | GraphDef) -> contextlib.AbstractContextManager[ModelFile | GraphDef]:
    return contextlib.nullcontext(source) if isinstance(source, GraphDef) else open_model(source)


def sources_of(source: PathLike, target: Path) -> list[Path]:
    """The files that a description of the model is made of. Writing it to `target` must spare the model."""
    if _is_packed(Path(source)):
        check_inputs_spared([Path(source)], target)
        return [Path(source)]
    model = read_model(source)
    check_outside(model, target)
    return model.graph_sources(with_weights=True)


def _is_packed(path: Path) -> bool:
    return path.is_file() and bool(is_archive(path) or keras_suffix(path))
