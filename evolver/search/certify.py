"""The certificate: one controlled experiment of a version against the baseline, on the test tasks.

A saving is tested against the version that its search started from.
"""

from dataclasses import dataclass, replace

from evolver.checks.runner import Checks
from evolver.conditions.certificates import current_certificate, unchecked
from evolver.conditions.changes import changes_between, describe
from evolver.conditions.watch import ConditionsWatch
from evolver.errors import EvolverError, InputError, OutsideError
from evolver.evaluation.evaluator import Evaluator
from evolver.evaluation.experiment import Experiment
from evolver.evaluation.scheduler import Scheduler
from evolver.evaluation.totals import per_task
from evolver.runtime.services import Services
from evolver.search.caveats import certificate_caveats, project_caveats, version_caveats
from evolver.search.certificate import (
    NO_GAIN,
    NO_TASKS,
    certificate_figures,
    claim_of,
    conclude,
    with_difference_from_baseline,
)
from evolver.search.checking import check_guards, run_checks
from evolver.search.looks import OpenLook, plan_sequence
from evolver.search.objective import require_known_costs, require_measurable
from evolver.search.outages import find_accident, is_unspent, run_test_tasks
from evolver.search.paired_test import Claim, PairedTest
from evolver.search.reserve import affordable_repeats
from evolver.types.history import BASELINE, Certificate, CheckResult, Version, measure_of
from evolver.workspace.journal import Journal, certified_journals
from evolver.workspace.stored import Conditions


@dataclass(frozen=True)
class Certifier:
    evaluator: Evaluator
    scheduler: Scheduler
    checks: Checks
    conditions: ConditionsWatch
    services: Services

    def certify(self, row: Version, *, in_steps: bool = False) -> Certificate:
        """Returns the version's certificate, and takes a look only if it has none that still holds.

        `in_steps` tests earlier steps of a saving first, and gives the newest one that is proven.
        """
        workspace, confined = self.evaluator.workspace, self.evaluator.load(row.version).confined
        if not workspace.origin.splits["test"]:
            return Certificate(version=row.version, confined=confined, statement=NO_TASKS)
        if row.version == BASELINE:
            return Certificate(version=row.version, confined=confined, statement=NO_GAIN)
        if row.combined_score is None:
            raise InputError(f"{row.version} was never scored: {row.reason}.", "Certify a version that ran.")
        entry = self.evaluator.config.harness.entry
        if entry and entry not in self.evaluator.load(row.version).program.files:
            raise InputError(f"{row.version} has no {entry}, so it cannot run.", "Certify a later version.")
        if row.objective is None:
            return self._certify_one(row, ())
        sequence: tuple[str, ...] = (row.version,)
        if in_steps:
            sequence = plan_sequence(workspace.looks(), self.evaluator.history.rows, row)
        return self._add_difference_from_baseline(self._certify_steps(sequence))

    def _certify_steps(self, sequence: tuple[str, ...]) -> Certificate:
        proven = None
        for name in sequence:
            certificate = self._certify_one(self.evaluator.history.find(name), sequence)
            if not certificate.proven:
                if proven:
                    self.services.report.note(f"{name} saves more. {certificate.statement}")
                break
            proven = certificate
        return proven or certificate

    def _certify_one(self, row: Version, sequence: tuple[str, ...]) -> Certificate:
        workspace = self.evaluator.workspace
        looks, current = workspace.looks(), self._conditions(row)
        last = looks.latest.get(row.version)
        changes = changes_between(last.conditions, current) if last else []
        if changes:
            self.services.report.warning(
                f"The conditions have changed since {row.version} was tested: {describe(changes)}. "
                "Testing it again is one more look."
            )
        elif last and last.state == "done":
            return self._check_again(row, looks.certificates[row.version])
        if row.objective:
            require_measurable(row.objective.measure, row.against, workspace, self.evaluator.config)
        repeats = affordable_repeats(row, self.evaluator, self.scheduler, self.services.budget)
        certificate = self._take_look(row, OpenLook.begin(workspace, row, sequence, current, repeats))
        if not changes:  # else that was said above
            self._say_what_changed(row)
        return certificate

    def _conditions(self, row: Version) -> Conditions:
        programs = [self.evaluator.load(name).program for name in (row.version, row.against)]
        self.conditions.note_snapshots()
        earlier = self.evaluator.history.record_of(self.evaluator.history.best.version).conditions
        return self.conditions.now(*programs, earlier=earlier)

    def _take_look(self, row: Version, look: OpenLook) -> Certificate:
        experiment = self._experiment(row, row.against, look)
        unfinished = self._run(row, look, experiment)
        test = PairedTest(experiment, look.alpha)
        figures = self._figures(row, look.look.number, test)
        changes = changes_between(look.look.conditions, self._conditions(row))
        claim = claim_of(figures)
        obstacle = unfinished
        notes: list[str] = []
        if not unfinished:
            obstacle, notes = find_accident(test, claim, self.evaluator, self.conditions)
        if changes:
            notes.append(f"This changed for both versions during the test: {describe(changes)}.")
        caveats = [*self._caveats(figures, test, claim), *test.caveats(None if obstacle else claim), *notes]
        figures = figures.model_copy(update={"caveats": tuple(dict.fromkeys(caveats))})
        checks = self._run_checks(row, experiment.sides[0].journal)
        checks += self._check_guards(row, look, experiment)
        certificate = self._conclude(figures, row, checks, obstacle)
        if unfinished:
            look.save(certificate)
        else:
            look.save(certificate, conditions=self._conditions(row), state="spoiled" if obstacle else "done")
        return certificate

    def _figures(self, row: Version, look: int, test: PairedTest) -> Certificate:
        evaluator = self.evaluator
        rows = evaluator.history.rows
        confined = not evaluator.workspace.looks().unconfined and all(one.confined for one in rows)
        return certificate_figures(row, look, test, evaluator.config.guards, confined=confined)

    def _experiment(self, row: Version, other: str, look: OpenLook) -> Experiment:
        evaluator, history = self.evaluator, self.evaluator.history
        folder = look.folder if other == row.against else look.folder / other
        timed = measure_of(row.objective) == "latency" and other == row.against
        ours, theirs = ("ours", "theirs") if timed else ("", "")  # a shared reply would take no time
        sides = (
            evaluator.aside(row.version, folder=folder, replay_scope=ours),
            evaluator.aside(other, folder=folder, replay_scope=theirs),
        )
        self.scheduler.fit_jobs(history.baseline.load, *(history.record_of(side.name).load for side in sides))
        tasks, report = evaluator.workspace.tasks("test"), self.services.report
        return Experiment(evaluator, self.scheduler, sides, tasks, look.look.seed, report, look.look.repeats)

    def _run(self, row: Version, look: OpenLook, experiment: Experiment) -> str | None:
        """Says why the experiment is unfinished, if it is."""

        def after_first_pairs() -> None:
            if look.before:  # only now can an alias be seen to have moved before the look
                look.save(conditions=self._conditions(row))
            if measure_of(row.objective) == "cost":
                runs = [run for side in experiment.sides for run in side.journal.runs.values()]
                require_known_costs(runs, self.evaluator.config)

        try:
            return run_test_tasks(experiment, self.evaluator, after_first_pairs)
        except EvolverError as error:
            if is_unspent(experiment, error):
                look.take_back()
            raise

    def _beside_the_baseline(self, row: Version, look: OpenLook) -> PairedTest:
        """Runs one more experiment, for a saving against another version."""
        experiment = self._experiment(row, BASELINE, look)
        if unfinished := run_test_tasks(experiment, self.evaluator, lambda: None):
            raise OutsideError(f"Against the baseline, {unfinished}")
        return PairedTest(experiment, look.alpha)

    def _add_difference_from_baseline(self, certificate: Certificate) -> Certificate:
        """Saving against a version that may be worse than the baseline would otherwise hide that."""
        workspace, row = self.evaluator.workspace, self.evaluator.history.find(certificate.version)
        look = OpenLook.last(workspace, row.version)
        if row.against == BASELINE or certificate.from_baseline or look.look.state != "done":
            return certificate
        earlier = current_certificate(workspace, row.against)
        if earlier and earlier.proven:
            return certificate
        if delta := self._beside_the_baseline(row, look).delta:
            certificate = with_difference_from_baseline(certificate, delta)
            look.save(certificate)
        return certificate

    def _caveats(self, figures: Certificate, test: PairedTest, claim: Claim) -> list[str]:
        workspace = self.evaluator.workspace
        looks = workspace.looks()
        if self.services.sandbox.shares_memory:  # it is stored only when the command ends
            looks = looks.model_copy(update={"shared_memory": True})
        caveats = certificate_caveats(figures, claim, looks)
        caveats += project_caveats(workspace)
        caveats += version_caveats(test, claim, self.evaluator)
        if self.services.tracer.caveat:
            caveats.append(self.services.tracer.caveat)
        return caveats

    def _check_again(self, row: Version, issued: Certificate) -> Certificate:
        """A check may be new, or have failed for an outside cause, and a guard's bound may have moved.

        That takes no new look.
        """
        workspace, config = self.evaluator.workspace, self.evaluator.config
        all_passed = issued.checks == dict.fromkeys(config.checks, True)
        if all_passed and not config.guards:
            return issued
        look = OpenLook.last(workspace, row.version)
        experiment = self._experiment(row, row.against, look)
        ours, theirs = experiment.sides
        if not look.folder.exists():  # release 1.0 kept its test runs elsewhere
            own, baselines = certified_journals(workspace, row.version)
            experiment.sides = replace(ours, journal=own), replace(theirs, journal=baselines)
        checks = self._check_guards(row, look, experiment)
        if all_passed and all(check.passed for check in checks) and not unchecked(issued, config):
            return issued
        checks = self._run_checks(row, experiment.sides[0].journal) + checks
        certificate = self._conclude(issued, row, checks, None)
        look.save(certificate)
        return certificate

    def _conclude(
        self, figures: Certificate, row: Version, checks: list[CheckResult], obstacle: str | None
    ) -> Certificate:
        guards = {name: guard.rule for name, guard in self.evaluator.config.guards.items()}
        against = self.evaluator.history.find(row.against)
        return conclude(figures.model_copy(update={"guards": guards}), row, against, checks, obstacle)

    def _run_checks(self, row: Version, test_runs: Journal) -> list[CheckResult]:
        runs = list(test_runs.runs.values())

        def smoke() -> str | None:
            return "It failed on every test task." if runs and all(run.error for run in runs) else None

        results = run_checks(row.version, smoke, self.evaluator, self.checks, self.services)
        if runs:
            results += self.checks.after(per_task(runs, metered=self.evaluator.config.run.gateway))
        return results

    def _check_guards(self, row: Version, look: OpenLook, experiment: Experiment) -> list[CheckResult]:
        config = self.evaluator.config
        if row.against != BASELINE and any(guard.is_relative for guard in config.guards.values()):
            experiment = self._beside_the_baseline(row, look).experiment
        return check_guards(*experiment.sides, config)

    def _say_what_changed(self, row: Version) -> None:
        searched = self.evaluator.history.record_of(row.version).conditions
        current = self.conditions.now(self.evaluator.load(row.version).program, earlier=searched)
        if changes := changes_between(searched, current):
            self.services.report.warning(
                f"The conditions have changed since {row.version} raced: {describe(changes)}. "
                "The certificate compares both versions as things are now."
            )
