"""Reads the harness that the options name, or describes one that is still to be drafted."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from evolver.errors import InputError
from evolver.run.builds.leftovers import input_files
from evolver.run.environment import find_env_files
from evolver.run.intake.file_filter import FileFilter
from evolver.run.intake.harness import HarnessSource, gather_harness
from evolver.run.intake.imports import needed_files
from evolver.run.intake.server import server_command, with_server_entry
from evolver.settings.options import InitOptions, to_flags

HarnessFinder: TypeAlias = Callable[[Path, InitOptions, Sequence[Path]], HarnessSource]
"""Like `read_harness`."""
DRAFT = "harness.py"
_NEED_A_HARNESS = ("suite", "command", "harness_config", "build", "writable", "include", "exclude")


def read_harness(path: Path, options: InitOptions, leave_out: Sequence[Path]) -> HarnessSource:
    harness = gather_harness(
        path,
        entry=options.get("entry"),
        command=server_command(options) or options.get("command"),
        config=Path(options["harness_config"]) if "harness_config" in options else None,
        include=options.get("include", ()),
        exclude=options.get("exclude", ()),
        leave_out=leave_out,
        needs_entry="suite" not in options,
    )
    if "serve" in options:
        harness = with_server_entry(harness, options["serve"])
    return _with_build_files(harness, options, leave_out) if path.is_file() else harness


def harness_env_files(harness: HarnessSource, project: Path) -> list[Path]:
    """Returns the `.env` files that the harness itself would find, or else the project's."""
    entry_folder = harness.files[harness.entry].parent if harness.entry in harness.files else harness.root
    if found := find_env_files(entry_folder, harness.root):
        return found
    return [project / ".env"] if (project / ".env").is_file() else []


def check_harness_options(project: Path, harness: Path | None, options: InitOptions) -> None:
    if harness:
        if "model" in options:
            raise InputError(
                "--model is for a harness that evolver drafts, and yours names its own model.",
                "Leave out --model, or leave out --harness to have one drafted from --goal.",
            )
        return
    if not options.get("goal", "").strip():
        from evolver.setup.init.guess import no_harness

        raise no_harness(project, options)
    if given := {name: value for name, value in options.items() if name in _NEED_A_HARNESS and value}:
        raise InputError(
            f"{to_flags(given)[0]} is for a harness that you already have.",
            "Name that with --harness, or leave the flag out to have one drafted.",
        )
    require_free_name(project)


def require_free_name(project: Path) -> None:
    if os.path.lexists(project / DRAFT):
        raise InputError(
            f"{project / DRAFT} is already there, and a draft never overwrites a file.",
            f"To start from it, add --harness {DRAFT}. To have a new one drafted, move it away.",
        )


def future_harness(project: Path, options: InitOptions) -> HarnessSource:
    """Describes the harness that will be drafted, which has no file yet."""
    file, colon, function = options.get("entry", DRAFT).partition(":")
    if os.path.normpath(file) != DRAFT or (colon and not function.isidentifier()):
        raise InputError(
            f"--entry {options['entry']}: a draft is always {DRAFT}.",
            f"For a function, write --entry {DRAFT}:NAME. For your own file, add --harness.",
        )
    return HarnessSource(project, {}, DRAFT, function or None, f"python3 {DRAFT}", [])


def check_build_flags(harness: HarnessSource, options: InitOptions) -> None:
    line, globs = options.get("build"), options.get("build_inputs", ())
    if line is not None and (not line.strip() or "\0" in line):
        raise InputError("--build names no command.", "Give a shell line, such as --build 'python index.py'.")
    if globs and line is None:
        raise InputError("--build-input needs --build.", "Give the build's command too, or leave it out.")
    for glob in globs:
        if not glob.startswith("!") and not input_files(harness.files, [glob]):
            raise InputError(
                f"--build-input {glob} matches none of the harness's files.",
                "Globs start at the harness's folder. A --read path is an input without one.",
            )


def build_scripts(root: Path, options: InitOptions) -> list[Path]:
    """Returns each path that the build's command may name, as a file or as a module."""
    words = re.findall(r"[\w./-]+", options.get("build", ""))
    return [root / name for name in (*words, *(word.replace(".", "/") + ".py" for word in words))]


def _with_build_files(
    harness: HarnessSource, options: InitOptions, leave_out: Sequence[Path]
) -> HarnessSource:
    """Adds the build's scripts and the requirements to a harness of one file, which does not import them."""
    file_filter = FileFilter(harness.root, leave_out, options.get("exclude", ()))

    def admitted(candidates: Sequence[Path]) -> list[Path]:
        paths = map(Path, map(os.path.normpath, candidates))
        inside = (file for file in paths if harness.root in file.parents and os.path.isfile(file))
        return list(filter(file_filter.admits, inside))

    scripts = admitted(build_scripts(harness.root, options))
    files = [needed for file in scripts for needed in needed_files(file, None, file_filter)]
    if options.get("allow_install"):
        files += admitted([harness.root / "requirements.txt", harness.root / "pyproject.toml"])
    return replace(harness, files={file_filter.name(file): file for file in files} | harness.files)
