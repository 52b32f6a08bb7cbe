"""Checks the flags of an `init` that has no harness yet, and describes the harness that it will draft."""

import os
from pathlib import Path

from evolver.errors import InputError
from evolver.intake.harness import HarnessSource
from evolver.settings.options import InitOptions, to_flags

DRAFT = "harness.py"
_NEED_A_HARNESS = ("suite", "command", "harness_config", "build", "writable", "include", "exclude")


def check_harness_options(project: Path, harness: Path | None, options: InitOptions) -> None:
    if harness:
        if "model" in options:
            raise InputError(
                "--model is for a harness that evolver drafts, and yours names its own model.",
                "Leave out --model, or leave out --harness to have one drafted from --goal.",
            )
        return
    if not options.get("goal", "").strip():
        raise InputError(
            "There is no harness.",
            'Name yours with --harness PATH, or have one drafted with --goal "what it should do".',
        )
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


def with_model_allowed(options: InitOptions) -> InitOptions:
    """The options that are stored. Later versions may call --model, even if the draft does not."""
    stored = options.copy()
    if model := stored.pop("model", None):
        stored["allow_models"] = list(dict.fromkeys([*options.get("allow_models", ()), model]))
    return stored
