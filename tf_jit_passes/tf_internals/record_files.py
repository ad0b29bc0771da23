"""Reads TFRecord files with their checksums. The public readers are deprecated, or need eager execution."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf
from tensorflow.python.lib.io._pywrap_record_io import RecordIterator

from tf_jit_passes.errors import InputError


def is_record_file(path: Path) -> bool:
    return _compression(path) is not None


def read_record_file(path: Path) -> Iterator[bytes]:
    count = 0
    try:
        with contextlib.closing(_open(path, _compression(path) or "")) as records:
            for record in records:
                count += 1
                yield record
    except tf.errors.OpError:
        raise InputError(f"record {count + 1} is damaged or cut short") from None


def _compression(path: Path) -> str | None:
    """The one under which the first record's checksums are right."""
    for compression in ("", "GZIP", "ZLIB"):
        with contextlib.suppress(tf.errors.OpError), contextlib.closing(_open(path, compression)) as records:
            if next(records, None) is not None:
                return compression
    return None


def _open(path: Path, compression: str) -> RecordIterator:
    return RecordIterator(os.fsencode(path.absolute()), compression)
