"""Copies a draft while its proposer is still at work, and so may swap any file or folder for a link."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from evolver.errors import InputError
from evolver.search.drafts import MAX_FILES
from evolver.workspace.files import remove
from evolver.workspace.programs import EVOLVERS_OWN, MAX_BYTES, is_litter

_NO_LINK = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_DEEPEST = 100


def copy_draft(folder: Path, copy: Path) -> None:
    """Each name is opened from its folder's descriptor, so no path is ever resolved twice."""
    remove(copy)
    copy.mkdir(parents=True)
    top, size = os.open(folder, _NO_LINK | os.O_DIRECTORY), 0
    try:
        for count, (name, descriptor) in enumerate(_plain_files(top, Path()), 1):
            status = os.fstat(descriptor)
            size += status.st_size
            if size > MAX_BYTES or count > MAX_FILES:
                raise InputError(
                    f"The draft passes the limit of {MAX_BYTES >> 20} MB or {MAX_FILES:,} files."
                )
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_bytes(os.pread(descriptor, status.st_size, 0))
            (copy / name).chmod(0o755 if status.st_mode & stat.S_IXUSR else 0o644)
    finally:
        os.close(top)


def _plain_files(folder: int, place: Path) -> Iterator[tuple[Path, int]]:
    if len(place.parts) > _DEEPEST:
        raise InputError(f"The draft's folders are nested over {_DEEPEST} deep.")
    for entry in sorted(os.listdir(folder)):
        name = place / entry
        if str(name) in EVOLVERS_OWN or is_litter(entry):
            continue
        try:
            descriptor = os.open(entry, _NO_LINK, dir_fd=folder)
        except OSError:
            raise _not_plain(name) from None
        try:
            status = os.fstat(descriptor)
            if stat.S_ISDIR(status.st_mode):
                yield from _plain_files(descriptor, name)
            elif stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
                yield name, descriptor
            else:
                raise _not_plain(name)
        finally:
            os.close(descriptor)


def _not_plain(name: Path) -> InputError:
    return InputError(
        f"{name} is a link, a special file or unreadable.", "A version holds only plain files. Remove it."
    )
