"""Works out which of a harness's files is run, and with which command."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from evolver.errors import InputError
from evolver.intake.file_filter import FileFilter
from evolver.sandbox.files import command_for
from evolver.wording import listed

_MODULES = (".py", ".js", ".mjs", ".cjs")
_PROGRAMS = (*_MODULES, ".sh")


def command_words(command: str | None, files: Mapping[str, Path]) -> list[str]:
    """A word that is the path of one of the user's files becomes its name in the version."""
    try:
        words = shlex.split(command or "")
    except ValueError as error:
        raise InputError(f"--command: {error}.", "Quote it as you would in a shell.") from None
    return [word if os.path.normpath(word) in files else _name_of(word, files) or word for word in words]


def _name_of(typed: str, files: Mapping[str, Path]) -> str | None:
    if not os.path.isfile(typed):
        return None
    path = Path(typed).parent.resolve() / Path(typed).name
    return next((name for name, file in files.items() if file == path), None)


def named_entry(entry: str, files: Mapping[str, Path], file_filter: FileFilter) -> tuple[str, str | None]:
    file, colon, function = entry.rpartition(":") if ":" in entry else (entry, "", "")
    if colon and not all(part.isidentifier() for part in function.split(".")):
        raise InputError(
            f"--entry {entry}: '{function}' is no function name.", "Write it as app/route.py:classify"
        )
    guesses = (os.path.normpath(file), _name_of(file, files), file.replace(".", "/") + ".py")
    name = next((guess for guess in guesses if guess and guess in files), None)
    if name is None:
        for why, names in file_filter.left_out.items():
            if any(f"{guesses[0]}/".startswith(f"{left.rstrip('/')}/") for left in names):
                raise InputError(
                    f"--entry: {file} is left out of the harness ({why}).", "Name a file that is in it."
                )
        raise InputError(
            f"--entry: the harness has no file {file}.", f"Its programs: {listed(_programs(files))}"
        )
    if colon and not name.endswith(_MODULES):
        raise InputError(
            f"--entry {entry}: only a Python or JavaScript function can be called.",
            f"Give --entry {name}, and have it take --input and --output.",
        )
    return name, function or None


def entry_in(words: Sequence[str], files: Mapping[str, Path]) -> str:
    guesses = [os.path.normpath(word) for word in words]
    if "-m" in words[:-1]:
        module = words[words.index("-m") + 1].replace(".", "/")
        guesses = [f"{top}{module}{end}" for top in ("", "src/") for end in (".py", "/__main__.py")] + guesses
    return next((guess for guess in guesses if guess in files), "")


def _programs(files: Mapping[str, Path]) -> list[str]:
    return [
        name
        for name, path in files.items()
        if (path.suffix in _PROGRAMS or (not path.suffix and os.access(path, os.X_OK)))
        and not path.name.startswith(("__init__.", "test_", "conftest.", "setup."))
    ]


def obvious_entry(path: Path, files: Mapping[str, Path]) -> str:
    programs = _programs(files)
    by_stem = (
        [name for name in programs if os.path.splitext(name)[0] == stem] for stem in ("harness", "main")
    )
    choices = next(filter(None, by_stem), programs)
    if len(choices) == 1:
        return choices[0]
    raise InputError(
        f"It is not clear which file of {path} to run." if choices else f"{path} holds no program to run.",
        (f"Found: {listed(choices)}.\n" if choices else "")
        + "Name a function with --entry FILE:FUNCTION, a program with --entry FILE, or give --command CMD.",
    )


def default_words(name: str, file: Path) -> list[str]:
    return [
        word.replace(file.name, name) if Path(word) == Path(file.name) else word for word in command_for(file)
    ]
