"""Reads the agents' own config files in the user's home, and the macOS keychain."""

import json
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path

from evolver.backends.agent import McpServer
from evolver.errors import InputError
from evolver.types.base import Json

_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*+")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}|\$(\w+)")


def home_of(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or Path.home())


def read_config(path: Path) -> dict[str, Json]:
    """TOML, or JSON with comments. A file that is missing or out of reach is empty."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return {}
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix == ".toml":
            return tomllib.loads(text)
        found = json.loads(_COMMENT.sub(lambda match: match[1] or "", text).strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read: {error}.", "Correct it: the agent needs it too.") from None
    return table(found)


def table(config: Json, *keys: str) -> dict[str, Json]:
    """The table under these keys, or an empty one."""
    for key in keys:
        config = config.get(key) if isinstance(config, dict) else None
    return config if isinstance(config, dict) else {}


def only(config: Mapping[str, Json], keys: Collection[str]) -> dict[str, Json]:
    """Returns those of the keys that are set, with their values."""
    return {key: config[key] for key in keys if config.get(key) not in (None, "")}


def present(folder: Path, names: Collection[str], under: str) -> dict[str, Path]:
    """Links for the scratch home, to those of the names that exist."""
    return {f"{under}/{name}": folder / name for name in names if os.path.exists(folder / name)}


def read_servers(entries: Mapping[str, Json], environ: Mapping[str, str]) -> dict[str, McpServer]:
    """MCP servers in the form that the agents nearly share, with their variables filled in."""

    def fill(value: Json) -> str:
        return _VARIABLE.sub(lambda found: environ.get(found[1] or found[3], found[2] or ""), str(value))

    servers = {}
    for name in entries:
        entry = table(entries, name)
        url = entry.get("httpUrl") or entry.get("url") or ""
        args = entry.get("args", [])
        if (url or entry.get("command")) and isinstance(args, list) and entry.get("enabled", True):
            servers[name] = McpServer(
                command=fill(entry.get("command", "")),
                args=[fill(word) for word in args],
                env={key: fill(value) for key, value in table(entry, "env").items()},
                url=fill(url),
                headers={key: fill(value) for key, value in table(entry, "headers").items()},
            )
    return servers


def server_entry(server: McpServer, *, headers: str = "headers") -> dict[str, Json]:
    if server.url:
        return {"url": server.url, headers: dict(server.headers)}
    return {"command": server.command, "args": list(server.args), "env": dict(server.env)}


def has_keychain_entry(service: str, environ: Mapping[str, str]) -> bool:
    """Says whether the macOS keychain has it. It does not ask for the secret, so macOS shows no dialog."""
    if sys.platform != "darwin":
        return False
    command = ["security", "find-generic-password", "-s", service]
    try:
        done = subprocess.run(command, env=environ, stdin=subprocess.DEVNULL, capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0


def keychain_links(environ: Mapping[str, str]) -> dict[str, Path]:
    """Returns the links for a scratch home, since macOS looks for the keychain under HOME."""
    return present(home_of(environ), ("Library/Keychains",), ".")
