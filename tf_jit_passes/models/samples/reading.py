"""Tells the format of a file of samples, and takes a bounded number of requests from it."""

import functools
import gzip
import logging
import os
import random
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tf_jit_passes.errors import InputError
from tf_jit_passes.graph import limits
from tf_jit_passes.models.files import blaming
from tf_jit_passes.models.samples.arrays import Arrays, from_numpy_file, from_value, is_npz
from tf_jit_passes.models.samples.records import from_record, in_batches
from tf_jit_passes.models.samples.rest import from_request, split_requests
from tf_jit_passes.models.samples.signatures import Signatures
from tf_jit_passes.tf_internals.record_files import is_record_file, read_record_file

# Arrays by input name, the array of a model's one input, or the path of a file or a folder of requests.
Sample = Mapping[str, Any] | np.ndarray | str | os.PathLike[str]

_FORMATS = ".npz, .npy, JSON or TFRecord"
_MEDIA = {".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".wav"}
_JSON = {".json", ".jsonl", ".ndjson"}
# A file with one of these is damaged if it cannot be read. In a folder, others are passed over.
_CLAIMED = {".npz", ".npy", ".tfrecord", ".tfrecords"}
_GZIP, _NPY = b"\x1f\x8b", b"\x93NUMPY"

_log = logging.getLogger("tf_jit_passes")


class _Entry(NamedTuple):
    """A request, or a record to make one of. Only those that are picked get decoded."""

    source: str
    decode: Callable[[Signatures], Arrays | bytes]
    # The bytes that were read to find it.
    size: int = 0


def sample_files(samples: Sample | Sequence[Sample] | None) -> list[Path]:
    """Every file that is read."""
    paths = (sample for sample in _listed(samples) if not isinstance(sample, Mapping | np.ndarray))
    return [file for path in paths for file in _files(path)]


def read_samples(
    samples: Sample | Sequence[Sample] | None,
    signatures: Signatures,
    stated: Sequence[Mapping[str, Sequence[int]]] = (),
) -> list[tuple[str, Arrays]]:
    """Each with the name of its source. `stated` shapes say how many single records make a request."""
    found: list[tuple[str, Arrays]] = []
    for sample in _listed(samples):
        if isinstance(sample, Mapping | np.ndarray):
            with blaming("samples"):
                found.append((f"sample {len(found) + 1}", from_value(sample, signatures)))
            continue
        records = []
        for entry in _picked(sample, (entry for file in _files(sample) for entry in _entries(file))):
            with blaming(entry.source):
                content = entry.decode(signatures)
            if isinstance(content, bytes):
                records.append((entry.source, content))
            else:
                found.append((entry.source, content))
        found += in_batches(records, signatures, stated) if records else ()
    return found


def _listed(samples: Sample | Sequence[Sample] | None) -> Sequence[Sample]:
    return [samples] if isinstance(samples, Mapping | np.ndarray | str | os.PathLike) else samples or ()


def _files(sample: str | os.PathLike[str]) -> list[Path]:
    path = Path(sample)
    if path.is_file():
        return [path]
    if not path.is_dir():
        cause = "it is no regular file" if path.exists() else "no such file or folder"
        raise InputError(f"{sample}: cannot read the samples: {cause}")
    visible = (child for child in sorted(path.iterdir()) if not child.name.startswith("."))
    if files := [f for f in visible if f.is_file() and (_reader(f) or _suffix(f) in _CLAIMED)]:
        return files
    raise InputError(f"{sample}: the folder holds no file of samples ({_FORMATS})")


def _picked(path: object, entries: Iterable[_Entry]) -> list[_Entry]:
    """Each has the same chance, so the sizes come as often as in the log. The same ones on every run."""
    kept: list[tuple[int, _Entry]] = []
    rng, count, size = random.Random(0), 0, 0
    for count, entry in enumerate(entries, 1):
        size += entry.size
        if count > limits.SAMPLE_RECORDS or size > limits.SAMPLE_BYTES:
            raise InputError(f"{path}: {_too_much()}")
        if len(kept) < limits.SAMPLES_USED:
            kept.append((count, entry))
        elif (place := int(rng.random() * count)) < len(kept):
            kept[place] = count, entry
    if not kept:
        raise InputError(f"{path}: it holds no request")
    if count > len(kept):
        _log.warning("Using %d of the %s samples in %r, picked at random", len(kept), f"{count:,}", str(path))
    return [entry for _, entry in sorted(kept, key=lambda item: item[0])]


def _too_much() -> str:
    return f"the limit is {limits.SAMPLE_RECORDS:,} requests and {limits.SAMPLE_BYTES:,} bytes; give a part"


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(64)


def _reader(path: Path) -> Callable[[Path], Iterator[_Entry]] | None:
    """Serving's files have no suffix, so the content decides where it can."""
    if is_record_file(path):
        return _records
    if _suffix(path) in _MEDIA:
        return _media
    if _suffix(path) in _JSON or _head(path).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        return _requests
    return _arrays if _head(path).startswith(_NPY) or is_npz(path) else None


def _entries(path: Path) -> Iterator[_Entry]:
    with blaming(path):
        reader = _reader(path)
        if reader is None:
            cause = "cut short, or not" if path.stat().st_size else "the file is empty, and not"
            raise InputError(f"{cause} a file of samples ({_FORMATS})")
        if reader is not _arrays and path.stat().st_size > limits.SAMPLE_BYTES:
            raise InputError(_too_much())
        yield from reader(path)


def _arrays(path: Path) -> Iterator[_Entry]:
    yield _Entry(str(path), functools.partial(from_numpy_file, path))


def _media(path: Path) -> Iterator[_Entry]:
    yield _Entry(str(path), lambda _: path.read_bytes())


def _records(path: Path) -> Iterator[_Entry]:
    for number, record in enumerate(read_record_file(path), 1):
        yield _Entry(f"{path}, record {number}", functools.partial(from_record, record), len(record))


def _requests(path: Path) -> Iterator[_Entry]:
    try:
        with (gzip.open if _head(path).startswith(_GZIP) else open)(path, "rt", encoding="utf-8-sig") as file:
            text = file.read(limits.SAMPLE_BYTES + 1)
    except UnicodeDecodeError:
        raise InputError("JSON must be saved as UTF-8") from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"damaged or cut short: {error}") from None
    if len(text) > limits.SAMPLE_BYTES:
        raise InputError(_too_much())
    for place, request in split_requests(text):
        yield _Entry(f"{path}, {place}", functools.partial(from_request, request), len(request))
