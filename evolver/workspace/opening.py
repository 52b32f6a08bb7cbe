"""Opens the project's folder, whichever release wrote it."""

import contextlib
import json
from pathlib import Path

from evolver.types.events import Listener, ignore
from evolver.workspace.folder import Workspace, refuse_newer
from evolver.workspace.lock import locked
from evolver.workspace.swap import finish_swap, is_swapping


def open_workspace(start: Path, on_event: Listener = ignore) -> Workspace:
    workspace = Workspace.locate(start)
    with contextlib.suppress(PermissionError):  # someone else's folder
        if is_swapping(workspace):
            with locked(workspace, "update"):
                finish_swap(workspace)
    with contextlib.suppress(OSError, ValueError, AttributeError, RecursionError):  # it can be rebuilt
        refuse_newer(workspace.summary_file, json.loads(workspace.summary_file.read_bytes()))
    if "format" not in workspace.settings():
        from evolver.workspace.migrate import migrate

        migrate(workspace, on_event)
    return workspace
