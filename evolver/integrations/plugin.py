"""Copies evolver's slash commands and its agent to where Claude Code finds them, and removes them."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from evolver.assets import asset
from evolver.errors import InputError


def claude_folder(environ: Mapping[str, str], project: Path | None) -> Path:
    if project:
        return project / ".claude"
    return Path(environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude").expanduser().absolute()


def shipped() -> list[str]:
    """Each file's name, which is the same in evolver and below Claude Code's folder."""
    files = [*asset("skills").glob("*/SKILL.md"), *asset("agents").glob("harness-evolver-*.md")]
    return sorted(file.relative_to(asset("")).as_posix() for file in files)


def install(folder: Path) -> list[Path]:
    """Replaces earlier copies, and gives the files written."""
    uninstall(folder)
    try:
        for name in shipped():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(asset(name).read_bytes())
    except OSError as error:
        raise _refused(error) from None
    return [folder / name for name in shipped()]


def uninstall(folder: Path) -> list[Path]:
    """Gives the files removed. A link is removed, never what it leads to."""
    removed = []
    for name in shipped():
        file = folder / name
        own_folder = file.name == "SKILL.md"
        target = file.parent if own_folder and file.parent.is_symlink() else file
        if target.parent.resolve() == asset(name).parent.resolve():
            raise InputError(
                f"{file} is evolver's own copy.", "Remove the link that leads there, and try again."
            )
        try:
            target.unlink()
        except FileNotFoundError:
            continue
        except OSError as error:
            raise _refused(error) from None
        removed.append(file)
        if own_folder:
            with contextlib.suppress(OSError):  # the user keeps files of their own there
                file.parent.rmdir()
    return removed


def _refused(error: OSError) -> InputError:
    return InputError(
        f"Cannot change {error.filename}: {error.strerror}.",
        "Make that folder writable, or use --project to install for this project alone.",
    )
