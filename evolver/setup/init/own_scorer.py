"""Finds and gathers the script or function that `--eval` names."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from evolver.errors import InputError
from evolver.run.intake.file_filter import FileFilter
from evolver.run.intake.harness import PROGRAMS, HarnessSource, gather_harness
from evolver.run.intake.imports import needed_files
from evolver.settings.options import InitOptions, split_eval
from evolver.wording import listed


def named_eval(options: InitOptions, harness: Path | None) -> tuple[Path | None, str | None]:
    """Returns the file or folder of `--eval`, and its function."""
    if "eval" not in options:
        return None, None
    path, function = split_eval(options["eval"])
    if not path.exists():
        raise InputError(f"--eval: {path} is no file or folder.", "Check the path.")
    if function is None:
        return path.absolute(), None
    if path.suffix != ".py" or not all(part.isidentifier() for part in function.split(".")):
        raise InputError(
            f"--eval {options['eval']} names no function in a Python file.", "Write it as evals.py:correct"
        )
    if harness and harness.resolve() == path.resolve():
        raise InputError(
            f"--eval: {path} is the harness too, so a version could rewrite it.",
            f"Move {function} to a file of its own.",
        )
    return path.absolute(), function


def read_scorer(script: Path, answer_files: Sequence[Path], exclude: Sequence[str]) -> HarnessSource:
    """Gathers a scorer's files in the same way as a harness's."""
    entry = None
    if script.is_dir():
        names = sorted(path.name for stem in ("eval", "score", "main") for path in script.glob(f"{stem}.*"))
        entry = next((name for name in names if not name.endswith((".json", ".md", ".txt"))), None)
    try:
        scorer = gather_harness(script, entry=entry, leave_out=answer_files)
    except InputError as error:
        raise InputError(
            f"--eval: {error.message}", "Name the script itself, or call it eval.* in its folder."
        ) from None
    own = {name: path for name, path in scorer.files.items() if name.split("/")[0] != "tasks"}
    file_filter = FileFilter(scorer.root, answer_files, exclude)
    # A glob that keeps the scorer's code out of the harness must not take it from the scorer too.
    needed = needed_files(scorer.files[scorer.entry], None, FileFilter(scorer.root, answer_files, ()))
    code = {path for path in needed if path.suffix in PROGRAMS} | {scorer.files[scorer.entry]}
    kept = {name: path for name, path in own.items() if path in code or file_filter.admits(path)}
    notes = []
    if left_out := sorted(own.keys() - kept.keys()):
        notes.append(f"Left out of the scorer (--exclude): {listed(left_out)}")
    return replace(scorer, files=kept, notes=notes)
