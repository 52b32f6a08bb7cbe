"""Combines options that come from several places: the project, `evolver.toml` and a command's flags."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from evolver.config import RunConfig
from evolver.settings.declaration import Place
from evolver.settings.options import OPTIONS, SCORER_SOURCES, TASK_SOURCES


def rebased(options: Mapping[str, Any], old: Path, new: Path) -> dict[str, Any]:
    """Returns the options, with paths that started at the folder `old` starting at `new`."""
    old, new = old.resolve(), new.resolve()

    def moved(name: str, path: Place) -> Place:
        if OPTIONS[name].may_be_path and not os.path.exists(old / path):
            return path
        full = Path(os.path.abspath(old / path))
        if os.path.isabs(path) and not full.is_relative_to(new):
            return str(full)
        return os.path.relpath(full, new)

    return with_paths(options, moved)


def with_paths(options: Mapping[str, Any], moved: Callable[[str, Place], Place]) -> dict[str, Any]:
    """Returns the options with new paths. `moved` takes an option's name and one of its paths."""
    result = dict(options)
    for name, value in options.items():
        if not (OPTIONS[name].is_path or OPTIONS[name].may_be_path):
            continue
        if isinstance(value, list | tuple):
            result[name] = [moved(name, path) for path in value]
        else:
            result[name] = moved(name, value)
    return result


def hosts_of(run: RunConfig) -> dict[str, tuple[str, ...]]:
    """Returns the allowed and the blocked hosts of the settings, as options."""
    return {"allow_hosts": run.allow_hosts, "block_hosts": run.block_hosts}


def with_hosts_of(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the later options, whose hosts add to the earlier ones. The later choice for a host wins."""
    options = dict(later)
    for name, opposite in (("allow_hosts", "block_hosts"), ("block_hosts", "allow_hosts")):
        new_opposites = set(later.get(opposite, ())) - set(earlier.get(opposite, ()))
        hosts = [host for host in (*earlier.get(name, ()), *later.get(name, ())) if host not in new_opposites]
        if hosts or name in earlier:
            options[name] = tuple(dict.fromkeys(hosts))
    return options


def overlaid(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Lays sets of options over each other. The later wins, and hosts add up.

    One that names another scorer or other tasks also drops those of the earlier.
    """
    options: dict[str, Any] = {}
    for layer in layers:
        for rivals in (SCORER_SOURCES, TASK_SOURCES):
            if layer.keys() & set(rivals):
                options = {name: value for name, value in options.items() if name not in rivals}
        options |= with_hosts_of(options, layer)
    return options
