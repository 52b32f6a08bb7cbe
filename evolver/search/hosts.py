"""Finds out which hosts a baseline wants, before anything is scored without them."""

from collections.abc import Sequence
from contextlib import suppress

from evolver.evaluation.evaluator import Evaluator
from evolver.evaluation.loaded import LoadedVersion
from evolver.evaluation.race_order import TRIAL_TASKS
from evolver.sandbox.network.rules import HostRules
from evolver.sandbox.network.wanted import HostsWanted
from evolver.types.history import BASELINE
from evolver.types.tasks import Task

SURVEY_TASKS = 10


def survey_hosts(baseline: LoadedVersion, tasks: Sequence[Task], evaluator: Evaluator) -> None:
    """Runs each of the tasks, though the first refusal halts the queue, and then raises for all hosts."""
    hosts = evaluator.wanted_hosts
    left = list(tasks)
    while left:
        with suppress(HostsWanted):
            evaluator.run(baseline, left)
        left = [
            task for task in left if task.id not in hosts.tasks and (task.id, 0) not in baseline.journal.runs
        ]
    if hosts.wanted:
        raise HostsWanted(hosts.wanted.values())


def survey_older_baseline(evaluator: Evaluator, rules: HostRules) -> None:
    """Tries a baseline that was scored with the network open, on a few tasks and on one for each host."""
    if evaluator.history.baseline.network_closed:
        return
    task_of: dict[str, str] = {}
    for journal in evaluator.load(BASELINE).journals:
        for run in journal.runs.values():
            for host in run.hosts or ():
                if rules.awaits_choice(host):
                    task_of.setdefault(host, run.task)
    workspace = evaluator.workspace
    chosen = {
        *list(task_of.values())[:SURVEY_TASKS],
        *(one.id for one in workspace.tasks("search")[:TRIAL_TASKS]),
    }
    with evaluator.trial_of(BASELINE, replay=True) as again:
        survey_hosts(again, [task for task in workspace.all_tasks if task.id in chosen], evaluator)
    evaluator.history.amend(BASELINE, network_closed=True)
