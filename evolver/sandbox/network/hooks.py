"""Puts the guards of `guest/` into Python and Node processes, and reads their log. It trusts no line."""

import shutil
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from evolver.sandbox.installs import GUEST


class Hooks:
    """A folder of start-up files."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.python = folder / "sitecustomize.py"
        self._node = folder / "evolver_hosts.cjs"
        folder.mkdir(parents=True)
        shutil.copyfile(GUEST / "hosts.py", self.python)
        shutil.copyfile(GUEST / "hosts.cjs", self._node)
        shutil.copyfile(GUEST / "env_files.py", folder / "evolver_env_files.py")

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Returns what loads the files first in a process that has `env`."""
        quoted = str(self._node).replace("\\", "\\\\").replace('"', '\\"')
        return {
            "PYTHONPATH": ":".join(filter(None, [str(self.folder), env.get("PYTHONPATH")])),
            "NODE_OPTIONS": f'--require "{quoted}" {env.get("NODE_OPTIONS", "")}'.rstrip(),
        }


def parse_log(data: bytes) -> defaultdict[str, list[list[str]]]:
    """Returns the fields of each whole line, by its first. `guest.hosts.HostLog` lists the kinds."""
    lines = defaultdict(list)
    for line in data.decode(errors="replace").split("\n")[:-1]:
        kind, *fields = line.split("\t")
        if len(fields) >= (1 if kind in ("own", "via") else 2):
            lines[kind].append(fields)
    return lines
