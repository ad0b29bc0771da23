"""Keeps what we write from everyone who could not read what it was made of."""

import contextlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

_ACL = "system.posix_acl_access"
# In place of a group: nobody but the owner.
_OWNER = -1


def restrict(path: Path, sources: Iterable[Path], destination: Path) -> None:
    """Takes from a new file or folder the permissions that any of its sources denies.

    `destination` is where it will lie. A folder that holds both it and a source protects both alike.
    """
    shared = destination.parent.resolve() / destination.name
    mode, groups = stat.S_IMODE(path.stat().st_mode), set()
    for source in (source.resolve() for source in sources):
        allowed = source.stat().st_mode
        if path.is_dir() and not source.is_dir():  # Whoever may read an archive may enter its folders.
            allowed |= (allowed & 0o044) >> 2
        mode &= allowed | ~0o077
        for gate in (source, *(folder for folder in source.parents if folder not in shared.parents)):
            groups |= _required_group(gate)
    if groups:
        is_shared = len(groups) == 1 and _OWNER not in groups and _give_to(path, *groups)
        mode &= ~0o007 if is_shared else ~0o077
    if mode != stat.S_IMODE(path.stat().st_mode):
        path.chmod(mode)


def _required_group(path: Path) -> set[int]:
    """The group to which one must belong to read a file or to pass a folder. Empty if everyone may."""
    status = path.stat()
    group, others = (stat.S_IXGRP, stat.S_IXOTH) if path.is_dir() else (stat.S_IRGRP, stat.S_IROTH)
    if not status.st_mode & group:
        return {_OWNER}
    if status.st_mode & others:
        return set()
    # With an access list, the group's bits speak for the users on the list.
    return {_OWNER if _has_acl(path) else status.st_gid}


def _give_to(path: Path, group: int) -> bool:
    """Whether the group's bits now stand for this group and nobody else."""
    try:
        os.chown(path, -1, group)
        if _has_acl(path):  # Inherited from the folder.
            os.removexattr(path, _ACL)
    except OSError:
        return False
    return True


def _has_acl(path: Path) -> bool:
    with contextlib.suppress(AttributeError, OSError):  # Not every system or disk has them.
        return _ACL in os.listxattr(path)
    return False
