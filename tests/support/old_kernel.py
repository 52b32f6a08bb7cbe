"""`python old_kernel.py COMMAND...` runs a command as on a kernel without Landlock.

A seccomp filter makes Landlock's three system calls fail with ENOSYS, for the command and all that it
starts. It works as a prefix for the whole suite: `python tests/support/old_kernel.py pytest`.
"""

import ctypes
import errno
import os
import struct
import sys

PREFIX = [sys.executable, __file__]

LOAD_NUMBER, JUMP_IF_AT_LEAST, RETURN = 0x20, 0x35, 0x06
ALLOW, FAIL_WITH = 0x7FFF0000, 0x00050000
FIRST_CALL, LAST_CALL = 444, 446
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2


def disable_landlock():
    """Also fit to be a `preexec_fn`."""
    if sys.platform == "linux":
        _fail_calls(FIRST_CALL, LAST_CALL)


def disable_seccomp():
    """As a `preexec_fn`, it leaves the command no way to install a filter with a listener."""
    number = {"x86_64": 317, "aarch64": 277}.get(os.uname().machine)
    if sys.platform == "linux" and number:
        _fail_calls(number, number)


def _fail_calls(first, last):
    steps = [
        (LOAD_NUMBER, 0, 0, 0),
        (JUMP_IF_AT_LEAST, 0, 2, first),
        (JUMP_IF_AT_LEAST, 1, 0, last + 1),
        (RETURN, 0, 0, FAIL_WITH | errno.ENOSYS),
        (RETURN, 0, 0, ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or libc.prctl(
        PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program
    ):
        raise OSError(ctypes.get_errno(), "cannot install the seccomp filter")


if __name__ == "__main__":
    disable_landlock()
    os.execvp(sys.argv[1], sys.argv[1:])
