"""How a task refers to its files, and what a run or a scorer is given of them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from evolver.types.base import Json

FOLDER_ENTRY = ""
"""Stands in place of a blob for a folder."""
_EXECUTABLE = ".x"
_STORED = re.compile(r"(files/[0-9a-f]{16})/[^/]+")


def stored_path(digest: str, name: str) -> str:
    """Returns what a task holds in place of the user's path."""
    return f"files/{digest[:16]}/{name}"


def without_file_name(text: str) -> str:
    """Returns a text that is equal for the stored paths of identical files. Any other stays as it is."""
    found = _STORED.fullmatch(text)
    return found[1] if found else text


def blob_name(digest: str, *, executable: bool) -> str:
    """Returns a file's name in the store. Its own name could tell a proposer about a held-out task."""
    return digest + _EXECUTABLE * executable


def is_executable_blob(blob: str) -> bool:
    return blob.endswith(_EXECUTABLE)


def map_texts(value: Json, change: Callable[[str], Json]) -> Json:
    if isinstance(value, dict):
        return {name: map_texts(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


@dataclass(frozen=True)
class Attachments:
    store: Path
    blobs: Mapping[str, str]
    """By stored path, the name of the file in `store`."""

    @classmethod
    def named_in(cls, value: Json, files: Mapping[str, str], store: Path) -> "Attachments | None":
        """Returns the files that this part of a task names. A harness never gets an answer's file."""
        if not files:
            return None
        texts: set[str] = set()
        map_texts(value, texts.add)
        return cls(store, {path: blob for path, blob in files.items() if _top_of(path) in texts})


def _top_of(path: str) -> str:
    """Returns the stored path of the folder that a task names, for a file in it."""
    return "/".join(path.split("/")[:3])
