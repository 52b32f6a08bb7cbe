"""The scratch HOME of one run: the user's login, and nothing else of theirs."""

import contextlib
import json
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from evolver.backends.agent import Launch, Login, LoginFile
from evolver.backends.own_python import write_evolver_command
from evolver.backends.user_config import only, table
from evolver.sandbox.files import read_plain
from evolver.secrets import Mask
from evolver.types.base import Json
from evolver.workspace.files import replacing

_LOGIN_BYTES = 1_000_000
_SHORTEST_TOKEN = 24

ELSEWHERE = (
    *("CLAUDE_CONFIG_DIR", "CODEX_HOME", "CODEX_SQLITE_HOME", "GEMINI_CLI_HOME", "BASH_ENV", "ZDOTDIR"),
    "CLAUDE_SECURESTORAGE_CONFIG_DIR",
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME", "npm_config_cache"),
    *(
        "CLAUDECODE",
        "CLAUDE_CODE_ENTRYPOINT",
        "CLAUDE_CODE_SESSION_ID",
        "CLAUDE_CODE_SSE_PORT",
        "CLAUDE_ENV_FILE",
    ),
    *("CLAUDE_CODE_MESSAGING_SOCKET", "CODEX_THREAD_ID", "GEMINI_CLI_IDE_SERVER_PORT"),
)
"""Variables that lead back to the real home, or to an agent session that started evolver."""

_SYNCING = threading.Lock()


class Home:
    def __init__(self, folder: Path, login: Login, launch: Launch, mailbox: Path | None = None) -> None:
        self.folder = folder
        self.links = {**login.links, **launch.links}
        self.mask = Mask()
        """Of the login's tokens, which the agent can read and print."""
        self._files = login.files
        self._agreed: dict[str, dict[str, Json]] = {name: {} for name in login.files}
        for name, text in launch.files.items():
            self._place(name).write_text(text, encoding="utf-8", errors="replace")
        write_evolver_command(folder / "bin", mailbox)
        for name, target in self.links.items():
            self._place(name).symlink_to(target)
        for name in self._files:
            self._place(name)
        self.sync_login()

    def _agree(self, name: str, tokens: dict[str, Json]) -> None:
        """Notes the login as both copies have it."""
        self._agreed[name] = tokens
        for text in _texts(tokens):
            if len(text) >= _SHORTEST_TOKEN:
                self.mask = self.mask.plus(text)

    def sync_login(self) -> None:
        """Carries a refreshed login either way. A refresh token works once, so a stale copy is logged out."""
        for name, file in self._files.items():
            with _SYNCING, contextlib.suppress(OSError):
                self._sync(name, file)

    def _sync(self, name: str, file: LoginFile) -> None:
        copy, real, agreed = self.folder / name, file.path.resolve(), self._agreed[name]
        if copy.parent.is_symlink():
            return
        whole = _read(real)
        users, agents = only(whole, file.keys), only(_read(copy), file.keys)
        if users and users != agreed:
            _write(copy, users)
            self._agree(name, users)
        # Neither a logout nor a damaged file is a refresh.
        elif users and agents != agreed and len(list(_texts(agents))) >= len(list(_texts(agreed))):
            _write(real, whole | agents)
            self._agree(name, agents)

    def _place(self, name: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


def _read(path: Path) -> dict[str, Json]:
    try:
        return table(json.loads(read_plain(path, _LOGIN_BYTES) or b"{}"))
    except (ValueError, RecursionError):
        return {}


def _write(path: Path, content: Json) -> None:
    """Atomic, private, and never through a link that the agent made in place of the folder."""
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        draft = Path(f".{path.name}.{os.urandom(8).hex()}")
        with replacing(Path(path.name), draft, exclusive=True, mode=0o600, dir_fd=folder) as file:
            file.write(json.dumps(content, indent=2).encode())
    finally:
        os.close(folder)


def _texts(value: Json) -> Iterator[str]:
    if isinstance(value, dict):
        for part in value.values():
            yield from _texts(part)
    elif isinstance(value, str) and value:
        yield value
