"""Reads the conditions as they are now. It starts no process, so `status` can afford it."""

import hashlib
import os
from collections.abc import Iterable, Sequence

from evolver.conditions.packages import installed_versions
from evolver.conditions.read_paths import fingerprint
from evolver.config import Config
from evolver.runtime.environment import env_files_of, file_variables
from evolver.scoring.table import scorer_named
from evolver.secrets import lasting_part
from evolver.types.base import Json
from evolver.workspace.folder import Workspace
from evolver.workspace.stored import Conditions


class ConditionsReader:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._config = workspace.config()
        self._env = _env_digests(workspace)  # once, since a command's runs keep the values that it began with
        self._contents: dict[str, str] = {}

    def again(self, earlier: Conditions) -> Conditions:
        """Reads them now, for the same packages in the same folders."""
        self.remember(earlier)
        return self.read(earlier.packages, earlier.package_folders)

    def remember(self, earlier: Conditions | None) -> None:
        """Spares reading the files that are untouched since."""
        if earlier:
            self._contents |= {known.listing: known.content for known in earlier.read.values()}

    def read(self, packages: Iterable[str], package_folders: Sequence[str]) -> Conditions:
        config, workspace = self._config, self._workspace
        harness = config.harness.model_dump(mode="json", exclude={"read", "build_timeout_sec"})
        of_runs = {"eval.repeats": config.eval.repeats, "run.block_hosts": sorted(config.run.block_hosts)}
        conditions = Conditions(
            scorer=_scorer_settings(config),
            harness={f"harness.{name}": value for name, value in harness.items()} | of_runs,
            read={
                path: fingerprint(workspace.to_user_path(path), self._contents)
                for path in config.harness.read
            },
            packages=installed_versions(packages, package_folders),
            package_folders=tuple(package_folders),
            observed=workspace.observed(),
            revisions=workspace.origin.revisions,
            env=self._env,
        )
        self.remember(conditions)
        return conditions


def _env_digests(workspace: Workspace) -> dict[str, str]:
    """Returns a digest of each setting that the `.env` files name. The shell's value wins, as in a run."""
    digests = {}
    for name, value in dict(file_variables(env_files_of(workspace))).items():
        setting = lasting_part(name, os.environ.get(name, value).strip())
        if setting is not None:
            digests[name] = hashlib.sha256(f"{name}={setting}".encode(errors="replace")).hexdigest()
    return digests


def _scorer_settings(config: Config) -> dict[str, Json]:
    own = config.eval.model_dump(mode="json", exclude={"langsmith", "repeats", "timeout_sec"})
    settings = {f"eval.{name}": value for name, value in own.items()}
    scorer = scorer_named(config.eval.scorer)
    settings["rule"] = scorer.revision
    if scorer.may_ask_judge:
        from evolver.scoring.judge import judge_route

        judge = judge_route(config)
        settings |= {"roles.judge.agent": judge.agent, "roles.judge.model": judge.model}
    return settings
