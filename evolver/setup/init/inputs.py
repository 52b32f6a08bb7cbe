"""Turns the user's files and flags into a project's inputs, before anything is written or run."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from evolver.measure.conditions import fingerprint
from evolver.measure.scoring.table import check_tasks
from evolver.settings.config import HARBOR, Config, parse_config
from evolver.settings.file import lasting_settings, read_settings, rebased
from evolver.settings.options import InitOptions, lasting_options, to_settings, to_stored
from evolver.setup.containers import add_container_settings
from evolver.setup.init.found_settings import found_settings
from evolver.setup.init.own_harness import DRAFT, HarnessFinder, read_harness
from evolver.setup.init.sources import Sources
from evolver.setup.init.tasks import split_sizes
from evolver.setup.init.unlabelled import KeptInputs, input_paths, without_quoted
from evolver.store.files import encode
from evolver.store.folder import Workspace
from evolver.store.inputs import input_counts
from evolver.store.programs import digest_of, digest_path
from evolver.store.stored import Origin, Source
from evolver.types.events import Listener
from evolver.types.tasks import Task


class Inputs(Sources):
    """The user's files, with the settings and the origin that follow from them and the options."""

    def __init__(
        self,
        draft: Workspace,
        harness: Path | None,
        options: InitOptions,
        seen: Sequence[Task],
        on_event: Listener,
        find_harness: HarnessFinder = read_harness,
        kept: KeptInputs = KeptInputs(),  # noqa: B008
    ) -> None:
        """Reads the files. `seen` are the tasks of all earlier projects in this place."""
        super().__init__(draft.project, harness, options, seen, on_event, find_harness, kept)
        self.unlabelled = without_quoted(self.unlabelled, self.readable.values(), kept, on_event)
        found = found_settings(draft, self, options)
        if self.environment.entry == HARBOR:
            add_container_settings(found, options)
        self.stored_config = parse_config("In the options", to_settings(lasting_options(options)), found)
        """The settings without the caps, which hold for one command."""
        check_tasks(self.stored_config, self.tasks)
        self.config = parse_config("In the options", to_settings(options), found)
        self.origin = _origin(draft, harness, options, self, self.stored_config)

    @property
    def readable(self) -> dict[str, Path]:
        """The files that a proposer can read."""
        return self.scorer_files | self.harness.files

    @property
    def own_scorer_files(self) -> dict[str, Path]:
        """The scorer's files without the harness's `config.json`, which a script beside it brings along."""
        configs = {path.resolve() for path in self.harness.files.values() if path.name == "config.json"}
        return {name: path for name, path in self.scorer_files.items() if path.resolve() not in configs}


def _origin(
    draft: Workspace, harness_path: Path | None, options: InitOptions, sources: Sources, config: Config
) -> Origin:
    """Notes where the inputs came from, so that later commands can find them and tell what has changed."""
    harness, script = sources.harness, sources.script
    tasks_source = sources.tasks_path or options.get("suite")
    hidden = {draft.from_user_path(path): path for path in (*sources.hidden, *sources.task_files.paths)}
    scorer_imports = _scorer_imports(sources)
    scorer_imports += sources.environment.unshared(harness)
    if sources.rubric_file:
        scorer_imports.append(sources.rubric_file)
    given = {"harness": harness_path or draft.project / DRAFT, **options}
    return Origin(
        harness_root=draft.from_user_path(harness.root),
        harness_files={name: draft.from_user_path(path) for name, path in harness.files.items()},
        tasks=_source(draft, Path(tasks_source)) if tasks_source else None,
        scorer=_source(draft, script) if script else None,
        scorer_imports=tuple(_source(draft, path) for path in scorer_imports),
        env_files=tuple(map(draft.from_user_path, sources.env_files)),
        # A log has no fingerprint, or `status` would read it whenever it has grown.
        hidden=(*hidden, *map(draft.from_user_path, input_paths(options))),
        hidden_fingerprints={name: fingerprint(path, {}) for name, path in hidden.items()},
        options=to_stored(rebased(given, Path(), draft.project)),
        splits=split_sizes(sources.tasks),
        inputs=input_counts(sources.unlabelled),
        fingerprint=_fingerprint(config, sources),
        settings=lasting_settings(read_settings(draft.project)),
    )


def _scorer_imports(sources: Sources) -> list[Path]:
    """Returns a one-file scorer's other files, but not the harness's, which `apply` is meant to change."""
    if not sources.script or not sources.script.is_file():
        return []
    others = {path.resolve() for path in (*sources.harness.files.values(), sources.script)}
    return [path for path in sources.scorer_files.values() if path.resolve() not in others]


def _source(draft: Workspace, path: Path) -> Source:
    return Source(path=draft.from_user_path(path), digest=digest_path(path))


def _fingerprint(config: Config, sources: Sources) -> str:
    settings = config.model_dump(
        include={"harness": True, "eval": True, "roles": True, "run": {"gateway", "sandbox"}}
    )
    if config.eval.answers == "any":  # The default leaves the seeds of a comparison as they were.
        del settings["eval"]["answers"]
    for section, name in (("eval", "function"), ("harness", "venv")):
        if settings[section][name] is None:
            del settings[section][name]
    if config.environment.entry:
        settings["environment"] = config.environment.model_dump()
    if not config.harness.serve:
        for name in ("serve", "request", "body", "reply"):
            del settings["harness"][name]
    files = [digest_of(sources.harness.files), digest_of(sources.scorer_files)]
    digest = hashlib.sha256(encode([settings, *files]))
    digest.update(encode([vars(task) for task in sources.tasks]))
    digest.update("".join(f"{one.id} {one.split}" for one in sources.unlabelled).encode())
    return digest.hexdigest()
