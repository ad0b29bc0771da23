"""Samples that are arrays already: a dict in Python, and NumPy's files."""

import contextlib
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_jit_passes.errors import InputError
from tf_jit_passes.models.samples.signatures import Signatures

Arrays = dict[str, np.ndarray]


def from_mapping(sample: Mapping[str, Any]) -> Arrays:
    try:
        return {key: to_array(value) for key, value in sample.items()}
    except ValueError as error:
        raise InputError(f"an input is not an array: {error}") from None


def to_array(value: Any) -> np.ndarray:
    """Strings become `bytes` objects, since NumPy's own string types drop the zero bytes at the end."""
    value = value.numpy() if isinstance(value, tf.Tensor) and hasattr(value, "numpy") else value
    if not _starts_with_string(value) and (array := np.asarray(value)).dtype.kind not in "OSU":
        return array
    objects = np.array(value, object)
    if not all(isinstance(item, str | bytes) for item in objects.ravel()):
        raise ValueError("it must hold only numbers or only strings, in rows of one length")
    strings = [item.encode() if isinstance(item, str) else bytes(item) for item in objects.ravel()]
    return np.array(strings, object).reshape(objects.shape)


def _starts_with_string(value: Any) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, str | bytes)


def is_npz(path: Path) -> bool:
    """Spreadsheets, Keras files and archives are .zip files too."""
    with (
        contextlib.suppress(zipfile.BadZipFile, NotImplementedError, ValueError),
        zipfile.ZipFile(path) as archive,
    ):
        return all(name.endswith(".npy") for name in archive.namelist())
    return False


def from_value(sample: Mapping[str, Any] | np.ndarray, signatures: Signatures) -> Arrays:
    """An array by itself is for a model with one input."""
    return from_mapping({signatures.named().only_key(): sample} if isinstance(sample, np.ndarray) else sample)


def from_numpy_file(path: Path, signatures: Signatures) -> Arrays:
    """An .npz file names its inputs. An .npy file is for a model with one."""
    try:
        with path.open("rb") as file:
            content = np.load(file)
            arrays = content if isinstance(content, np.ndarray) else dict(content)
    except (EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        hint = "; give strings as JSON or in a TFRecord file" if "pickle" in str(error) else ""
        raise InputError(f"cannot read the samples: {error}{hint}") from None
    if isinstance(arrays, dict) and not arrays:
        raise InputError("the file holds no arrays")
    return from_value(arrays, signatures)
