"""The doubts that go with a verdict or a certificate. An ordinary clean project gets none."""

from collections.abc import Sequence

from evolver.evaluation.connections import connection_caveats
from evolver.evaluation.constant import constant_output_caveat
from evolver.evaluation.evaluator import Evaluator
from evolver.evaluation.experiment import Experiment
from evolver.evaluation.loaded import LoadedVersion
from evolver.scoring.agreement import judge_caveats
from evolver.search.building import build_caveats
from evolver.tasks.near_duplicates import split_caveats
from evolver.types.history import BASELINE, UNCONFINED, Certificate
from evolver.types.tasks import SEEN, Split
from evolver.wording import counted, named
from evolver.workspace.folder import Workspace
from evolver.workspace.journal import TaskRun
from evolver.workspace.stored import Looks

FEW_TASKS = 30
_OUTPUTS_READ = 1000


def project_caveats(workspace: Workspace) -> list[str]:
    """Those of `init`. Release 1.0 stored none, so what its tasks can still tell is worked out again."""
    return list(dict.fromkeys([*workspace.origin.caveats, *split_caveats(workspace.all_tasks)]))


def race_connections(version: LoadedVersion, evaluator: Evaluator) -> list[str]:
    """Proposers read these, so they name no host from a held-out run."""
    search = {task.id for task in evaluator.workspace.tasks("search")}
    caveats = connection_caveats(
        _runs(version),
        _runs(evaluator.load(BASELINE)),
        metered=evaluator.config.run.gateway,
        may_name=lambda run: run.task in search,
        baselines_hosts=evaluator.history.baseline.hosts,
    )
    return caveats + build_caveats(version, evaluator)


def race_constant_output(version: LoadedVersion, evaluator: Evaluator) -> list[str]:
    return _constant_output(version, evaluator.load(BASELINE), SEEN, evaluator)


def experiment_caveats(experiment: Experiment, evaluator: Evaluator, *, shows_gain: bool) -> list[str]:
    """Of how the two versions behaved, in the experiment and in the race before it."""
    version, control = experiment.sides
    raced, baselines = evaluator.load(version.name), [evaluator.load(BASELINE)]
    if control.name == BASELINE:
        baselines.insert(0, control)
    caveats = connection_caveats(
        _runs(version, raced),
        _runs(*baselines),
        metered=evaluator.config.run.gateway,
        may_name=lambda run: True,
        baselines_hosts=evaluator.history.baseline.hosts,
    )
    caveats += build_caveats(version, evaluator)
    caveats += judge_caveats(evaluator.workspace)
    if shows_gain or evaluator.history.find(version.name).verdict == "promoted":
        in_the_test = _constant_output(version, control, ["test"], evaluator)
        caveats += in_the_test or race_constant_output(raced, evaluator)
    if again := version.journal.ran_again:
        caveats.append(
            f"Both versions failed on {counted(len(again), 'test run')} at first, so those pairs ran again."
        )
    return caveats


def _runs(*versions: LoadedVersion) -> list[TaskRun]:
    return [
        run for version in versions for journal in version.journals for run in journal.runs.copy().values()
    ]


def _constant_output(
    version: LoadedVersion, baseline: LoadedVersion, splits: Sequence[Split], evaluator: Evaluator
) -> list[str]:
    tasks = evaluator.workspace.tasks(*splits)
    tasks = tasks[:: len(tasks) // _OUTPUTS_READ + 1]
    caveat = constant_output_caveat(
        evaluator.outputs(version, tasks, 0), evaluator.outputs(baseline, tasks, 0)
    )
    return [caveat] if caveat else []


def certificate_caveats(figures: Certificate, looks: Looks, *, shows_gain: bool) -> list[str]:
    caveats = []
    if not figures.confined:
        caveats.append(f"Unconfined. {UNCONFINED}")
    if figures.tasks < FEW_TASKS and not (shows_gain or figures.objective):
        caveats.append(f"There are only {figures.tasks} test tasks, so only a large gain can show.")
    if figures.look > 1:
        caveats.append(f"This is look {figures.look} at these test tasks, so the interval is wider than 95%.")
    if looks.shared_memory:
        caveats.append(
            "Tasks had to share /dev/shm here, and a file was left in it, where a proposer could look."
        )
    if looks.revealed:
        caveats.append("`report --reveal` had shown the test tasks before this version was tested.")
    if figures.failures or figures.baseline_failures:
        caveats.append(
            f"{figures.failures} of its test runs failed, and {figures.baseline_failures} of "
            f"{named(figures.against or BASELINE)}'s. They count at the failure score."
        )
    return caveats
