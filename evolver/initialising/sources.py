"""Finds and reads the user's harness, scorer, tasks, rubric and `.env` files."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from evolver.errors import InputError
from evolver.initialising.build_settings import check_build_flags, with_build_files
from evolver.initialising.doubts import require_task_file
from evolver.initialising.draft_options import future_harness
from evolver.initialising.tasks import load_tasks
from evolver.intake.harness import HarnessSource, gather_harness
from evolver.runtime.environment import find_env_files, read_environment
from evolver.scoring.table import SCORERS, scorer_named
from evolver.settings.options import SCORER_SOURCES, TASK_SOURCES, InitOptions
from evolver.tasks.attachments import TaskFileSources
from evolver.tasks.encoding import decode, is_utf8
from evolver.tasks.reader import find_tasks
from evolver.types.events import Listener, tell
from evolver.types.tasks import Task
from evolver.wording import listed

if TYPE_CHECKING:
    from evolver.suites.as_tasks import SuiteTasks


HarnessFinder: TypeAlias = Callable[[Path, InitOptions, Sequence[Path]], HarnessSource]
"""Like `read_harness`."""


@dataclass(frozen=True)
class Sources:
    harness: HarnessSource
    script: Path | None
    """What `--eval` names."""
    scorer: HarnessSource | None
    """That script, with the files that it brings along."""
    rubric_file: Path | None
    rubric: str | None
    """The text of that file."""
    suite: "SuiteTasks | None"
    tasks_path: Path | None
    tasks: list[Task]
    task_files: TaskFileSources
    hidden: Sequence[Path]
    """The files of a suite or of promptfoo's tests, which hold answers."""
    env_files: list[Path]
    environ: Mapping[str, str]

    @property
    def scorer_files(self) -> dict[str, Path]:
        return self.scorer.files if self.scorer else {}


def read_sources(
    project: Path,
    harness_path: Path | None,
    options: InitOptions,
    seen: Sequence[Task],
    on_event: Listener,
    find_harness: HarnessFinder,
) -> Sources:
    _check_sources(options)
    rubric_file, rubric = None, None
    if os.path.isfile(options.get("rubric", "")):
        rubric_file = Path(options["rubric"])
        rubric = _read_rubric(rubric_file, options.get("encoding"), on_event)
    script = Path(options["eval"]).absolute() if "eval" in options else None
    tasks_path = _tasks_path(project, script, options)
    suite = _load_suite(harness_path, options) if harness_path else None
    hidden = suite.files if suite else _promptfoo_files(tasks_path, options)
    answer_files = hidden or list(filter(None, [tasks_path]))

    tasks: list[Task] = []
    task_files = TaskFileSources()
    if options.get("file_fields"):  # These tasks come first, since the harness must leave their files out.
        require_task_file(tasks_path)
        tasks = load_tasks(project, tasks_path, options, read_environment([]), seen, on_event, task_files)
        answer_files = [*answer_files, *task_files.paths]

    if harness_path:
        leave_out = [path.absolute() for path in (*answer_files, script, rubric_file) if path]
        harness = find_harness(harness_path, options, leave_out)
    else:
        harness = future_harness(project, options)
    check_build_flags(harness, options)
    env_files = _env_files(harness, project)
    environ = read_environment(env_files)
    tasks = tasks or load_tasks(project, suite or tasks_path, options, environ, seen, on_event)
    tell(on_event, [*harness.notes, *_about_env_files(env_files)])
    return Sources(
        harness=harness,
        script=script,
        scorer=_read_scorer(script, answer_files) if script else None,
        rubric_file=rubric_file,
        rubric=rubric,
        suite=suite,
        tasks_path=tasks_path,
        tasks=tasks,
        task_files=task_files,
        hidden=hidden,
        env_files=env_files,
        environ=environ,
    )


def read_harness(path: Path, options: InitOptions, leave_out: Sequence[Path]) -> HarnessSource:
    harness = gather_harness(
        path,
        entry=options.get("entry"),
        command=options.get("command"),
        config=Path(options["harness_config"]) if "harness_config" in options else None,
        include=options.get("include", ()),
        exclude=options.get("exclude", ()),
        leave_out=leave_out,
        needs_entry="suite" not in options,
    )
    return with_build_files(harness, path, options, leave_out)


def _check_sources(options: InitOptions) -> None:
    def named(*names: str) -> list[str]:
        return [f"--{name.replace('_', '-')}" for name in names if name in options]

    for given in (named(*SCORER_SOURCES), named(*TASK_SOURCES)):
        if len(given) > 1:
            raise InputError(f"{' and '.join(given)} do not go together.", "Keep one of them.")
    built_in = ", ".join(SCORERS)
    if not named(*SCORER_SOURCES):
        raise InputError(
            "There is no scorer.", f"Name your script with --eval FILE, or --scorer: {built_in}."
        )
    if "scorer" in options and options["scorer"] not in SCORERS:
        raise InputError(f"There is no scorer named {options['scorer']}.", f"Choose from: {built_in}.")
    for name in ("eval", "read"):
        paths: Any = options.get(name, [])
        if isinstance(paths, str | os.PathLike):
            paths = [paths]
        for path in paths:
            if not os.path.exists(path):
                raise InputError(f"--{name}: {path} is no file or folder.", "Check the path.")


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


def _env_files(harness: HarnessSource, project: Path) -> list[Path]:
    """Returns the `.env` files that the harness itself would find, or else the project's."""
    entry_folder = harness.files[harness.entry].parent if harness.entry in harness.files else harness.root
    if found := find_env_files(entry_folder, harness.root):
        return found
    return [project / ".env"] if (project / ".env").is_file() else []


def _about_env_files(env_files: Sequence[Path]) -> list[str]:
    names = [os.path.relpath(file) for file in env_files]
    return [f"The harness gets the variables in {listed(names)}."] if names else []


def _read_scorer(script: Path, answer_files: Sequence[Path]) -> HarnessSource:
    """A scorer's files are gathered as a harness's are."""
    entry = None
    if script.is_dir():
        names = sorted(path.name for stem in ("eval", "score", "main") for path in script.glob(f"{stem}.*"))
        entry = next((name for name in names if not name.endswith((".json", ".md", ".txt"))), None)
    try:
        scorer = gather_harness(script, entry=entry, leave_out=answer_files)
    except InputError as error:
        raise InputError(
            f"--eval: {error.message}", "Name the script itself, or call it eval.* in its folder."
        ) from None
    own = {name: path for name, path in scorer.files.items() if name.split("/")[0] != "tasks"}
    return replace(scorer, files=own)
