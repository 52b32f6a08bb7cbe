"""Gathers what a report says from the stored files, for the HTML and the Markdown form alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evolver import state
from evolver.measure.scoring.table import score_meaning
from evolver.measure.statistics.verdicts import alpha_at
from evolver.proof.standing import (
    caveats_of,
    leading_version,
    objection_to,
    other_certificates,
    why_passed_over,
)
from evolver.reports.effect import USE_LABELS, MergeEffect, merge_effect
from evolver.reports.flips import Flip, read_flips
from evolver.reports.user_edits import own_edits
from evolver.run.environment import mask_for_reading
from evolver.secrets import Mask
from evolver.store import manifest
from evolver.store.folder import Workspace
from evolver.store.patches import FileChange, changes, file_patch
from evolver.store.programs import read_program
from evolver.types.calls import Role, Usage
from evolver.types.history import BASELINE, Certificate, PerTask, Update, Version
from evolver.wording import (
    clipped,
    show_claimed_saving,
    show_margin,
    show_metric,
    show_score,
    show_use,
)


class Figures(NamedTuple):
    per_task: PerTask | None
    failures: int
    metrics: Mapping[str, float]


def side_by_side(before: Figures, after: Figures) -> list[tuple[str, str, str]]:
    rows = []
    if before.per_task and after.per_task:
        calls_a_model = before.per_task.tokens or after.per_task.tokens
        for measure, label in USE_LABELS.items():
            if calls_a_model or measure == "latency":
                old, new = (show_use(use.of(measure), measure) for use in (before.per_task, after.per_task))
                rows.append((label, old, new))
    rows.append(("Runs that failed", f"{before.failures:,}", f"{after.failures:,}"))
    for name in {**after.metrics, **before.metrics}:
        old, new = (show_metric(side.metrics.get(name)) for side in (before, after))
        rows.append((clipped(name, 60), old, new))
    return rows


@dataclass(frozen=True)
class FileDiff:
    name: str
    kind: str
    lines: list[str]
    """Of its patch, less the lines that only repeat its name."""
    added: int
    removed: int


@dataclass(frozen=True)
class Contents:
    project: str
    history: list[Version]
    line: list[Version]
    """From the baseline down to the best, or to the newest proven step of its saving."""
    splits: dict[str, int]
    certificate: Certificate | None
    """The best version's, where it was tested or reviewed."""
    statement: str
    caveats: list[str]
    diff: list[FileDiff]
    flips: list[Flip]
    spend: dict[Role, Usage]
    revealed: bool
    passed_over: str | None = None
    """The best version of the search, where the report is about an earlier one."""
    meaning: str = ""
    """What the score measures."""
    goal: str | None = None
    earlier_certificates: Sequence[Certificate] = ()
    own_edits: Sequence[str] = ()
    """The user's files that would make the result differ from what was scored."""
    updates: Sequence[Update] = ()
    effect: MergeEffect | None = None

    @property
    def best(self) -> Version:
        return self.line[-1]

    @property
    def proven(self) -> bool:
        return bool(self.certificate and self.certificate.proven)

    @property
    def figures(self) -> Certificate | None:
        """The certificate, unless its figures are outdated."""
        return self.certificate if self.certificate and not self.certificate.outdated else None

    @property
    def is_behind(self) -> bool:
        """Whether an update has taken the version's lead, and no newer test speaks for it."""
        is_best = self.best == state.best(self.history)
        return is_best and not self.figures and state.is_behind_baseline(self.history)

    @property
    def proven_earlier(self) -> Certificate | None:
        """Another version's proven certificate, where this version is not proven."""
        proven = [certificate for certificate in self.earlier_certificates if certificate.proven]
        return proven[-1] if proven and not self.proven else None

    @property
    def all_caveats(self) -> list[str]:
        """Its own, and those of the version that it recommends in its place."""
        earlier = self.proven_earlier
        if earlier is None:
            return self.caveats
        others = [caveat for caveat in earlier.caveats if caveat not in self.caveats]
        return [*self.caveats, *(f"Of {earlier.version}: {caveat}" for caveat in others)]

    @property
    def level(self) -> float:
        """The confidence of the certificate's interval, which each look at the test tasks raises."""
        return 1 - alpha_at(max(1, self.certificate.look if self.certificate else 1))

    @property
    def title(self) -> str:
        if self.best.version == BASELINE:
            is_first = self.history[0].version == BASELINE
            return "The baseline is still the best" if is_first else "Your updated harness is the best so far"
        if self.failed_checks:
            return f"{self.best.version} fails the check {clipped(self.failed_checks[0], 60)}"
        if self.is_behind:
            return f"{self.best.version} is no longer ahead of the baseline"
        if self.own_edits:
            return f"{self.best.version} with your own edits is not what was scored"
        if self.best.objective:
            return self._saving_title()
        return f"{self.best.version} {'beats' if self.proven else 'is not proven to beat'} the baseline"

    @property
    def failed_checks(self) -> list[str]:
        checks = self.certificate.checks if self.certificate else {}
        return [name for name, passed in checks.items() if not passed]

    @property
    def passed_checks(self) -> list[str]:
        return [name for name, passed in (self.certificate or self.best).checks.items() if passed]

    @property
    def candidates(self) -> list[Version]:
        return state.candidates(self.history)

    @property
    def against(self) -> str:
        """The name of the version that the best is compared with, as a heading."""
        return "Baseline" if self.best.against == BASELINE else self.best.against

    @property
    def measured_on(self) -> str:
        """The heading of `side_by_side`."""
        if self.figures is None:
            return "In the search"
        return "On the sealed inputs" if self.figures.review else "On the test tasks"

    @property
    def side_by_side(self) -> list[tuple[str, str, str]]:
        """A label, the other version's figure and the best one's, for what `effect` does not say."""
        if self.effect is None:
            return []
        rows = state.find(self.history, self.best.against), self.best
        before, after = (Figures(row.per_task, row.failures, row.metrics) for row in rows)
        if tested := self.figures:
            before = Figures(tested.baseline_per_task, tested.baseline_failures, tested.baseline_metrics)
            after = Figures(tested.per_task, tested.failures, tested.metrics)
        said = {change.label for change in self.effect.changes} if self.best.against == BASELINE else set()
        return [row for row in side_by_side(before, after) if row[0] not in said]

    @property
    def finding(self) -> str:
        """The statement, for a page that has said "proven" or "not proven" already."""
        rest = self.statement.removeprefix("Proven: ").removeprefix("Not proven: ")
        return rest if rest.startswith(self.best.version) else rest[:1].upper() + rest[1:]

    @property
    def total(self) -> Usage:
        return Usage.total(self.spend.values())

    @property
    def task_runs(self) -> int:
        return sum(row.task_runs for row in self.history)

    @property
    def task_runs_saved(self) -> int:
        return sum(row.task_runs_saved for row in self.history)

    @property
    def flips_summary(self) -> str:
        if not state.baseline(self.history).task_runs:
            return "The baseline has no stored task runs to compare with."
        tasks = "all the tasks" if self.revealed else f"the {self.splits['search']:,} search tasks"
        if self.count("changed"):
            return f"The scorer gives no task its own score. Of {tasks}, {len(self.flips):,} changed."
        fixed, broken = self.count("fixed"), self.count("broken")
        return f"Of {tasks}, {self.best.version} fixed {fixed:,} and broke {broken:,}."

    def result(self, row: Version) -> str:
        """Describes a step on the way to the best, which may have raced another version than its parent."""
        text = row.reason
        if row.delta and row.parent != row.rival:
            text = f"{row.delta.mean:+.3f} against {row.parent}. It raced {row.rival}: {row.reason}"
        elif row.gain:
            text = f"{row.gain.mean:+.3f} against {row.rival}: {row.reason}"
        return f"Before the conditions changed: {text}" if row.outdated or row.race_outdated else text

    def count(self, kind: str) -> int:
        return sum(flip.kind == kind for flip in self.flips)

    @property
    def why_passed_over(self) -> str:
        return f"{why_passed_over(state.best(self.history))}."

    def _saving_title(self) -> str:
        tested, version = self.certificate, self.best.version
        if not (tested and tested.proven and tested.saving and tested.objective):
            return f"The saving of {version} is not proven"
        loss = f"a score at most {show_margin(tested.margin)} lower" if tested.margin else "no loss of score"
        saving = show_claimed_saving(tested.saving.mean, tested.objective, self.best.against)
        return f"{version} has {saving}, for {loss}"


def gather(workspace: Workspace, *, reveal: bool) -> Contents:
    mask = mask_for_reading(workspace)
    history = [_masked(row, mask) for row in workspace.history()]
    best, certificate = leading_version(workspace, history)
    baseline, top = (read_program(workspace.version_dir(name)) for name in (BASELINE, best.version))
    line, config = state.lineage(history, best.version), workspace.config()
    return Contents(
        project=workspace.project.name,
        history=history,
        line=line,
        splits=workspace.origin.splits,
        certificate=certificate if certificate and certificate.delta else None,
        statement=certificate.statement if certificate else _without_certificate(workspace, history),
        caveats=_caveats(workspace, best, certificate),
        diff=[_file_diff(change, mask) for change in changes(baseline, top)],
        flips=read_flips(workspace, best.version, reveal=reveal),
        spend={role: usage for role, usage in workspace.spend().roles.items() if usage != Usage()},
        revealed=reveal and workspace.is_split,
        passed_over=None if best is state.best(history) else state.best(history).version,
        meaning=score_meaning(config),
        goal=config.evolution.goal,
        earlier_certificates=other_certificates(workspace, best.version),
        own_edits=own_edits(workspace, line) if best.version != BASELINE else (),
        updates=workspace.origin.updates,
        effect=merge_effect(workspace, history, best),
    )


def _masked(row: Version, mask: Mask) -> Version:
    reason = mask.without_words.text(row.reason)
    return row.model_copy(update={"reason": reason, "hypothesis": mask.text(row.hypothesis)})


def _without_certificate(workspace: Workspace, history: list[Version]) -> str:
    best = state.best(history)
    if len(history) == 1:
        return "No candidate has been raced yet, so there is no gain to prove."
    if best.version == BASELINE and history[0].version != BASELINE:
        return "No candidate has beaten your updated harness, so there is no gain to prove."
    if best.version == BASELINE:
        return f"No candidate of {len(history) - 1} was promoted, so there is no gain to prove."
    cause = (
        "it has not been certified yet" if workspace.origin.splits.get("test") else "there are no test tasks"
    )
    if best.objective:
        return (
            f"Not proven: {cause}. The figures are from the tasks that chose {best.version}, and flatter it."
        )
    score, before = (show_score(row.combined_score) for row in (best, state.baseline(history)))
    return (
        f"Not proven: {cause}. {best.version} scores {score} against {before}, "
        "but on the tasks that chose it, which flatters it."
    )


def _caveats(workspace: Workspace, best: Version, certificate: Certificate | None) -> list[str]:
    found = caveats_of(best, certificate, workspace)
    if objection := objection_to(workspace, workspace.history(), best):
        found.insert(0, f"Do not merge this. {objection}")
    if not certificate and not best.confined:
        found.append("It ran unconfined, so nothing kept the harness or the proposer from the answers.")
    if not certificate and workspace.looks().revealed:
        found.append("A report has shown validation and test tasks.")
    if any(manifest.changes(workspace, version) for version in {BASELINE, best.version}):
        found.append("Stored files have changed since they were scored. `evolver verify` lists them.")
    return found


def _file_diff(change: FileChange, mask: Mask) -> FileDiff:
    lines = file_patch(change).removesuffix("\n").split("\n")
    start = next((index for index, line in enumerate(lines) if line.startswith("@@")), len(lines))
    head = [line for line in lines[:start] if not line.startswith(("diff ", "--- ", "+++ "))]
    marks = [line[:1] for line in lines[start:]]
    body = [line.removesuffix("\r") for line in lines[start:]]
    shown = [mask.text(line) for line in head + body]
    return FileDiff(mask.text(change.name), change.kind, shown, marks.count("+"), marks.count("-"))
