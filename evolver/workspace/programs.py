"""A version's own files, apart from the evidence that lies beside them."""

import hashlib
import os
import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from evolver.types.runs import Program
from evolver.workspace.files import draft_name, read_bytes, reclaiming, remove, walk

PROPOSAL = "proposal.md"
EVOLVERS_OWN = ("scores.json", "traces", draft_name("scores.json"), draft_name(PROPOSAL))
RESERVED = (PROPOSAL, *EVOLVERS_OWN)
LITTER = ("__pycache__", ".DS_Store", ".pytest_cache", ".mypy_cache", ".ruff_cache")
MAX_BYTES = 200 << 20


def is_litter(name: str) -> bool:
    return name.rpartition("/")[2] in LITTER


def own_entries(folder: Path) -> dict[str, os.DirEntry[str]]:
    """Links and special files too, so that a caller can refuse them."""
    return dict(
        sorted(walk(folder, lambda name: name in RESERVED or is_litter(name)), key=lambda item: item[0])
    )


def read_program(folder: Path) -> Program:
    plain = [name for name, entry in own_entries(folder).items() if entry.is_file(follow_symlinks=False)]
    return Program(digest_of({name: folder / name for name in plain}), folder, tuple(plain))


def digest_of(files: Mapping[str, Path]) -> str:
    whole = hashlib.sha256()
    for name, path in sorted(files.items()):
        whole.update(os.fsencode(f"{name}\0{sha256(path)}\0{is_executable(path)}\0"))
    return whole.hexdigest()


def digest_path(path: Path) -> str:
    """Returns the digest of one of the user's files or folders, without hidden files or litter."""
    if not path.is_dir():
        return sha256(path)
    found = walk(path, lambda name: is_litter(name) or name.rpartition("/")[2].startswith("."))
    return digest_of({name: path / name for name, entry in found if entry.is_file()})


def sha256(path: Path | str) -> str:
    def read() -> str:
        digest = hashlib.sha256()
        descriptor = os.open(path, os.O_RDONLY)
        try:
            while chunk := os.read(descriptor, 1 << 16):
                digest.update(chunk)
        finally:
            os.close(descriptor)
        return digest.hexdigest()

    try:
        return read()
    except PermissionError:
        return reclaiming(Path(path), read)


def is_executable(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o100)


def paths_of(program: Program) -> dict[str, Path]:
    return {name: program.folder / name for name in program.files}


def lay_files(files: Mapping[str, Path], folder: Path) -> None:
    """Makes `folder` hold these files and nothing else."""
    remove(folder)
    folder.mkdir(parents=True)
    for name, source in files.items():
        target = folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        reclaiming(source, partial(shutil.copyfile, source, target))
        target.chmod(0o755 if is_executable(source) else 0o644)


def changed_files(program: Program, other: Program) -> list[str]:
    """Returns the files of `program` that `other` lacks or has otherwise."""
    known = set(other.files)
    return [
        name
        for name in program.files
        if name not in known or sha256(program.folder / name) != sha256(other.folder / name)
    ]


def read_proposal(folder: Path) -> str:
    path = folder / PROPOSAL
    if path.is_symlink() or not path.is_file():
        return ""
    return read_bytes(path).decode("utf-8-sig", errors="replace")
