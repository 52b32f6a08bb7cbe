"""Compares two sets of conditions, and says in words what differs."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from evolver.conditions.packages import NPM
from evolver.config import HarnessConfig
from evolver.types.base import Json
from evolver.wording import clipped, listed, some
from evolver.workspace.stored import Conditions, Observed, UpdateCounts


@dataclass(frozen=True)
class ConditionChange:
    kind: Literal["scorer", "harness", "outside"]
    """`outside` has no known cause, and may be a service that is down."""
    what: str


_UPDATES = {
    "answers": ConditionChange("scorer", "expected answers were updated"),
    "scorer": ConditionChange("scorer", "the scorer was updated"),
    "tasks": ConditionChange("harness", "the tasks were updated"),
    "harness": ConditionChange("harness", "your own harness became the baseline"),
}


def changes_between(before: Conditions | None, now: Conditions) -> list[ConditionChange]:
    """Runs of release 1.0 have no conditions, and are not repeated for that alone."""
    if before is None:
        return []
    of_the_harness = [
        *_settings(_harness_defaults() | before.harness, now.harness),
        *_env_settings(before.env, now.env),
        *_read_paths(before, now),
        *_packages(before.packages, now.packages),
    ]
    changes = [ConditionChange("scorer", what) for what in _settings(before.scorer, now.scorer)]
    changes += [ConditionChange("harness", what) for what in of_the_harness]
    changes += _observed(before.observed, now.observed)
    return changes + changes_by_updates(before.revisions, now.revisions)


def changes_by_updates(before: UpdateCounts, now: UpdateCounts) -> list[ConditionChange]:
    return [change for name, change in _UPDATES.items() if getattr(before, name) != getattr(now, name)]


def only_scorer(changes: Sequence[ConditionChange]) -> bool:
    """Whether stored outputs still hold."""
    return all(change.kind == "scorer" for change in changes)


def describe(changes: Sequence[ConditionChange]) -> str:
    return listed([change.what for change in changes], separator="; ")


def alias_moved(model: str, old: Sequence[str], new: Sequence[str]) -> str:
    return f"{clipped(model)} now answers as {some(new)}, not as {some(old)}"


def _harness_defaults() -> dict[str, Json]:
    """What runs had before a setting was added."""
    harness = HarnessConfig().model_dump(mode="json")
    return {f"harness.{name}": value for name, value in harness.items()} | {"run.block_hosts": []}


def _settings(before: Mapping[str, Json], now: Mapping[str, Json]) -> Iterator[str]:
    """A setting that only one release knows is no change."""
    for name in now:
        if name not in before or before[name] == now[name]:
            continue
        if name != "rule":
            yield f"{name} went from {_shown(before[name])} to {_shown(now[name])}"
        elif before["eval.scorer"] == now["eval.scorer"]:
            yield f"this release corrects the rule of the scorer {now['eval.scorer']}"


def _env_settings(before: Mapping[str, str] | None, now: Mapping[str, str] | None) -> Iterator[str]:
    if before is None or now is None:
        return
    for name in sorted(before.keys() | now.keys()):
        if name not in before:
            yield f"the .env setting {name} was added"
        elif name not in now:
            yield f"the .env setting {name} was removed"
        elif before[name] != now[name]:
            yield f"the .env setting {name} has another value"


def _read_paths(before: Conditions, now: Conditions) -> Iterator[str]:
    for path in sorted(before.read.keys() | now.read.keys()):
        if path not in before.read:
            yield f"the --read path {path} was added"
        elif path not in now.read:
            yield f"the --read path {path} was removed"
        elif before.read[path].content != now.read[path].content:
            yield f"the --read path {path} holds something else"


def _packages(before: Mapping[str, str], now: Mapping[str, str]) -> Iterator[str]:
    for name in sorted(before.keys() | now.keys()):
        old, new = before.get(name, "not installed"), now.get(name, "not installed")
        if old != new:
            yield f"the package {name.removeprefix(NPM)} went from {old} to {new}"


def _observed(before: Observed, now: Observed) -> Iterator[ConditionChange]:
    for role, models in now.snapshots.items():
        for model, names in models.items():
            old = before.snapshots.get(role, {}).get(model)
            if old and old != names:
                whose = "the judge's model " if role == "judge" else ""
                what = whose + alias_moved(model, old, names)
                yield ConditionChange("scorer" if role == "judge" else "harness", what)
    if now.model_drifts != before.model_drifts:
        yield ConditionChange("harness", "the model answers differently, under the same name")
    if now.outside_changes != before.outside_changes:
        yield ConditionChange(
            "outside", "something that the harness uses, such as a service, acts differently"
        )


def _shown(value: Json) -> str:
    return clipped(json.dumps(value, ensure_ascii=False), 60)
