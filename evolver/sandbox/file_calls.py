"""Keeps a process from changing the modes, owners and times of the user's files. Landlock cannot."""

import ctypes
import os
from collections.abc import Sequence

from evolver.sandbox.landlock import Access

_BY_DESCRIPTOR = ("fchmod", "fchown", "fsetxattr", "fremovexattr")
_ON_THE_LINK = ("lchown", "lsetxattr", "lremovexattr")
_FLAGS_AT = {"fchmodat2": 3, "fchownat": 4, "utimensat": 3, "setxattrat": 2, "removexattrat": 2}
_IN_A_FOLDER = ("fchmodat", "futimesat", *_FLAGS_AT)
_WORKING_FOLDER, _NO_FOLLOW, _LONGEST_PATH = -100, 0x100, 4096


def changed_file(name: str, pid: int, args: Sequence[int], memory: int) -> str:
    """Returns the real path of the file that the call would change."""
    fd, path_at = _WORKING_FOLDER, args[0]
    if name in _BY_DESCRIPTOR:
        fd, path_at = ctypes.c_int(args[0]).value, 0
    elif name in _IN_A_FOLDER:
        fd, path_at = ctypes.c_int(args[0]).value, args[1]
    start = f"/proc/{pid}/cwd" if fd == _WORKING_FOLDER else f"/proc/{pid}/fd/{fd}"
    given = os.fsdecode(os.pread(memory, _LONGEST_PATH, path_at).partition(b"\0")[0]) if path_at else ""
    for own in ("/proc/self/", "/proc/thread-self/"):
        given = given.replace(own, f"/proc/{pid}/", 1)
    given = given.replace("/dev/fd/", f"/proc/{pid}/fd/", 1)
    path = os.path.join(start, given)
    on_the_link = name in _ON_THE_LINK or (name in _FLAGS_AT and args[_FLAGS_AT[name]] & _NO_FOLLOW)
    folder, last = os.path.split(path)
    if on_the_link and last not in ("", ".", ".."):
        return os.path.join(os.path.realpath(folder), last)
    return os.path.realpath(path)


def may_change(path: str, pid: int, access: Access) -> bool:
    if access.can_write(path):
        return True
    # What evolver cannot find is no file of the user's, nor is a copy that is mounted in one's place.
    try:
        return not os.path.samestat(os.lstat(path), os.lstat(f"/proc/{pid}/root{path}"))
    except (FileNotFoundError, NotADirectoryError):
        return True
