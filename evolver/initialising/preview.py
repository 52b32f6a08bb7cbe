"""`init --dry-run`: how the tasks were read, and what the baseline would take. It runs and writes nothing."""

from collections.abc import Sequence
from pathlib import Path

from evolver.config import EvalConfig
from evolver.errors import InputError
from evolver.initialising.draft_options import check_harness_options, with_model_allowed
from evolver.initialising.earlier_tasks import read_earlier_tasks
from evolver.initialising.inputs import read_with_caveats
from evolver.initialising.judge_check import MAX_GRADED
from evolver.initialising.scorer_advice import short_answers_warning
from evolver.options import InitOptions
from evolver.proposers.drafter import choose_drafter
from evolver.runtime.environment import read_environment
from evolver.scoring.agreement import asks_judge
from evolver.search.checking import require_metrics
from evolver.types.base import Frozen, Json
from evolver.types.events import Listener, tell
from evolver.types.tasks import SEEN, Task
from evolver.workspace.files import FOLDER
from evolver.workspace.folder import UNFINISHED, Workspace


class ExampleTask(Frozen):
    id: str
    input: Json
    metadata: dict[str, Json]
    expected: Json


class Preview(Frozen):
    splits: dict[str, int]
    example: ExampleTask
    """The first search task."""
    task_runs: int
    """That score the baseline. The check for noise runs some search tasks once more."""
    judge_calls: int
    """At most, with those that check it against people's ratings."""
    drafter: str | None = None
    """The agent that would write the harness."""


def preview(project: Path, harness: Path | None, options: InitOptions, on_event: Listener) -> Preview:
    check_harness_options(project, harness, options)
    existing, seen = Workspace(project / FOLDER), []
    if existing.root.exists():
        seen = read_earlier_tasks(existing, on_event)
        if not options.get("force"):
            tell(on_event, [f"{FOLDER}/ already holds a history. This is what --force would do."])
    draft = Workspace(project / UNFINISHED)
    inputs = read_with_caveats(draft, harness, with_model_allowed(options), seen, on_event, is_new=True)
    task = next(task for task in inputs.tasks if task.split == "search")
    settings, splits = inputs.config.eval, inputs.origin.splits
    runs = settings.repeats * sum(splits[split] for split in SEEN)
    scored = [task for task in inputs.tasks if task.split != "test"]
    if settings.scorer == "contains" and (warning := short_answers_warning(scored)):
        tell(on_event, [], [warning])
    if settings.scorer:  # a built-in one gives no metrics
        require_metrics(inputs.config.guards, [])
    drafter = None
    if harness is None:
        environ = read_environment(map(draft.to_user_path, inputs.origin.env_files))
        try:
            drafter = choose_drafter(inputs.config, draft, environ)
        except InputError as error:
            tell(on_event, [], [str(error)])
    return Preview(
        splits=splits,
        example=ExampleTask(**task.for_harness(), expected=task.expected),
        task_runs=runs,
        judge_calls=_judge_calls(settings, scored),
        drafter=drafter,
    )


def _judge_calls(settings: EvalConfig, tasks: Sequence[Task]) -> int:
    if settings.scorer == "judge":
        rated = sum(task.split == "search" and task.rating is not None for task in tasks)
        return settings.repeats * len(tasks) + min(rated, MAX_GRADED)
    return settings.repeats * sum(asks_judge(settings.scorer, [task]) for task in tasks)
