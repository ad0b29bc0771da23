"""Puts the output in its place whole or not at all, and never at another file's expense."""

import contextlib
import filecmp
import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from tensorflow.core.framework.graph_pb2 import GraphDef

from tf_jit_passes.errors import InputError
from tf_jit_passes.models.checkpoints import WILDCARDS
from tf_jit_passes.models.files import ModelFile, PathLike, saved_model_file
from tf_jit_passes.models.model import Model
from tf_jit_passes.models.parsing import FOREIGN_SUFFIXES, SAVED_MODEL_FILES, parse_file
from tf_jit_passes.models.permissions import restrict
from tf_jit_passes.models.serving_files import BATCHING_FILES
from tf_jit_passes.scratch import DISPLACED, scratch_folder

# What TensorFlow, Keras and we put into a SavedModel's folder, besides the assets that its graph names.
_MODEL_FILES = re.compile(
    r"""saved_model\.pb(txt)? | fingerprint\.pb | keras_metadata\.pb | assets
    | variables(/variables\.(index|data-\d+-of-\d+))? | debug(/saved_model_debug_info\.pb)?
    | assets\.extra(/tf_serving_warmup_requests)?""",
    re.VERBOSE,
)


def check_loadable(source: ModelFile, destination: PathLike) -> None:
    """The model must be found, and taken for what it is, under this name."""
    name, path = os.fspath(destination), Path(destination)
    suffix, is_graph = path.suffix.lower(), isinstance(source.message, GraphDef)
    causes = {
        "only local paths can be written": re.match(r"\w+://", name),
        "TensorFlow opens only paths in UTF-8": source.folder and re.search("[\ud800-\udfff]", name),
        "TensorFlow takes [ ] and \\ for wildcards": source.folder
        and source.checkpoint
        and WILDCARDS.search(name),
        "the output is a SavedModel's folder, and needs a name without that suffix": source.folder
        and source.packed_in
        and suffix in FOREIGN_SUFFIXES,
        "the name is that of another kind of file": not source.folder
        and (
            suffix in FOREIGN_SUFFIXES
            or (is_graph and suffix == ".meta" != source.path.suffix.lower())
            or (not is_graph and path.name in SAVED_MODEL_FILES)
        ),
    }
    if cause := next((text for text, holds in causes.items() if holds), None):
        raise InputError(f"{name}: the model could not be loaded from there, since {cause}")


def check_destination(
    source: ModelFile, destination: Path, overwrite: bool, rewritten: Collection[Path] = ()
) -> None:
    """`rewritten` are the other files that this run writes anew."""
    check_outside(source, destination)
    paths = source.paths()
    # The source is lost too if only a link on the way to it goes.
    ways = {*(path for path in paths if path.is_symlink()), paths[0], *_parents(paths[0])}
    if any(_lies_in(path, destination) for path in ways):
        raise InputError(f"{destination} holds the source, {paths[0]}; write to another place")
    if not os.path.lexists(destination):
        return
    if not source.folder:  # This file names a MetaGraph's latest checkpoint.
        check_inputs_spared([source.path.with_name("checkpoint")], destination)
    if not overwrite:
        raise InputError(f"{destination} exists; pass --overwrite to replace it")
    if destination.is_dir():
        spared = {path.resolve() for path in rewritten}
        if other := next((p for p in _other_files(source, destination) if p.resolve() not in spared), None):
            raise InputError(
                f"{destination} is a folder with other files, such as {other}, which --overwrite would delete"
            )
    elif destination.exists() and not destination.is_file():
        raise InputError(f"{destination} is neither a file nor a folder")


def check_inputs_spared(inputs: Iterable[Path], target: Path) -> None:
    """Replacing the target must not take away a file that this run reads."""
    for path in inputs:
        if any(_lies_in(way, target) for way in (path, *_parents(path))):
            raise InputError(
                f"writing {target} would delete {path}, which is an input; write to another place"
            )


def check_outside(source: ModelFile, target: Path) -> None:
    """Writing to the target must not change the source."""
    check_inputs_spared([source.packed_in] if source.packed_in else [], target)
    for path in source.paths():
        if (path.is_symlink() or path == source.folder or not source.folder) and _lies_in(target, path):
            relation = "is" if target.exists() and target.samefile(path) else "lies inside"
            raise InputError(f"{target} {relation} the source, {path}; write to another place")


def _other_files(source: ModelFile, folder: Path) -> Iterator[Path]:
    """What is neither part of the model in a folder, nor going to be copied there again."""
    graph_file = saved_model_file(folder)
    if graph_file is None:
        yield from sorted(folder.iterdir())
    elif not folder.is_symlink():  # Only the link would go.
        found = (
            path for path in _contents(folder) if not _is_restored(source, path, path.relative_to(folder))
        )
        others = [path for path in found if not _MODEL_FILES.fullmatch(path.relative_to(folder).as_posix())]
        assets = _assets(graph_file) if others else set()
        yield from (path for path in others if path not in assets)


def _contents(folder: Path) -> Iterator[Path]:
    """Unlike `rglob`, it fails on a folder that it cannot look into."""
    for path in sorted(folder.iterdir()):
        yield path
        if path.is_dir() and not path.is_symlink():
            yield from _contents(path)


def _is_restored(source: ModelFile, path: Path, name: Path) -> bool:
    if source.folder is None or _MODEL_FILES.fullmatch(name.as_posix()):
        return False
    twin = source.folder / name
    if path.is_file() and twin.is_file():
        return name.as_posix() in BATCHING_FILES or filecmp.cmp(path, twin, shallow=False)
    return path.is_dir() and twin.is_dir()


def _assets(graph_file: Path) -> set[Path]:
    """The files that a SavedModel's graph names, and their folders."""
    try:
        models = [
            Model(meta_graph, None, graph_file.parent / "assets") for meta_graph in parse_file(graph_file)[1]
        ]
    except InputError:
        return set()
    files = [Path(name) for model in models for name in model.asset_paths().values()]
    return {path for file in files for path in (file, *file.parents)}


def _parents(path: Path) -> list[Path]:
    """The folders and links on the way to a path."""
    return list(path.absolute().parents)


def _lies_in(path: Path, outer: Path) -> bool:
    """Or is it. Files are compared, not names, because of links and of disks that ignore case."""
    real = Path(os.path.realpath(path))
    return outer.exists() and any(part.exists() and part.samefile(outer) for part in (real, *real.parents))


@contextlib.contextmanager
def staged(destination: Path, sources: Collection[Path] = ()) -> Iterator[Path]:
    """Gives a path to write to, which takes the destination's name once all of it is on the disk.

    Until then only the owner can reach it, and afterwards only those who can read all the `sources`.
    """
    try:
        # Names such as `.` cannot be renamed.
        final = destination.resolve() if destination.name in ("", "..") else destination
        final.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(beside=final) as staging:
            new = staging / "new"
            yield new
            restrict(new, sources, final)
            for path in (*new.rglob("*"), new):
                _sync(path)
            # A file replaces a file in one step. A folder that is in the way has to be moved first.
            if os.path.lexists(final) and (new.is_dir() or final.is_dir()):
                final.rename(staging / DISPLACED)
            new.replace(final)
    except OSError as error:
        raise OSError(error.errno, f"cannot write {destination}: {_cause(error)}") from None


def _cause(error: OSError) -> str:
    is_ours = error.filename is None or ".tf-jit-passes-" in f"{error.filename} {error.filename2}"
    return (error.strerror or str(error)) + ("" if is_ours else f" ({error.filename})")


def _sync(path: Path) -> None:
    """A full disk may show only now, and a power cut must not leave a name without its content."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
