"""Runs a version on tasks and scores it, doing only what its journal does not hold yet."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from evolver import state
from evolver.config import Config
from evolver.errors import OutsideError
from evolver.evaluation.crowding import Crowding
from evolver.evaluation.loaded import LoadedVersion
from evolver.evaluation.race_order import RaceOrder
from evolver.evaluation.scheduler import Scheduler
from evolver.evaluation.task_runner import TaskRunner
from evolver.gateway.refusals import refusal_error
from evolver.reporter import Reporter
from evolver.scoring.script.blame import StandIns
from evolver.scoring.table import scorer_named
from evolver.secrets import Mask
from evolver.state import History
from evolver.types.base import Json
from evolver.types.calls import Refusal
from evolver.types.history import BASELINE
from evolver.types.runs import TaskLoad
from evolver.types.tasks import SEEN, SPLITS, Failed, Marks, Scored, Scorer, Task, Unscored
from evolver.wording import counted, some
from evolver.workspace.files import remove
from evolver.workspace.journal import Batch, Journal
from evolver.workspace.manifest import SCORER, require_intact
from evolver.workspace.traces import read_output, read_raw_output


class ScorerFault(OutsideError):
    """The scorer gave no score, twice, and no output is to blame."""


class Evaluator:
    """`runner` holds the executor. `make_scorer` is given a way to read the baseline's outputs."""

    def __init__(
        self,
        history: History,
        config: Config,
        runner: TaskRunner,
        make_scorer: Callable[[StandIns], Scorer],
        report: Reporter,
    ) -> None:
        self.history = history
        self.workspace = history.workspace
        self.config = config
        self.executor = runner.executor
        self.gateway = runner.gateway
        self.preparer = runner.preparer
        self.wanted_hosts = runner.wanted_hosts
        self.failure_score = config.eval.failure_score or 0.0
        self._runner = runner
        self._make_scorer = make_scorer
        self._report = report
        self._more_models = set(config.run.allow_models)
        self._trials = self.workspace.private / "trials"
        self._trial_numbers = itertools.count()
        remove(self._trials)  # what a stop has left
        self._loaded: dict[str, LoadedVersion] = {}
        self._orders: dict[str, RaceOrder] = {}
        calm = self.executor.default_jobs(None)
        crowding = Crowding(config.run.jobs, None) if config.run.jobs else Crowding(calm, calm)
        self.scheduler = Scheduler(runner, crowding, config.run.max_task_runs)

    def close(self) -> None:
        self.scheduler.close()

    @cached_property
    def scorer(self) -> Scorer:
        """Made late: a command that runs nothing needs no judge."""
        return self._make_scorer(self._baseline_outputs)

    def fit_jobs(self, baseline: TaskLoad, *others: TaskLoad) -> None:
        """To the heaviest of the versions that are about to run, unless --jobs gives a number.

        The time spent waiting is the baseline's, since the others may have been measured in a crowd.
        """
        if self.config.run.jobs or not baseline.wall_ms:
            return
        cpu_ms = max(load.cpu_ms for load in (baseline, *others))
        memory_mb = max(load.memory_mb for load in (baseline, *others))
        jobs = self.executor.default_jobs(
            TaskLoad(cpu_ms, cpu_ms + baseline.wall_ms - baseline.cpu_ms, memory_mb)
        )
        self.scheduler.crowding.jobs = jobs
        if not others:
            self._report.detail(f"Running {counted(jobs, 'task')} at once.")

    @property
    def allowed_models(self) -> frozenset[str] | None:
        """The baseline's, and those of --allow-model. None allows any."""
        if not self.history.records or self.history.baseline.models is None:
            return None
        return frozenset((*self.history.baseline.models, *self._more_models))

    @property
    def needs_repeats(self) -> bool:
        """The harness is noisy, and the user has not set --repeats for that."""
        return self.history.baseline.noisy and self.config.eval.repeats == 1

    def load(self, name: str) -> LoadedVersion:
        """The same object until `forget`, so that runs started for it earlier are found again."""
        if name not in self._loaded:
            record = next((record for record in self.history.records if record.row.version == name), None)
            models = None if name == BASELINE else self.allowed_models
            if record and models is not None:  # --allow-model holds for one command, and let these in
                models |= self.history.models_of(name)
            self._loaded.setdefault(name, LoadedVersion.load(self.workspace, name, models, record))
        return self._loaded[name]

    def load_apart(self, name: str, folder: Path) -> LoadedVersion:
        """A finished version with no runs but those in `folder`, which no proposer can read."""
        journal = Journal(self.workspace, name, folder=folder)
        return replace(self.load(name), journal=journal, sealed=None, judged=True, public=False)

    @contextlib.contextmanager
    def trial_of(self, name: str, *, replay: bool = False) -> Iterator[LoadedVersion]:
        """A finished version, for runs that are thrown away."""
        folder = self._trials / str(next(self._trial_numbers))
        version = self.load_apart(name, folder)
        self.preparer.prepare(version)  # first, since a build's calls are always replayed
        with contextlib.nullcontext() if replay else self.gateway.fresh_replies():
            yield version
        remove(folder)

    @contextlib.contextmanager
    def another_sample(self, name: str, scope: str) -> Iterator[LoadedVersion]:
        """Like `trial_of`, but its new replies are kept under `scope`, so that a stop loses none."""
        with self.trial_of(name, replay=True) as version:
            yield replace(version, replay_scope=f" {scope}")

    def forget(self, name: str) -> None:
        """For a version whose files or journal are about to change, or that is done with."""
        self._orders.pop(name, None)
        if version := self._loaded.pop(name, None):
            self.executor.release(version.program)

    def race_order(self, name: str, iteration: int) -> RaceOrder:
        """Balanced on the best version from before the iteration, so that no sibling's verdict moves it."""
        if name not in self._orders:
            scores = {}
            if earlier := self.history.before(iteration):
                scores = Journal(self.workspace, state.best(earlier).version).scores(self.failure_score)
            self._orders[name] = RaceOrder.of(self.workspace, name, self.config.evolution.seed, scores)
        return self._orders[name]

    def start(self, version: LoadedVersion, tasks: Sequence[Task], *, urgent: bool = True) -> None:
        """Queues the runs and returns."""
        self.scheduler.start(version, self._runs(tasks), urgent=urgent)

    def run(self, version: LoadedVersion, tasks: Sequence[Task], of: int | None = None) -> None:
        """`of` is how many tasks it may come to in all, for the estimate."""
        runs = self._runs(tasks)
        total = len(runs) if of is None else of * self.config.eval.repeats
        label = version.name
        if tasks and tasks[0].split == "test":
            label += ", test tasks"
        self.scheduler.finish(
            version, runs, lambda left: self._report.progress(label, len(runs) - left, total)
        )

    def measure(self, version: LoadedVersion, tasks: Sequence[Task], of: int | None = None) -> None:
        """Runs and scores. The scorer sees one split at a time, since its feedback goes to the proposer."""
        self.run(version, tasks, of)
        for repeat in range(self.config.eval.repeats):
            unscored = [task for task in tasks if version.awaits_score(task.id, repeat)]
            for split in SPLITS:
                if batch := [task for task in unscored if task.split == split]:
                    self._score(version, batch, repeat)

    def error_if_all_fail(self, version: LoadedVersion, tasks: Sequence[Task]) -> str | None:
        """The first error, if the version fails every one of these tasks."""
        with contextlib.suppress(ScorerFault):  # the race meets it again, and deals with it
            self.measure(version, tasks)
        outcomes = [version.outcome(task.id, repeat) for task, repeat in self._runs(tasks)]
        errors = [outcome.error for outcome in outcomes if isinstance(outcome, Failed)]
        if errors and len(errors) == len(outcomes):
            return f"Task {tasks[0].id}: {errors[0]}"
        return None

    def outputs(self, version: LoadedVersion, tasks: Sequence[Task], repeat: int) -> dict[str, Json]:
        """Returns the unmasked outputs of the runs that did not fail. To show one, use `shown_output`."""
        outputs = {}
        for task in tasks:
            journal = version.journal_of(task.id, repeat)
            run = journal.runs.get((task.id, repeat))
            if run and not isinstance(journal.outcome((task.id, repeat)), Failed):
                outputs[task.id] = read_raw_output(self.workspace, journal, run)
        return outputs

    def shown_output(self, version: LoadedVersion, task: Task) -> Json:
        """Returns the masked output of a task's first run, or None if that failed."""
        journal = version.journal_of(task.id, 0)
        run = journal.runs.get((task.id, 0))
        if run is None or isinstance(journal.outcome((task.id, 0)), Failed):
            return None
        return read_output(self.workspace, journal, run)

    def ask_scorer(self, tasks: Sequence[Task], outputs: Mapping[str, Json]) -> Marks:
        """Stores nothing."""
        require_intact(self.workspace, [SCORER])  # a harness that has just run may have changed its modes
        marks = self.scorer.score(tasks, outputs) if outputs else Marks(outcomes={})
        self.scheduler.require_open()
        return _masked(marks, self._runner.mask)

    def _runs(self, tasks: Sequence[Task]) -> list[tuple[Task, int]]:
        _ = self.scorer  # one that cannot be made is refused before any run is paid for
        return [(task, repeat) for task in tasks for repeat in range(self.config.eval.repeats)]

    def _score(
        self, version: LoadedVersion, tasks: Sequence[Task], repeat: int, *, retry: bool = True
    ) -> None:
        marks = self.ask_scorer(tasks, self.outputs(version, tasks, repeat))
        error = scoring_error(marks)
        unscored = [task for task in tasks if isinstance(marks.outcomes.get(task.id), Unscored)]
        decline = not retry and isinstance(error, ScorerFault) and self._may_leave_out(version, unscored)
        version.journal.add(Batch.of(marks, tasks, repeat, decline=decline))
        if repeat == 0:
            self._trace_scores(version, tasks)
        if decline:
            named = [task.id for task in unscored if task.split == "search"] or ["a held-out task"]
            cause = f" {error}" if unscored[0].split == "search" else ""
            self._report.warning(
                f"The judge gives {version.name} no score on {some(named)}, so that is left out.{cause}"
            )
        elif retry and isinstance(error, ScorerFault):
            self._score(version, unscored, repeat, retry=False)
        elif error:
            raise error

    def _may_leave_out(self, version: LoadedVersion, tasks: Sequence[Task]) -> bool:
        """A judge that works may still decline a few tasks, and no single task may block a project."""
        if not scorer_named(self.config.eval.scorer).may_ask_judge or not version.journal.marks:
            return False
        declined = {task for task, _ in version.journal.declined} | {task.id for task in tasks}
        seen = sum(self.workspace.origin.splits[split] for split in SEEN)
        return len(declined) <= max(1, seen // 10)

    def _trace_scores(self, version: LoadedVersion, tasks: Sequence[Task]) -> None:
        for task in tasks:
            if outcome := version.journal.outcome((task.id, 0)):
                score = outcome.score if isinstance(outcome, Scored) else self.failure_score
                self._runner.tracer.score(version.name, task, score)

    def _baseline_outputs(self, tasks: Sequence[Task]) -> dict[str, Json]:
        """With these a scorer that crashes can tell a bad output from its own fault."""
        return self.outputs(self.load(BASELINE), tasks, 0) if self.history.records else {}


def _masked(marks: Marks, mask: Mask) -> Marks:
    """Masks what the scorer said, and leaves its scores and the tasks' ids alone."""
    outcomes = {}
    for task, mark in marks.outcomes.items():
        said = "feedback" if isinstance(mark, Scored) else "error"
        outcomes[task] = mark.model_copy(update={said: mask.value(getattr(mark, said))})
    return marks.model_copy(update={"outcomes": outcomes, "feedback": mask.value(marks.feedback)})


def scoring_error(marks: Marks) -> Exception | None:
    """For a task that has no score. An outage or the cap comes before the scorer's own fault."""
    unscored = [(task, mark) for task, mark in marks.outcomes.items() if isinstance(mark, Unscored)]
    for task, mark in sorted(unscored, key=lambda pair: pair[1].cause == "scorer"):
        message = mark.error if mark.cause == "budget" else f"Task {task} is unscored: {mark.error}"
        if mark.cause == "scorer":
            return ScorerFault(message)
        return refusal_error(Refusal(kind=mark.cause, message=message))
    return None
