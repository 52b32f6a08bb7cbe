"""Decides which of the user's files become the baseline, and how they are run."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from evolver.errors import InputError
from evolver.intake.entry import command_words, default_words, entry_in, named_entry, obvious_entry
from evolver.intake.file_filter import FileFilter
from evolver.intake.imports import import_root, needed_files
from evolver.vcs.git import globs

MAX_MB = 200


@dataclass(frozen=True)
class HarnessSource:
    root: Path
    """The folder that a version's names start from."""
    files: dict[str, Path]
    """Each name in the version, with the user's file."""
    entry: str
    function: str | None
    command: str
    notes: list[str]


def gather_harness(
    path: Path,
    *,
    entry: str | None = None,
    command: str | None = None,
    config: Path | None = None,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    leave_out: Sequence[Path] = (),
    needs_entry: bool = True,
) -> HarnessSource:
    """`leave_out` holds the tasks and the scorer. An agent's set-up for a suite needs no entry."""
    if not (path.is_file() or path.is_dir()):
        raise InputError(
            f"--harness: {path} is no file or folder.", "Name your program, or the folder that holds it."
        )
    if config and not config.is_file():
        raise InputError(
            f"--harness-config: {config} is no file.", "Name a JSON file, or leave the flag out."
        )
    single = path.parent.resolve() / path.name if path.is_file() else None
    file_filter = FileFilter(import_root(single) if single else path.resolve(), leave_out, exclude)
    config = config.resolve() if config else None
    try:
        if single:
            files = _from_file(single, config, include, file_filter)
        else:
            files = _from_folder(config, include, file_filter)
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename}: {error.strerror}.", "Leave it out with --exclude."
        ) from None
    check_size(files, advice="Let it read large files where they are: --exclude {0} --read {0}")
    words = command_words(command, files)
    name, function = named_entry(entry, files, file_filter) if entry else ("", None)
    name = name or (file_filter.name(single) if single else entry_in(words, files))
    notes = file_filter.notes()
    if not name and not words and needs_entry:
        name = obvious_entry(path, files)
        notes.insert(0, f"The harness's entry is {name}. --entry names another.")
    if not words and needs_entry:
        words = default_words(name, files[name])
    return HarnessSource(file_filter.root, files, name, function, shlex.join(words), notes)


def _from_folder(config: Path | None, include: Sequence[str], file_filter: FileFilter) -> dict[str, Path]:
    files = {file_filter.name(path): path for path in file_filter.walk(file_filter.root)}
    if include:
        file_filter.keep_only({*_included(files, include), "config.json"}, files, "not in --include")
    return {**files, "config.json": config} if config else files


def _from_file(
    file: Path, config: Path | None, include: Sequence[str], file_filter: FileFilter
) -> dict[str, Path]:
    beside = file.with_name("config.json")
    if not config and beside.is_file() and file_filter.admits(beside):
        config = beside
    files = {file_filter.name(path): path for path in needed_files(file, config, file_filter)}
    if include:
        near = {file_filter.name(path): path for path in file_filter.walk(file_filter.root)}
        files |= {name: near[name] for name in _included(near, include)}
    if config == beside:
        files[file_filter.name(beside)] = beside
    return {**files, "config.json": config} if config else files


def _included(files: Mapping[str, Path], include: Sequence[str]) -> list[str]:
    for glob in include:
        if not glob.startswith("!") and not any(map(globs([glob], "--include").match_file, files)):
            raise InputError(
                f"--include {glob} matches none of the harness's files.",
                "Globs start at the harness's folder. For a file that git ignores, use --read.",
            )
    return list(filter(globs(include, "--include").match_file, files))


def check_size(files: Mapping[str, Path], advice: str) -> None:
    """`{0}` in the advice stands for the largest file or folder."""
    sizes: Counter[str] = Counter()
    for name, path in files.items():
        sizes[name.split("/")[0]] += path.stat().st_size
    if sizes.total() > MAX_MB << 20:
        largest = sizes.most_common(3)
        raise InputError(
            f"The harness holds {sizes.total() >> 20:,} MB, and the limit is {MAX_MB} MB a version.",
            f"Largest: {', '.join(f'{name} ({size >> 20:,} MB)' for name, size in largest)}.\n"
            + advice.format(largest[0][0]),
        )
