"""Keeps a second command from changing the folder, and says who holds it."""

import contextlib
import json
import os
from collections.abc import Iterator

from evolver.errors import InputError
from evolver.types.base import Frozen, now
from evolver.workspace.files import encode, write_atomic
from evolver.workspace.folder import Workspace


class Holder(Frozen):
    command: str
    pid: int
    since: str


@contextlib.contextmanager
def locked(workspace: Workspace, command: str) -> Iterator[None]:
    """Holds the project's lock, which the kernel frees however the process ends."""
    from filelock import FileLock, Timeout

    workspace.private.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(PermissionError):  # only its owner can
        workspace.private.chmod(0o700)  # it holds unmasked outputs
    lock = FileLock(workspace.private / "lock", thread_local=False)
    try:
        lock.acquire(timeout=0.5)  # `status` may hold it for an instant
    except Timeout:
        other = _read_holder(workspace)
        who = f"`evolver {other.command}` (process {other.pid}, since {other.since})" if other else "evolver"
        raise InputError(
            f"{who} is already running in {workspace.project}.",
            "Wait for it to end, or stop it. `evolver status` shows how far it is.",
        ) from None
    note = workspace.holder_file
    try:
        _keep_out_of_git(workspace)
        note.write_bytes(encode(Holder(command=command, pid=os.getpid(), since=now())))
        yield
    finally:
        note.unlink(missing_ok=True)
        lock.release()


def _keep_out_of_git(workspace: Workspace) -> None:
    """Has git ignore `private/` even where the history is committed, as that of release 0.1 may be."""
    file = workspace.private / ".gitignore"
    if not file.exists():
        write_atomic(file, b"*\n")


def holder(workspace: Workspace) -> Holder | None:
    """Returns the command that is running now. A note that a killed one left does not count."""
    noted = _read_holder(workspace)
    if noted is None:
        return None
    from filelock import FileLock, Timeout

    try:
        with FileLock(workspace.private / "lock", timeout=0):
            return None
    except Timeout:
        return noted


def _read_holder(workspace: Workspace) -> Holder | None:
    try:
        return Holder.model_validate(json.loads(workspace.holder_file.read_bytes()))
    except (OSError, ValueError):
        return None
