"""A project's options and settings, once `evolver.toml` and new flags are laid over those of `init`."""

from collections.abc import Collection, Mapping
from typing import Any

from evolver.checks.guards import guard_settings
from evolver.config import Config, parse_config
from evolver.flag_text import as_typed, from_flags, from_stored, parse_hosts
from evolver.initialising.inputs import InitInputs
from evolver.options import hosts_of, overlaid, setting_of
from evolver.settings_file import NAME, lasting_settings, read_settings
from evolver.workspace.folder import Workspace

_START = ("harness.command", "harness.entry", "harness.function")
_SCORER = ("eval.command", "eval.scorer")
_WORKED_OUT: Mapping[str, tuple[str, ...]] = {
    **dict.fromkeys(("harness", "entry", "command"), _START),
    **dict.fromkeys(("eval", "scorer"), _SCORER),
    "judge": ("roles.judge",),
    "judge_model": ("roles.judge.model",),
    "suite": (*_SCORER, "roles.judge"),
    "read": ("harness.read",),
    "writable": ("harness.writable",),
    "checks": (),
}
"""The settings that follow from an option, where that is not just the one of its name."""


def present_options(workspace: Workspace) -> dict[str, Any]:
    """Those of `init`, with what has changed in `evolver.toml` since. Their paths start at the project."""
    origin, options = workspace.origin, from_flags(workspace.origin.flags)
    if origin.tasks and "suite" not in options:  # `init` may have found them by itself
        options["tasks"] = origin.tasks.path
    stored_hosts = hosts_of(workspace.config().run)  # A later command may have added to them.
    options = {name: value for name, value in options.items() if name not in stored_hosts}
    options |= {name: hosts for name, hosts in stored_hosts.items() if hosts}
    if not (workspace.project / NAME).is_file():
        return options
    in_file = read_settings(workspace.project)
    for name in stored_hosts.keys() & options.keys():
        taken_out = parse_hosts(set(origin.settings.get(name, ())) - set(in_file.get(name, ())))
        options[name] = [host for host in options[name] if host not in taken_out]
    lasting = lasting_settings(in_file)
    for name in origin.settings.keys() - lasting.keys() - {"harness"}:
        from_file = as_typed(name, from_stored(name, origin.settings[name]))
        if name in options and as_typed(name, options[name]) == from_file:
            del options[name]
    edited = {name: in_file[name] for name, value in lasting.items() if origin.settings.get(name) != value}
    return overlaid(options, edited)


def changed_options(workspace: Workspace, inputs: InitInputs) -> list[str]:
    before, now = from_flags(workspace.origin.flags), from_flags(inputs.origin.flags)
    if workspace.origin.tasks and "tasks" in now:
        before["tasks"] = workspace.origin.tasks.path
    return sorted(name for name in before.keys() | now.keys() if before.get(name) != now.get(name))


def kept_config(workspace: Workspace, inputs: InitInputs, changed: Collection[str]) -> Config:
    """`config.json` may have been edited by hand, so only what follows from a changed option is replaced."""
    stored, found = workspace.config(), inputs.stored_config
    places = ["stack"]
    for name in changed:
        places += _WORKED_OUT.get(name, filter(None, [setting_of(name)]))
    if stored.harness.entry and stored.harness.entry not in inputs.harness.files:
        places += _START
    if stored.roles.judge.agent is None and found.roles.judge.agent:
        places.append("roles.judge")
    if inputs.origin.scorer is None and inputs.origin.scorer_imports:  # the rubric is a file
        places.append("eval.rubric")
    settings, new = stored.model_dump(), found.model_dump()
    for place in places:
        _copy(place, new, settings)
    if "checks" in changed or "guards" in changed:
        before = from_flags(workspace.origin.flags)
        for name in {*before.get("checks", {}), *guard_settings(before.get("guards", ()), {})}:
            settings["checks"].pop(name, None)
        settings["checks"] |= new["checks"]
    return parse_config("In the options", settings)


def _copy(place: str, source: dict[str, Any], target: dict[str, Any]) -> None:
    *sections, key = place.split(".")
    for section in sections:
        source, target = source[section], target[section]
    target[key] = source[key]
