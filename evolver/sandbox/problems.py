"""Says why a process failed, what the sandbox denied it, and how to allow that."""

import os
import re
import shlex
import signal

from evolver.sandbox.landlock import Access

_TAIL_BYTES = 4000
_DENIED = re.compile(r"permission denied|EACCES|EXDEV|cross-device link", re.IGNORECASE)
_PATHS = (
    re.compile(r"""['"‘`]([^'"’`]+)['"’`]"""),  # Python, Node, coreutils
    re.compile(r"(?:^|: |open )([^:]+): permission denied", re.IGNORECASE),  # shells, C, Go
    re.compile(r"(?:^|\s)(/[^\s:]+)"),
)
_NOT_FOUND = re.compile(r"^ModuleNotFoundError|Cannot find (module|package)", re.MULTILINE)
_OUT_OF_MEMORY = re.compile(rb"MemoryError|out of memory|bad_alloc|annot allocate memory|allocation failed")


def ran_out_of_memory(stderr: bytes) -> bool:
    return _OUT_OF_MEMORY.search(stderr[-_TAIL_BYTES:]) is not None


def describe_exit(exit_code: int) -> str:
    if exit_code >= 0:
        return f"It exited with code {exit_code}."
    known = -exit_code in set(signal.Signals)
    return f"It was ended by {signal.Signals(-exit_code).name if known else f'signal {-exit_code}'}."


def explain(headline: str, stderr: bytes, cwd: str, access: Access | None) -> str:
    """The headline, any denial, and the end of stderr. `access` is None for an unconfined process."""
    tail = stderr[-_TAIL_BYTES:].decode(errors="replace").rstrip()
    if len(stderr) > _TAIL_BYTES:
        tail = "...\n" + (tail.partition("\n")[2] or tail)
    denial = _denial(tail, cwd, access) if access else None
    return "\n".join(filter(None, [f"{headline} {denial}" if denial else headline, tail]))


def _denial(text: str, cwd: str, access: Access) -> str | None:
    for line in reversed(text.splitlines()):
        if not _DENIED.search(line) or "\0" in line:
            continue
        for named in (name for pattern in _PATHS for name in reversed(pattern.findall(line))):
            path = os.path.realpath(os.path.join(cwd, named))
            if not access.can_write(path):
                return _advice(path, access)
    if _NOT_FOUND.search(text):
        return "If the missing module is neither installed nor among its files, allow its folder with --read."
    return None


def _advice(path: str, access: Access) -> str:
    if access.hides(path) and not access.can_read(path):
        return f"The sandbox denied access to {path}, which is hidden so that scores can be trusted."
    # Reading a file that is not there fails in another way, so this was an attempt to make it.
    if access.can_read(path) or not os.path.lexists(path):
        return (
            f"The sandbox denied writing to {path}. Write new files in the working folder or $TMPDIR, "
            "or pass --sandbox off."
        )
    return (
        f"The sandbox denied access to {path}. To allow reading it, pass --read {shlex.quote(path)} to "
        "evolver init, or add it to harness.read in .harness-evolver/config.json."
    )
