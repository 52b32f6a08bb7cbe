"""The Linux system calls that Python does not wrap. Elsewhere there is nothing to call."""

from __future__ import annotations

import ctypes
import os
import sys

LINUX = sys.platform == "linux"
libc = ctypes.CDLL(None, use_errno=True)

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 36, 38
_CAPABILITY_VERSION_3 = 0x20080522
_CAPABILITY_HEADER = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
_NO_CAPABILITIES = (ctypes.c_uint32 * 6)()
_LANDLOCK_RESTRICT_SELF = 446
_SIGKILL = 9
_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_NOSUID, _MS_NODEV, _MS_BIND = 2, 4, 4096

if LINUX:  # Looked up once, before any fork.
    _setns, _capset = libc.setns, libc.capset


def checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def adopt_orphans() -> None:
    """Makes descendants that lose their parent our children, whatever session they moved to."""
    if LINUX:
        libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    if LINUX:
        libc.prctl(_PR_SET_PDEATHSIG, _SIGKILL, 0, 0, 0)


def forbid_new_privileges() -> None:
    checked(libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))


def drop_privileges() -> None:
    """Gives up every capability for good: without new privileges, not even root's exec restores them."""
    forbid_new_privileges()
    checked(_capset(_CAPABILITY_HEADER, _NO_CAPABILITIES))


def leave_namespaces() -> None:
    checked(libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNS))


def mount_tmpfs(folder: str) -> None:
    flags = ctypes.c_ulong(_MS_NOSUID | _MS_NODEV)
    checked(libc.mount(b"tmpfs", folder.encode(), b"tmpfs", flags, None))


def mount_over(folder: str, covered: str) -> None:
    checked(libc.mount(os.fsencode(folder), os.fsencode(covered), None, ctypes.c_ulong(_MS_BIND), None))


def join_namespaces(user: int, mount: int) -> None:
    """Joining the first grants every capability in it, which only joining the second needs."""
    checked(_setns(user, _CLONE_NEWUSER))
    checked(_setns(mount, _CLONE_NEWNS))
    checked(_capset(_CAPABILITY_HEADER, _NO_CAPABILITIES))


def confine(ruleset: int) -> None:
    checked(libc.syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0))
