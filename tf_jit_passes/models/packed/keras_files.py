"""Exports a .keras or .h5 file as a SavedModel."""

import contextlib
import zipfile
from pathlib import Path

from tf_jit_passes.errors import InputError
from tf_jit_passes.models.packed.archives import ZIP_START
from tf_jit_passes.processes.remote import Child, ProcessError
from tf_jit_passes.tf_internals.error_text import cause_of

_HDF5_START = b"\x89HDF\r\n\x1a\n"
_KERAS_MEMBERS = {"config.json", "metadata.json", "model.weights.h5"}
_BY_HAND = 'If you trust it, load it yourself, with any layers of your own, and call model.export("folder")'


def keras_suffix(path: Path) -> str | None:
    """The suffix under which Keras reads this content. Keras 2 wrote HDF5 under any name."""
    with path.open("rb") as file:
        head = file.read(len(_HDF5_START))
    if head.startswith(ZIP_START):
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return ".keras" if _KERAS_MEMBERS.issubset(archive.namelist()) else None
    return ".h5" if head == _HDF5_START else None


def export_keras(path: Path, folder: Path) -> None:
    """In another process, since ours may have another backend, or have turned the safe mode off."""
    link = folder.with_name(f"model{keras_suffix(path)}")
    link.symlink_to(path.absolute())
    try:
        with contextlib.closing(Child(KERAS_BACKEND="tensorflow", CUDA_VISIBLE_DEVICES="-1")) as child:
            failure = child.call(_export, link, folder)
    except ProcessError as error:
        failure = f"Keras cannot export it: {error}"
    if failure:
        raise InputError(f"{failure.replace(str(link), path.name)}. {_BY_HAND}")


def _export(path: Path, folder: Path) -> str | None:
    """Runs in the child. A string says why it failed."""
    import keras

    step = "load it in safe mode"
    try:
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
        step = "export it"
        model.export(str(folder), format="tf_saved_model", verbose=False)
    except Exception as error:  # A layer may raise anything.
        return f"Keras cannot {step}: {_first_sentence(error)}"
    return None


def _first_sentence(error: BaseException) -> str:
    """Each model that holds the layer at fault wraps the error in one that quotes its whole config."""
    while "could not be deserialized properly" in str(error) and error.__context__:
        error = error.__context__
    return cause_of(error).partition(". ")[0].rstrip(".")
