"""Reads the user's files again as `init` did, so that no held-out task gets in among them."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from evolver import state
from evolver.errors import InputError
from evolver.measure.statistics.quotes import quoted_tasks, wholly_quoted
from evolver.run.intake.harness import HarnessSource
from evolver.settings.file import NAME
from evolver.settings.options import InitOptions, split_eval
from evolver.setup.init.doubts import A_FEW, exposed_tasks, field_doubts, note_caveats
from evolver.setup.init.drafting import DRAFT_CAVEAT
from evolver.setup.init.inputs import Inputs
from evolver.setup.init.own_harness import read_harness
from evolver.setup.init.unlabelled import KeptInputs
from evolver.store.files import read_bytes
from evolver.store.folder import Workspace
from evolver.store.programs import paths_of, read_program, sha256
from evolver.store.stored import Origin
from evolver.tasks.near_duplicates import near_key, split_caveats
from evolver.types.events import Event, Listener, tell
from evolver.types.history import BASELINE
from evolver.types.tasks import Task
from evolver.wording import counted


def read_again(
    workspace: Workspace, options: Mapping[str, Any], seen: list[Task], kept: KeptInputs, on_event: Listener
) -> Inputs:
    harness = Path(options["harness"])
    others = cast(InitOptions, {name: value for name, value in options.items() if name != "harness"})
    former = [workspace.to_user_path(path) for path in workspace.origin.answer_paths]

    def find_harness(path: Path, given: InitOptions, leave_out: Sequence[Path]) -> HarnessSource:
        return _without_build_output(read_harness(path, given, [*leave_out, *former]), workspace)

    said: list[Event] = []  # held back, since a second reading replaces the first
    with contextlib.chdir(workspace.project):  # --entry and --command may name files from there
        _require_sources(options)
        inputs = Inputs(workspace, harness, others, seen, said.append, find_harness, kept)
        if exposed := _exposed(workspace, inputs):
            said.clear()
            inputs = Inputs(workspace, harness, others, [*seen, *exposed], said.append, find_harness, kept)
        note_caveats(inputs, others, said.append)
    for event in said:
        on_event(event)
    if exposed:
        count = counted(len(exposed), "task")
        tell(on_event, [], [f"Files that proposers read quote {count}, which are therefore search tasks."])
    return inputs


def caveats_after(workspace: Workspace, found: Origin, *, harness_changed: bool) -> tuple[str, ...]:
    """Returns the caveats of the new reading, with those of the project that still hold."""
    old = workspace.origin
    # What a proposer could once read stays a doubt. What lies in the tasks themselves can be mended.
    mendable = [*split_caveats(workspace.all_tasks), *field_doubts(workspace.all_tasks)]
    if not state.candidates(workspace.history()):
        mendable = [caveat for caveat in old.caveats if caveat != DRAFT_CAVEAT]
    if harness_changed:
        mendable.append(DRAFT_CAVEAT)
    caveats = [*(caveat for caveat in old.caveats if caveat not in mendable), *found.caveats]
    return tuple(dict.fromkeys(caveats))


def _require_sources(options: Mapping[str, Any]) -> None:
    for name in ("harness", "tasks", "eval", "suite"):
        if name not in options:
            continue
        path = split_eval(options[name])[0] if name == "eval" else Path(options[name])
        if not path.exists():
            raise InputError(
                f"{path} is no file or folder.",
                f"If it has moved, say where: evolver update --{name} PATH",
            )


def _exposed(workspace: Workspace, inputs: Inputs) -> list[Task]:
    """Returns held-out tasks that the user's harness newly quotes, and new ones that any version does."""
    baseline = paths_of(read_program(workspace.version_dir(BASELINE)))
    held_out = {task.id for task in inputs.tasks if task.split != "search"}
    quoted = newly_quoted(inputs.tasks, inputs.harness.files, baseline)
    if len(quoted & held_out) > max(A_FEW, len(held_out) / 2):
        files = inputs.harness.files.items()
        name, copy = max(files, key=lambda file: len(newly_quoted(inputs.tasks, dict([file]), baseline)))
        raise InputError(
            f"{workspace.from_user_path(copy)} would become part of the harness, and seems to be a copy of "
            "your tasks. Proposers could read it, which would leave nothing to prove a gain on.",
            f'Move it away, or put exclude = ["{name}"] in {NAME}. Nothing was changed.',
        )
    known = {near_key(task.input) for task in workspace.all_tasks}
    if new := [task for task in inputs.tasks if near_key(task.input) not in known]:
        programs = (read_program(workspace.version_dir(row.version)) for row in workspace.history())
        distinct = {sha256(path): path for program in programs for path in paths_of(program).values()}
        quoted |= wholly_quoted(new, _text(distinct.values()))
    return exposed_tasks(inputs.tasks, quoted)


def _without_build_output(harness: HarnessSource, workspace: Workspace) -> HarnessSource:
    baseline = state.baseline(workspace.history())
    own = set(read_program(workspace.version_dir(BASELINE)).files)
    files = {
        name: path
        for name, path in harness.files.items()
        if name in own or not (baseline.build and baseline.build.has_made(name))
    }
    return replace(harness, files=files)


def newly_quoted(tasks: Sequence[Task], new: Mapping[str, Path], old: Mapping[str, Path]) -> set[str]:
    """Returns the ids of the tasks that the files `new` quote, and the files `old` do not."""
    changed = [path for name, path in new.items() if name not in old or sha256(path) != sha256(old[name])]
    return quoted_tasks(tasks, _text(changed), _text(old.values())) if changed else set()


def _text(files: Iterable[Path]) -> str:
    return "\n".join(read_bytes(file).decode(errors="ignore") for file in files)
