"""Unpacks a .zip or .tar file, which may come from anyone, and finds the model in it."""

import functools
import gzip
import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from tf_jit_passes.errors import InputError
from tf_jit_passes.graph import limits
from tf_jit_passes.models.parsing import KERAS_SUFFIXES, SAVED_MODEL_FILES

ZIP_START = b"PK\x03\x04"
_COMPRESSED_STARTS = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ")
# Where a plain .tar file has its mark.
_TAR_MARK = slice(257, 262)
_DAMAGE = (EOFError, tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError, zlib.error)
# An archive with no SavedModel is searched for these, in turn. Many hold one model in several forms.
_MODEL_SUFFIXES = (KERAS_SUFFIXES, (".pb",), (".meta",), (".pbtxt",))
_CHUNK = 2**20
_MOST_NAMED = 3


class _Member(NamedTuple):
    name: str
    size: int
    is_folder: bool
    # None for a link or a device.
    open: Callable[[], IO[bytes] | None] | None


def is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(_TAR_MARK.stop)
    return head.startswith((ZIP_START, *_COMPRESSED_STARTS)) or head[_TAR_MARK] == b"ustar"


def unpack(path: Path, folder: Path) -> None:
    """Only files and folders are made, all inside `folder`, and without the archive's owners and modes."""
    folder.mkdir()
    with path.open("rb") as file:
        is_zip = file.read(len(ZIP_START)) == ZIP_START
    try:
        if is_zip:
            with zipfile.ZipFile(path) as archive:
                # Its index tells all sizes before anything is written.
                _write(list(_checked(_zip_members(archive))), folder)
        else:
            with tarfile.open(path) as tar:
                _write(_checked(_tar_members(tar)), folder)
                _read_to_end(tar)
    except _DAMAGE:
        raise InputError("damaged, cut short, or not a .zip or .tar archive") from None
    except (NotImplementedError, RuntimeError):
        raise InputError("it has a password or an unusual compression; unpack it yourself") from None
    except OSError as error:
        raise InputError(f"cannot unpack it: {error.strerror or error}") from None


def _zip_members(archive: zipfile.ZipFile) -> Iterator[_Member]:
    for info in archive.infolist():
        # Some of Windows's tools write their own separator.
        name, is_link = info.filename.replace("\\", "/"), stat.S_ISLNK(info.external_attr >> 16)
        opener = None if is_link else functools.partial(archive.open, info)
        yield _Member(name, info.file_size, name.endswith("/"), opener)


def _tar_members(tar: tarfile.TarFile) -> Iterator[_Member]:
    for info in tar:
        opener = functools.partial(tar.extractfile, info) if info.isfile() else None
        yield _Member(info.name, max(info.size, 0), info.isdir(), opener)


def _checked(members: Iterable[_Member]) -> Iterator[_Member]:
    size = 0
    for count, member in enumerate(members, 1):
        size += member.size
        if size > limits.ARCHIVE_BYTES or count > limits.ARCHIVE_FILES:
            raise _too_large()
        name = PurePosixPath(member.name)
        if name.is_absolute() or ".." in name.parts:
            raise InputError(f"{member.name[:200]!a} would lie outside the unpacked folder")
        if not (member.is_folder or member.open):
            raise InputError(f"{member.name[:200]!a} is a link or a device; unpack the archive yourself")
        # macOS adds a twin to each file, which would pass for a second model.
        if "__MACOSX" not in name.parts and not name.name.startswith("._"):
            yield member


def _too_large() -> InputError:
    limit = f"{limits.ARCHIVE_FILES:,} files and {limits.ARCHIVE_BYTES:,} bytes"
    return InputError(f"the limit for an archive is {limit}; unpack it yourself")


def _write(members: Iterable[_Member], folder: Path) -> None:
    for member in members:
        target = folder / member.name
        (target if member.is_folder else target.parent).mkdir(parents=True, exist_ok=True)
        if not member.is_folder and member.open and (content := member.open()):
            with content, target.open("wb") as file:
                shutil.copyfileobj(content, file, _CHUNK)


def _read_to_end(tar: tarfile.TarFile) -> None:
    """The compression's checksum comes last, and nothing else would notice a damaged weight."""
    assert tar.fileobj is not None
    while tar.fileobj.read(_CHUNK):
        if tar.fileobj.tell() > 2 * limits.ARCHIVE_BYTES:
            raise _too_large()


def model_in(folder: Path) -> Path:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    saved = dict.fromkeys(path.parent for path in files if path.name in SAVED_MODEL_FILES)
    outermost = [path for path in saved if saved.keys().isdisjoint(path.parents)]
    others = ([path for path in files if path.suffix.lower() in suffixes] for suffixes in _MODEL_SUFFIXES)
    found = outermost or next(filter(None, others), [])
    if not found:
        raise InputError("the archive holds no SavedModel, Keras model, GraphDef or MetaGraph")
    if len(found) > 1:
        names = ", ".join(repr(str(path.relative_to(folder))) for path in found[:_MOST_NAMED])
        raise InputError(f"the archive holds {len(found)} models, such as {names}; unpack it and give one")
    return found[0]
