"""How pip and uv are asked, and where they keep the user's index settings."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote

from evolver.errors import InputError
from evolver.sandbox.box import Finished
from evolver.sandbox.files import read_clipped
from evolver.sandbox.installs import Python

_LOCAL_PATH = re.compile(r"(?:file://(?:localhost)?|(?<![^\s=\"',\[]))(/[^\s\"',\]]+)")
_MAX_SETTINGS_BYTES = 64 * 1024


class Installer(Protocol):
    def plan(self, requirements: str, pins: str) -> list[str]:
        """The command that says what the user's environment lacks, and changes nothing. It takes files."""

    def planned(self, finished: Finished) -> list[str]:
        """What that command named, as `name==version`, or else as `name @ URL`."""

    def install(self, requirements: str, target: Path) -> list[str]:
        """The command that puts exactly these into `target`."""


@dataclass(frozen=True)
class Pip:
    python: str

    def plan(self, requirements: str, pins: str) -> list[str]:
        return [*self._command, "--dry-run", "--report", "-", "-r", requirements, "-c", pins]

    def planned(self, finished: Finished) -> list[str]:
        report = finished.stdout.decode(errors="replace")
        found = []
        for entry in json.JSONDecoder().raw_decode(report, report.index("{"))[0]["install"]:
            name, version = entry["metadata"]["name"], entry["metadata"]["version"]
            found.append(
                f"{name} @ {entry['download_info']['url']}" if entry["is_direct"] else f"{name}=={version}"
            )
        return found

    def install(self, requirements: str, target: Path) -> list[str]:
        return [*self._command, "--no-deps", "--target", str(target), "-r", requirements]

    @property
    def _command(self) -> list[str]:
        quiet = ("--quiet", "--no-input", "--disable-pip-version-check", "--no-cache-dir", "--no-user")
        return [self.python, "-m", "pip", "install", *quiet, "--only-binary", ":all:"]


@dataclass(frozen=True)
class Uv:
    program: str
    python: str

    def plan(self, requirements: str, pins: str) -> list[str]:
        return [*self._command, "--dry-run", "--break-system-packages", "-r", requirements, "-c", pins]

    def planned(self, finished: Finished) -> list[str]:
        return re.findall(r"^ \+ (.+)$", finished.stderr.decode(errors="replace"), re.MULTILINE)

    def install(self, requirements: str, target: Path) -> list[str]:
        options = ("--no-deps", "--compile-bytecode", "--link-mode", "copy")
        return [*self._command, *options, "--target", str(target), "-r", requirements]

    @property
    def _command(self) -> list[str]:
        plain = ("--no-cache", "--no-progress", "--color", "never")
        return [self.program, "pip", "install", *plain, "--python", self.python, "--only-binary", ":all:"]


def choose_installer(python: Python, search_path: str) -> Installer:
    """uv where it made the environment, since the user's index settings are then likely uv's."""
    uv = shutil.which("uv", path=search_path)
    has_pip = any(os.path.isfile(f"{folder}/pip/__main__.py") for folder in python.path)
    settings = read_clipped(f"{python.prefixes[0]}/pyvenv.cfg", _MAX_SETTINGS_BYTES) or b""
    if uv and (not has_pip or re.search(rb"^uv\s*=", settings, re.MULTILINE)):
        return Uv(uv, python.executable)
    if has_pip:
        return Pip(python.executable)
    raise InputError(
        f"--allow-install needs pip or uv, and {python.executable} has no pip.",
        f"Run `{python.executable} -m ensurepip`, or put uv on your PATH.",
    )


def settings_paths(env: Mapping[str, str], python: Python, more_settings: Iterable[str]) -> list[Path]:
    """The files with index settings and logins, and the wheel folders and certificates that those name."""
    home = Path(env.get("HOME") or Path.home())
    config = Path(env.get("XDG_CONFIG_HOME") or home / ".config")
    files = [
        *(config / "pip/pip.conf", home / ".pip/pip.conf", Path(python.prefixes[0], "pip.conf")),
        config / "uv/uv.toml",
        *map(Path, ("/etc/pip.conf", "/etc/xdg/pip/pip.conf", "/etc/uv/uv.toml")),
        *(Path(env[name]) for name in ("PIP_CONFIG_FILE", "UV_CONFIG_FILE") if env.get(name)),
    ]
    texts = [*more_settings, *(value for name, value in env.items() if name.startswith(("PIP_", "UV_")))]
    texts += [os.fsdecode(read_clipped(file.resolve(), _MAX_SETTINGS_BYTES) or b"") for file in files]
    named = [Path(unquote(path)) for text in texts for path in _LOCAL_PATH.findall(text)]
    # The pages of an index in a folder link to files beside it.
    named += [path.parent for path in named if path.name == "simple" and len(path.parts) > 2]
    logins = [Path(env.get("NETRC") or home / ".netrc"), home / ".local/share/uv/credentials"]
    return [
        path for path in (*files, *logins, *named) if os.path.exists(path) and not home.is_relative_to(path)
    ]
