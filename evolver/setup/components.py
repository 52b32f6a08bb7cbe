"""Makes the scorer and the checks that a project's settings name, and refuses settings that clash."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from evolver.errors import InputError
from evolver.gateway.gateway import refusal_error
from evolver.measure.checks.runner import Checks
from evolver.measure.evaluator import Evaluator, allowed_models
from evolver.measure.rivals import baseline_outputs
from evolver.measure.scoring.environment import EnvironmentScorer
from evolver.measure.scoring.table import make_scorer
from evolver.run.executors.staging import harness_python
from evolver.services import Services
from evolver.settings.config import ENVIRONMENT, SUITE, Config
from evolver.setup.containers import require_container_support
from evolver.state import History
from evolver.types.history import BASELINE
from evolver.types.tasks import Scorer, Task


def require_supported(config: Config) -> None:
    """Refuses settings that cannot work together."""
    harness, run = config.harness, config.run
    if config.in_containers:
        require_container_support(config)
    if harness.resident and not (harness.function or harness.serve):
        raise InputError(
            "--resident keeps a function loaded, and this harness has no function entry.",
            "Name a Python or JavaScript function with --entry FILE:FUNCTION, "
            "or leave out --resident (harness.resident in .harness-evolver/config.json).",
        )
    if config.eval.scorer == SUITE and (harness.build or harness.writable or harness.allow_install):
        raise InputError(
            "--build, --writable and --allow-install are for a program, and a suite runs an agent.",
            "Leave them out.",
        )
    if config.eval.scorer == SUITE and (run.executor == "ray" or run.ray_address):
        raise InputError("A suite's agents run on this machine, with its logins.", "Use --executor local.")


def project_scorer(config: Config, history: History, services: Services, evaluator: Evaluator) -> Scorer:
    def baseline(tasks: Sequence[Task]) -> dict[str, Any]:
        """Returns the baseline's outputs, so that a scorer's crash can be put down to its cause."""
        return evaluator.load(BASELINE).outputs(tasks) if history.records else {}

    workspace = history.workspace
    # A judge follows the stored proposer. It must not change with one command's flags.
    config = config.model_copy(update={"evolution": workspace.config().evolution})
    sandbox, gateway, agents = services.sandbox, services.gateway, services.agents
    if config.eval.scorer == SUITE:
        from evolver.suites.as_tasks import SuiteScorer

        return SuiteScorer(config, agents, sandbox)
    if config.eval.scorer == ENVIRONMENT:
        return EnvironmentScorer(config.eval.failure_score)
    tasks, rivals = workspace.all_tasks, partial(baseline_outputs, evaluator)
    python = "python3"
    if config.eval.function and (own := harness_python(config.harness.command, sandbox, workspace.project)):
        python = own.executable
    return make_scorer(config, workspace.eval, sandbox, gateway, agents, baseline, tasks, rivals, python)


def make_checks(config: Config, history: History, services: Services) -> Checks:
    @contextmanager
    def env() -> Iterator[Mapping[str, str]]:
        """Yields a check's ticket. One that meets an outage or the cap has neither passed nor failed."""
        with services.gateway.open("harness", models=allowed_models(history, config)) as ticket:
            yield ticket.env
            refusal = ticket.close().refusal
        if refusal and refusal.kind != "model":
            raise refusal_error(refusal.model_copy(update={"message": services.mask.text(refusal.message)}))

    folder = history.workspace.project
    return Checks(config.checks, services.sandbox, project=folder, env=env, harness=config.harness)
