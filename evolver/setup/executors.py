"""Makes the executor that a project's settings name, and says what it cannot confine."""

from contextlib import ExitStack

from evolver.errors import InputError
from evolver.services import Services
from evolver.settings.config import SUITE, Config
from evolver.setup.containers import in_containers
from evolver.setup.environment import in_environment
from evolver.state import History
from evolver.types.events import Event, Listener
from evolver.types.history import UNCONFINED
from evolver.types.runs import Executor

_HOOKS_ALONE = (
    "This system does not let evolver close the network, so only Python's and Node's own sockets are "
    "held to the allowed hosts. Other programs and native clients, such as curl, libpq and gRPC, can "
    "connect anywhere."
)


def join_cluster(config: Config, stack: ExitStack, on_event: Listener) -> str | None:
    """Joins a Ray cluster, and returns the address at which its nodes reach the gateway. None is loopback."""
    run = config.run
    if not run.ray_address:
        return None
    from evolver.run.executors.ray import cluster

    on_event(Event(kind="progress", message="joining the Ray cluster"))
    return cluster.driver_host(cluster.connect(run.ray_address, stack))


def make_executor(config: Config, history: History, services: Services) -> Executor:
    run, sandbox, notify = config.run, services.sandbox, services.report.note
    if config.eval.scorer == SUITE:
        from evolver.suites.executor import AgentExecutor

        return AgentExecutor(services.agents, sandbox, services.environ, config)
    from evolver.run.executors.local import LocalExecutor
    from evolver.run.executors.pool import Machines, ResidentExecutor

    machines: Machines
    if run.executor == "ray" or run.ray_address:
        from evolver.run.executors.ray.executor import RayExecutor

        machines = RayExecutor(sandbox, config.harness, warm=run.warm, notify=notify)
    else:
        machines = LocalExecutor(sandbox, config.harness, warm=run.warm, notify=notify)
    if config.in_containers:
        return in_containers(machines, config, history.workspace, services)
    if config.environment.entry:
        machines = in_environment(machines, config, history.workspace, services)
    if config.harness.stays_loaded:
        return ResidentExecutor(machines, config, services.gateway, services.tracer.redirect)
    return machines


def tell_of_weak_sandbox(executor: Executor, config: Config, history: History, services: Services) -> None:
    """Warns of what the executor cannot confine, or refuses that under `--sandbox require`."""
    if not executor.confined:
        cause = "The sandbox is off." if config.run.sandbox == "off" else "Landlock is not available."
        services.report.warning(f"{cause} {UNCONFINED}")
        history.workspace.save(history.workspace.looks().model_copy(update={"unconfined": True}))
    if services.sandbox.hosts.allows_all or executor.kernel_closes_network:
        return
    if config.run.sandbox == "require":
        raise InputError(
            f"--sandbox require cannot hold. {_HOOKS_ALONE}", "Use --sandbox auto to run all the same."
        )
    services.report.warning(_HOOKS_ALONE)
