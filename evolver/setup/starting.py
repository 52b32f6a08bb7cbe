"""Starts the parts of a project, and ends them in the right order."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache

from evolver.measure.conditions_watch import ConditionsWatch
from evolver.measure.connections import WantedHosts
from evolver.measure.evaluator import Evaluator, aside_folder
from evolver.measure.preparation import Preparer
from evolver.measure.scheduler import Scheduler
from evolver.measure.task_runner import TaskRunner
from evolver.project import Project
from evolver.run.environment import project_environment
from evolver.run.hosts import with_stored_hosts
from evolver.run.sandbox.network.wanted import HostsWanted
from evolver.services import Services, open_services
from evolver.settings.config import Config
from evolver.setup import components, executors
from evolver.setup.hosts import stop_in_full
from evolver.state import History
from evolver.store.files import remove
from evolver.store.folder import Workspace
from evolver.store.programs import read_program
from evolver.types.events import Listener
from evolver.types.history import BASELINE


@contextmanager
def start_project(
    workspace: Workspace,
    config: Config,
    on_event: Listener,
    *,
    history: History | None = None,
    unset: Collection[str] = (),
) -> Iterator[Project]:
    """Starts the project for a caller that holds the lock. No process gets the variables in `unset`."""
    components.require_supported(config)
    config = with_stored_hosts(config, workspace)
    history = history or History(workspace)
    environ = {name: value for name, value in project_environment(workspace).items() if name not in unset}
    with ExitStack() as stack:
        host = executors.join_cluster(config, stack, on_event)
        services = stack.enter_context(
            open_services(config, environ, on_event, workspace=workspace, host=host)
        )
        if services.tracer.enabled:
            services.tracer.begin(read_program(workspace.version_dir(BASELINE)), services.report.note)
        project = _start_parts(history, config, services, stack)
        if history.records:
            project.scheduler.fit_jobs(history.baseline.load)
        executors.tell_of_weak_sandbox(project.executor, config, history, services)
        try:
            yield project
        except HostsWanted as stop:
            raise stop_in_full(project, stop) from None


def _start_parts(history: History, config: Config, services: Services, stack: ExitStack) -> Project:
    workspace, gateway, report = history.workspace, services.gateway, services.report
    with report.busy("starting the workers"):
        executor = stack.enter_context(closing(executors.make_executor(config, history, services)))
    stack.callback(gateway.close)  # first, so that no run waits on a call while it is ended
    conditions = ConditionsWatch(workspace, config.harness.command, services.sandbox, gateway)
    preparer = Preparer(
        history, config, services.sandbox, gateway, services.mask, report, conditions.outside_of_build
    )
    stack.callback(preparer.close)
    wanted_hosts = WantedHosts(services.environ)
    runner = TaskRunner(workspace, executor, gateway, services.tracer, services.mask, wanted_hosts)
    stack.callback(runner.declined.report, report.warning)
    runner.unmetered.warn_under_budget(history, gateway, report.warning)
    scorer = cache(lambda: components.project_scorer(config, history, services, evaluator))
    remove(aside_folder(workspace))  # what a kill has left
    stack.callback(remove, aside_folder(workspace))
    scheduler = stack.enter_context(closing(Scheduler(runner, config.run, report)))
    evaluator: Evaluator = Evaluator(history, config, runner, preparer, scheduler, scorer, report)
    stack.callback(_note_shared_memory, workspace, services)
    stack.callback(history.close)
    return Project(
        workspace,
        config,
        history,
        services,
        report,
        evaluator,
        scheduler,
        executor,
        preparer,
        scorer,
        wanted_hosts,
        components.make_checks(config, history, services),
        conditions,
    )


def _note_shared_memory(workspace: Workspace, services: Services) -> None:
    if services.sandbox.shares_memory:
        workspace.save(workspace.looks().model_copy(update={"shared_memory": True}))
