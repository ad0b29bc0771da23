"""Reading the requests that users give as samples."""

import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_jit_passes.errors import InputError

# Arrays by input name, or the path of an .npz file that holds them.
Sample = Mapping[str, Any] | str | os.PathLike[str]


def sample_files(sample: Sample) -> Sequence[Sample]:
    """A folder stands for the .npz files in it."""
    if isinstance(sample, Mapping) or not Path(sample).is_dir():
        return [sample]
    if files := sorted(Path(sample).glob("*.npz")):
        return files
    raise InputError(f"{sample}: the folder holds no .npz file")


def read_sample(sample: Sample) -> tuple[str, dict[str, np.ndarray]]:
    if isinstance(sample, Mapping):
        try:
            return "samples", {key: np.asarray(value) for key, value in sample.items()}
        except ValueError as error:
            raise InputError(f"samples: an input is not an array: {error}") from None
    path = os.fspath(sample)
    if os.path.exists(path) and not zipfile.is_zipfile(path):  # noqa: PTH110
        raise InputError(f"{path}: not an .npz file; write one with numpy.savez(path, input_name=array)")
    try:
        with np.load(path) as archive:
            arrays = {key: np.asarray(archive[key]) for key in archive.files}
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        hint = "; save strings with dtype=bytes" if "pickle" in str(error) else ""
        raise InputError(f"{path}: cannot read the samples: {error}{hint}") from None
    if not arrays:
        raise InputError(f"{path}: the file holds no arrays")
    return path, arrays
