"""Turns the user's files and flags into a project's inputs, before anything is written or run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from evolver.config import Config, parse_config
from evolver.initialising.doubts import check_fields, check_files, check_task_files
from evolver.initialising.exposed import find_exposed
from evolver.initialising.origin import origin_of
from evolver.initialising.settings import found_settings
from evolver.initialising.sources import HarnessFinder, read_harness, read_sources
from evolver.initialising.tasks import split_sizes, tell_splits
from evolver.intake.harness import HarnessSource
from evolver.proposers.tuner.search_space import space_warnings
from evolver.scoring.table import check_tasks
from evolver.settings.options import InitOptions, lasting_options, to_settings
from evolver.tasks.attachments import TaskFileSources
from evolver.tasks.near_duplicates import split_caveats
from evolver.types.events import Listener, tell
from evolver.types.tasks import Task
from evolver.wording import counted
from evolver.workspace.folder import Workspace
from evolver.workspace.stored import Origin


@dataclass(frozen=True)
class InitInputs:
    config: Config
    stored_config: Config
    """Without the caps, which hold for one command."""
    origin: Origin
    harness: HarnessSource
    scorer_files: dict[str, Path]
    tasks: list[Task]
    task_files: TaskFileSources

    @property
    def own_scorer_files(self) -> dict[str, Path]:
        """Without the harness's `config.json`, which a script beside it brings along unasked."""
        configs = {path.resolve() for path in self.harness.files.values() if path.name == "config.json"}
        return {name: path for name, path in self.scorer_files.items() if path.resolve() not in configs}


def read_with_caveats(
    draft: Workspace,
    harness: Path | None,
    options: InitOptions,
    seen: Sequence[Task],
    on_event: Listener,
    find_harness: HarnessFinder = read_harness,
    *,
    is_new: bool = False,
) -> InitInputs:
    """Reads the inputs, with the caveats that concern a search. `is_new` is for `init`'s project."""
    inputs = read_inputs(draft, harness, options, seen, on_event, find_harness)
    if is_new:
        inputs = _with_exposed_tasks_open(inputs, Path(options.get("tasks", "")).resolve(), on_event)
    tasks, files = inputs.tasks, inputs.harness.files
    tell_splits(inputs.origin.splits, on_event)
    caveats = [*split_caveats(tasks), *check_files(files, inputs.scorer_files, tasks, on_event)]
    caveats += check_task_files(tasks, inputs.task_files, inputs.scorer_files | files, options, on_event)
    if "suite" not in options:  # whose agents get no id and no metadata
        caveats += check_fields(tasks, on_event)
    if "config.json" in files:
        tell(on_event, (), space_warnings(files["config.json"]))
    return replace(inputs, origin=inputs.origin.model_copy(update={"caveats": tuple(caveats)}))


def _with_exposed_tasks_open(inputs: InitInputs, source: Path, on_event: Listener) -> InitInputs:
    """Makes search tasks of those that a proposer could read. No other task changes its split."""
    readable = inputs.scorer_files | inputs.harness.files
    folder = source if source.is_dir() else source.parent
    exposed = find_exposed(inputs.tasks, readable, inputs.task_files, folder)
    if not exposed:
        return inputs
    count = counted(len(exposed), "held-out task")
    tell(on_event, [], [f"Files that proposers read give away {count}, now among the search tasks."])
    tasks = [
        task.model_copy(update={"split": "search"}) if task.id in exposed else task for task in inputs.tasks
    ]
    return replace(
        inputs, tasks=tasks, origin=inputs.origin.model_copy(update={"splits": split_sizes(tasks)})
    )


def read_inputs(
    draft: Workspace,
    harness: Path | None,
    options: InitOptions,
    seen: Sequence[Task],
    on_event: Listener,
    find_harness: HarnessFinder = read_harness,
) -> InitInputs:
    """Reads the user's files and options. With no `harness`, one will be drafted.

    `seen` are the tasks of all earlier projects in this place.
    """
    sources = read_sources(draft.project, harness, options, seen, on_event, find_harness)
    found = found_settings(draft, sources, options)
    stored = parse_config("In the options", to_settings(lasting_options(options)), found)
    check_tasks(stored, sources.tasks)
    return InitInputs(
        config=parse_config("In the options", to_settings(options), found),
        stored_config=stored,
        origin=origin_of(draft, harness, options, sources, stored),
        harness=sources.harness,
        scorer_files=sources.scorer_files,
        tasks=sources.tasks,
        task_files=sources.task_files,
    )
