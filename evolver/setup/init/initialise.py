"""`init`: copies the user's harness, scorer and tasks into a new folder, and scores the baseline.

It works in a folder of another name, and renames that last. So a refusal leaves no half-made
project, and an interrupted `init` keeps the runs that it paid for.
"""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

from evolver.errors import InputError
from evolver.measure.scoring.pairwise import ORDERS
from evolver.measure.scoring.table import scorer_named
from evolver.proof.checking import require_metrics
from evolver.run.builds.store import prune
from evolver.search.proposers.drafter import choose_drafter
from evolver.settings.options import InitOptions
from evolver.setup.init.advice import ExampleTask, advise_on_scorer, describe_run
from evolver.setup.init.baseline import score_baseline
from evolver.setup.init.doubts import read_new_project
from evolver.setup.init.drafting import draft_baseline, hand_in_draft, recognise_draft
from evolver.setup.init.layout import (
    keep_calls,
    lay_out_project,
    looks_so_far,
    read_earlier_tasks,
    record_splits,
    save_settings,
    text_to_save,
    write_earlier_tasks,
)
from evolver.setup.init.own_harness import check_harness_options
from evolver.setup.init.reliability import (
    MAX_GRADED,
    PAIRWISE_TRIAL_CALLS,
    check_judge,
    check_noise,
    most_noise_runs,
    try_pairwise_judge,
)
from evolver.setup.starting import start_project
from evolver.store.files import FOLDER, remove
from evolver.store.folder import UNFINISHED, NewerFormat, Workspace
from evolver.store.opening import locked, open_workspace
from evolver.types.base import Frozen
from evolver.types.events import Listener, tell


class Preview(Frozen):
    splits: dict[str, int]
    inputs: dict[str, int] = {}
    """How many unlabelled inputs would be `open`, and how many `sealed`."""
    example: ExampleTask
    """The first search task."""
    task_runs: int
    """The runs that score the baseline."""
    noise_runs: int = 0
    """The most search tasks that run once more, to check for noise."""
    judge_calls: int
    """The most calls of the judge, with those that check it against people's ratings."""
    drafter: str | None = None
    """The agent that would write the harness."""
    environment: str | None = None
    """What the tasks run in: `conversation`, `harbor` or a file of the user's."""


def preview(project: Path, harness: Path | None, options: InitOptions, on_event: Listener) -> Preview:
    """Reads the files for `init --dry-run`, which runs and writes nothing."""
    check_harness_options(project, harness, options)
    existing, seen = Workspace(project / FOLDER), []
    if existing.root.exists():
        seen = read_earlier_tasks(existing, on_event)
        if not options.get("force"):
            tell(on_event, [f"{FOLDER}/ already holds a history. This is what --force would do."])
    draft = Workspace(project / UNFINISHED)
    inputs = read_new_project(draft, harness, options, seen, on_event)
    task = next(task for task in inputs.tasks if task.split == "search")
    settings, scored = inputs.config.eval, [one for one in inputs.tasks if one.split != "test"]
    kind = scorer_named(settings.scorer)
    noise_runs = most_noise_runs(settings.repeats, inputs.origin.splits["search"])
    judged = [one for one in scored if kind.asks_judge(one)]
    judged_again = min(noise_runs, sum(one.split == "search" for one in judged))
    judge_calls = settings.repeats * len(judged) + judged_again
    if kind.is_relative:
        judge_calls = PAIRWISE_TRIAL_CALLS + ORDERS * judged_again
    if kind.grades_by_rubric:
        rated = sum(one.split == "search" and one.rating is not None for one in inputs.tasks)
        judge_calls += min(MAX_GRADED, rated)
    if warning := kind.warning(inputs.tasks):
        tell(on_event, [], [warning])
    if not kind.gives_metrics:
        require_metrics(inputs.config.guards, [])
    drafter = None
    if harness is None:
        try:
            drafter = choose_drafter(inputs.config, draft, inputs.environ)
        except InputError as error:
            tell(on_event, [], [str(error)])
    return Preview(
        splits=inputs.origin.splits,
        inputs=inputs.origin.inputs,
        example=ExampleTask(**task.for_harness(), expected=task.expected),
        task_runs=settings.repeats * len(scored),
        noise_runs=noise_runs,
        judge_calls=judge_calls,
        drafter=drafter,
        environment=inputs.config.environment.entry,
    )


def initialise(
    project: Path, harness: Path | None, options: InitOptions, on_event: Listener, *, save: bool
) -> Workspace:
    final, draft = Workspace(project / FOLDER), Workspace(project / UNFINISHED)
    with contextlib.ExitStack() as stack:
        earlier = _earlier(final, stack, force=options.get("force", False))
        check_harness_options(project, harness, options)
        seen = read_earlier_tasks(earlier, on_event) if earlier else []
        looks = looks_so_far(earlier, on_event)
        inputs = read_new_project(draft, harness, options, seen, on_event)
        to_save = text_to_save(draft, inputs) if save else None
        with locked(draft, "init"), _removed_if_refused(draft):
            lay_out_project(draft, inputs, earlier)
            write_earlier_tasks(draft, seen, inputs.tasks)
            draft.save(looks.model_copy(update={"used_inputs": ()}))  # none of those is sealed now
            recognise_draft(draft, earlier)
            config = inputs.config
            del inputs  # the project reads its own copy of the tasks
            with start_project(draft, config, on_event) as opened:
                if harness is None:
                    draft_baseline(opened, options.get("model"))
                score = score_baseline(opened).combined_score
                try_pairwise_judge(opened)
                check_noise(opened)
                opened.services.report.note(describe_run(opened))
                advise_on_scorer(opened, score)
                if "rating_field" in options:
                    check_judge(opened)
                opened.preparer.prune()
            if harness is None:
                hand_in_draft(draft, on_event)
            if to_save is not None:
                save_settings(draft, to_save)
            if final.root.exists():
                aside = next(path for path in _old_names(project) if not path.exists())
                prune(final)
                final.root.rename(aside)
                tell(on_event, [f"Moved the old folder to {aside.name}."])
            draft.root.rename(final.root)
    final.holder_file.unlink(missing_ok=True)
    record_splits(final, on_event)
    return final


def _old_names(project: Path) -> Iterator[Path]:
    return (project / f"{FOLDER}.old-{number}" for number in itertools.count(1))


def _earlier(final: Workspace, stack: contextlib.ExitStack, *, force: bool) -> Workspace | None:
    """Returns the folder that this one follows: after a kill between the two renames, the newest old one."""
    if not final.root.exists():
        olds = list(itertools.takewhile(Path.exists, _old_names(final.project)))
        return Workspace(olds[-1]) if olds and force else None
    if not force:
        raise InputError(
            f"{final.root} already holds a history.",
            "Go on with `evolver evolve`, or take in your edits with `evolver update`.\n"
            "To start again, add --force, which moves the old folder aside.",
        )
    try:
        open_workspace(final.project)
    except NewerFormat:
        raise
    except InputError:
        pass  # a damaged folder is what --force is for
    stack.enter_context(locked(final, "init"))
    return final


@contextlib.contextmanager
def _removed_if_refused(draft: Workspace) -> Iterator[None]:
    try:
        yield
    except InputError:
        keep_calls(draft)
        remove(draft.root)
        raise
