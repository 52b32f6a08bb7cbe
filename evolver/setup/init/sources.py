"""Finds and reads the user's harness, scorer, tasks, rubric and `.env` files, and checks their flags."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from evolver.errors import InputError
from evolver.measure.scoring.table import SCORERS, scorer_named
from evolver.run.environment import read_environment
from evolver.settings.config import ENVIRONMENT
from evolver.settings.options import SCORER_SOURCES, TASK_SOURCES, InitOptions
from evolver.setup.containers import with_harbor
from evolver.setup.environment import check_environment_flags, read_environment_files
from evolver.setup.init.own_harness import (
    HarnessFinder,
    check_build_flags,
    future_harness,
    harness_env_files,
)
from evolver.setup.init.own_scorer import named_eval, read_scorer
from evolver.setup.init.tasks import load_tasks
from evolver.setup.init.unlabelled import KeptInputs, input_paths
from evolver.tasks.attachments import TaskFileSources
from evolver.tasks.encoding import decode, is_utf8
from evolver.tasks.reader import find_tasks
from evolver.types.conversations import CONVERSATION
from evolver.types.events import Listener, tell
from evolver.types.tasks import Task
from evolver.wording import listed

if TYPE_CHECKING:
    from evolver.suites.as_tasks import SuiteTasks


class Sources:
    """The user's files, found and read. With no `harness_path`, the harness is still to be drafted."""

    def __init__(
        self,
        project: Path,
        harness_path: Path | None,
        options: InitOptions,
        seen: Sequence[Task],
        on_event: Listener,
        find_harness: HarnessFinder,
        kept: KeptInputs = KeptInputs(),  # noqa: B008
    ) -> None:
        options = with_harbor(project, options, has_harness=harness_path is not None)
        check_environment_flags(options)
        _check_sources(options)
        self.rubric_file, self.rubric = None, None
        if os.path.isfile(options.get("rubric", "")):
            self.rubric_file = Path(options["rubric"])
            self.rubric = _read_rubric(self.rubric_file, options.get("encoding"), on_event)
        self.script, self.eval_function = named_eval(options, harness_path)
        self.tasks_path = _tasks_path(project, self.script, options)
        self.suite = _load_suite(harness_path, options) if harness_path else None
        self.hidden = self.suite.files if self.suite else _promptfoo_files(self.tasks_path, options)
        """The files of a suite or of promptfoo's tests, which hold answers."""
        source = self.suite or self.tasks_path
        answer_files = self.hidden or list(filter(None, [self.tasks_path]))
        answer_files = [*answer_files, *input_paths(options)]

        loaded = None
        self.task_files = TaskFileSources()
        if options.get("file_fields"):  # These come first, since the harness must leave their files out.
            if self.suite or "langsmith_dataset" in options:
                raise InputError(
                    "--file-field needs tasks from a file or a folder, since its paths start there.",
                    "Name them with --tasks PATH, or leave out --file-field.",
                )
            environ = read_environment([])
            loaded = load_tasks(project, source, options, environ, seen, on_event, self.task_files, kept)
            answer_files = [*answer_files, *self.task_files.paths]

        self.environment = read_environment_files(options, answer_files)
        if harness_path:
            leave_out = [path.absolute() for path in (*answer_files, self.script, self.rubric_file) if path]
            self.harness = find_harness(harness_path, options, leave_out)
        else:
            self.harness = future_harness(project, options)
        if unshared := self.environment.unshared(self.harness):
            self.hidden = [*self.hidden, *unshared]
            if harness_path:
                self.harness = find_harness(harness_path, options, [*leave_out, *unshared])
        check_build_flags(self.harness, options)
        self.env_files = harness_env_files(self.harness, project)
        self.environ = read_environment(self.env_files)
        self.tasks, self.unlabelled = loaded or load_tasks(
            project, source, options, self.environ, seen, on_event, self.task_files, kept
        )
        tell(on_event, self.harness.notes)
        if names := [os.path.relpath(file) for file in self.env_files]:
            tell(on_event, [f"The harness gets the variables in {listed(names)}."])
        self.scorer = None
        if self.script:
            self.scorer = read_scorer(self.script, answer_files, options.get("exclude", ()))
            tell(on_event, self.scorer.notes)
        self.scorer_files = (self.scorer.files if self.scorer else {}) | self.environment.files


def _check_sources(options: InitOptions) -> None:
    def named(*names: str) -> list[str]:
        return [f"--{name.replace('_', '-')}" for name in names if name in options]

    for given in (named(*SCORER_SOURCES), named(*TASK_SOURCES)):
        if len(given) > 1:
            raise InputError(f"{' and '.join(given)} do not go together.", "Keep one of them.")
    built_in = ", ".join(SCORERS)
    if not named(*SCORER_SOURCES) and options.get("environment", CONVERSATION) == CONVERSATION:
        raise InputError(
            "There is no scorer.", f"Name your script with --eval FILE, or --scorer: {built_in}."
        )
    known = [*SCORERS, ENVIRONMENT] if "environment" in options else SCORERS
    if "scorer" in options and options["scorer"] not in known:
        raise InputError(f"There is no scorer named {options['scorer']}.", f"Choose from: {built_in}.")
    if "suite" in options and options.get("inputs"):
        raise InputError("--inputs and --suite do not go together.", "Keep one of them.")
    for path in options.get("read", ()):
        if not os.path.exists(path):
            raise InputError(f"--read: {path} is no file or folder.", "Check the path.")


def _read_rubric(file: Path, encoding: str | None, on_event: Listener) -> str:
    data = file.read_bytes()
    # An --encoding that is meant for the tasks must not garble a UTF-8 rubric.
    text, warnings = decode(data, str(file), None if is_utf8(data) else encoding)
    tell(on_event, [], warnings)
    return text


def _tasks_path(project: Path, script: Path | None, options: InitOptions) -> Path | None:
    if "tasks" in options:
        return Path(options["tasks"])
    if "suite" in options or "langsmith_dataset" in options:
        return None
    folders = [project]
    if script:
        folders = [script, script.parent, project] if script.is_dir() else [script.parent, project]
    if found := find_tasks(folders):
        return found
    if _takes_promptfoo(options) and (project / "promptfooconfig.yaml").is_file():
        return project / "promptfooconfig.yaml"
    if options.get("inputs"):
        if not scorer_named(options.get("scorer")).answers.required:
            return None
        raise InputError(
            f"--scorer {options['scorer']} needs tasks with answers, and --inputs have none.",
            'Name those with --tasks PATH, or use --scorer pairwise --rubric "What a good output is".',
        )
    raise InputError(
        "There are no tasks: found no tasks/ or tasks.* beside the scorer or in this folder.",
        "Name them with --tasks PATH.",
    )


def _load_suite(harness: Path, options: InitOptions) -> "SuiteTasks | None":
    if "suite" not in options:
        return None
    from evolver.suites.as_tasks import suite_tasks

    return suite_tasks(Path(options["suite"]), harness)


def _takes_promptfoo(options: InitOptions) -> bool:
    return scorer_named(options.get("scorer")).answers.promptfoo


def _promptfoo_files(tasks_path: Path | None, options: InitOptions) -> list[Path]:
    if not _takes_promptfoo(options):
        return []
    if not tasks_path:
        raise InputError("--scorer assertions takes promptfoo's tests.", "Name their file with --tasks.")
    from evolver.tasks.promptfoo.reader import suite_files

    return suite_files(tasks_path, options.get("encoding"))
