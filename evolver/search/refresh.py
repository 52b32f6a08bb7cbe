"""Brings the best version and waiting candidates up to date, so that only like is compared with like."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from evolver.conditions.changes import (
    ConditionChange,
    changes_between,
    changes_by_updates,
    describe,
    only_scorer,
)
from evolver.conditions.watch import ConditionsWatch
from evolver.evaluation.aggregation import aggregation_of
from evolver.evaluation.evaluator import Evaluator
from evolver.runtime.services import Services
from evolver.search.controls import breakage_now, broken_world, find_drift
from evolver.search.sealing import Decision, seal_results
from evolver.state import History
from evolver.types.base import now
from evolver.types.history import BASELINE, CheckResult
from evolver.types.tasks import SEEN
from evolver.wording import show_score
from evolver.workspace.earlier import set_runs_aside, set_scores_aside
from evolver.workspace.manifest import reopen
from evolver.workspace.stored import Candidate, Conditions, Record, UpdateCounts

DRIFT_CHECK_AFTER = timedelta(days=1)


@dataclass(frozen=True)
class Refresher:
    evaluator: Evaluator
    history: History
    conditions: ConditionsWatch
    services: Services

    def check_for_drift(self) -> None:
        """Tries the best version on a few tasks if its runs are old, for a change that has no name."""
        history = self.history
        name = history.best.version
        if not _is_old(history.record_of(name)) or self._changes(name):
            return
        self.services.report.note(f"The runs of {name} are over a day old, so a few are checked.")
        self._require_working(name, replay=False)
        drift = find_drift(name, self.evaluator)
        if self.conditions.note_snapshots():
            return
        if drift == "model":
            self.conditions.note_model_drift()
        elif drift == "outside":
            self.conditions.note_outside_change()
        else:
            history.amend(name, checked_at=now())

    def refresh_best(self) -> bool:
        """Brings the best version up to date, and says whether anything had changed."""
        history = self.history
        best = history.best.version
        self.conditions.note_snapshots()
        changes = self._changes(best)
        if changes:
            history.mark_outdated(other_than=best)
        self._refresh(best, changes)
        self.score_again(BASELINE)
        return bool(changes)

    def refresh_version(self, name: str) -> None:
        """Runs and scores whatever it lacks."""
        self.conditions.note_snapshots()
        self._refresh(name, self._changes(name))

    def score_again(self, name: str) -> None:
        """Brings it up to date only where that needs no task run."""
        changes = self._changes(name)
        reopened = self.history.record_of(name).reopened
        if only_scorer(changes) and reopened != "runs" and (changes or reopened):
            if changes and name == self.history.best.version:
                self.history.mark_outdated(other_than=name)
            self._refresh(name, changes)

    def refresh_candidate(self, candidate: Candidate) -> Candidate:
        """Notes the conditions of its runs, and drops the runs or scores that it has from other ones."""
        if candidate.defect:
            return candidate
        evaluator = self.evaluator
        version = evaluator.load(candidate.version)
        current = self.conditions.now(version.program, earlier=candidate.conditions)
        if current == candidate.conditions:
            return candidate
        discarded = 0
        changes = changes_between(candidate.conditions, current)
        if candidate.conditions is None and version.journal.runs:  # of release 1.0
            changes = changes_by_updates(UpdateCounts(), current.revisions)
        if changes:
            evaluator.forget(version.name)
            if only_scorer(changes):
                set_scores_aside(evaluator.workspace, version.name)
            else:
                discarded = len(version.journal.runs)
                set_runs_aside(evaluator.workspace, version.name)
        candidate = candidate.model_copy(
            update={"conditions": current, "discarded_runs": candidate.discarded_runs + discarded}
        )
        self.history.keep(candidate)
        return candidate

    def _now(self, name: str) -> Conditions:
        earlier = self.history.record_of(name).conditions
        return self.conditions.now(self.evaluator.load(name).program, earlier=earlier)

    def _changes(self, name: str) -> list[ConditionChange]:
        return changes_between(self.history.record_of(name).conditions, self._now(name))

    def _require_working(self, name: str, *, replay: bool) -> None:
        if what := breakage_now(name, self.evaluator, replay=replay):
            raise broken_world(name, what, "None of these runs is kept.")

    def _refresh(self, name: str, changes: list[ConditionChange]) -> None:
        """Each step is stored first, so that a kill or the cap leaves it to be finished."""
        evaluator, history, workspace = self.evaluator, self.history, self.history.workspace
        record, current = history.record_of(name), self._now(name)
        if not (changes or record.reopened):
            if current != record.conditions:  # such as a file that was only touched
                history.amend(name, conditions=current)
            return
        runs_again = record.reopened == "runs" or not only_scorer(changes)
        if changes:
            doing = f"Running {name} again" if runs_again else f"Scoring the stored outputs of {name} again"
            self.services.report.warning(f"The conditions have changed: {describe(changes)}. {doing}.")
            if runs_again:
                self._require_working(name, replay=True)
            unexplained = all(change.kind == "outside" for change in changes)
            reopen(workspace, name)
            history.amend(
                name,
                reopened="runs" if runs_again else "scores",
                usual_score=record.usual_search_score if unexplained else None,
            )
            evaluator.forget(name)
            if only_scorer(changes):
                set_scores_aside(workspace, name)
            else:
                set_runs_aside(workspace, name)
            history.amend(name, conditions=current)
        self._finish(name, ran=runs_again)
        score = show_score(history.find(name).combined_score)
        self.services.report.note(
            f"{name} now scores {score}. It had {show_score(record.row.combined_score)}."
        )

    def _finish(self, name: str, *, ran: bool) -> None:
        evaluator, history = self.evaluator, self.history
        version, record = evaluator.load(name), history.record_of(name)
        evaluator.measure(version, evaluator.workspace.tasks(*SEEN))
        aggregation_of(evaluator, version).complete(version, SEEN)
        checks = [CheckResult(name=check, passed=passed) for check, passed in record.row.checks.items()]
        row = record.row.model_copy(update={"task_runs": 0, "outdated": False})
        fields = seal_results(Decision(row, checks), evaluator, self.services)
        kept = {
            "completed_at": record.row.completed_at,
            "confined": record.row.confined and fields["row"].confined,
        }
        fields["row"] = fields["row"].model_copy(update=kept)
        if fields["models"] is None:
            del fields["models"]
        # After a change with no known cause, the next command checks whether it has passed.
        if ran and record.usual_score is None:
            fields["checked_at"] = now()
        history.amend(name, reopened=None, **fields)
        evaluator.forget(name)


def _is_old(record: Record) -> bool:
    checked = record.checked_at or record.row.completed_at
    if record.reopened or checked is None:
        return False
    return datetime.now(UTC) - datetime.fromisoformat(checked) > DRIFT_CHECK_AFTER
