"""How the results of single tasks add up to a version's score.

Nearly always that is a mean, which only `--scorer balanced` weighs. `pooled.py` has the other case, and
callers need not know which holds.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

from evolver.evaluation.evaluator import Evaluator
from evolver.evaluation.loaded import LoadedVersion, RaceOrder
from evolver.evaluation.pooled import PooledScore
from evolver.evaluation.samples import PairedSamples, clusters
from evolver.scoring.table import scorer_named
from evolver.selection.race import Standings
from evolver.types.tasks import SPLITS, Split, Task
from evolver.workspace.folder import Workspace
from evolver.workspace.journal import Journal, mean
from evolver.workspace.stored import Record


class Aggregation(Protocol):
    @property
    def is_mean(self) -> bool: ...

    def complete(self, version: LoadedVersion, splits: Sequence[Split]) -> None:
        """Runs and scores all that is still missing of these splits."""

    def score(self, version: LoadedVersion, splits: Sequence[Split]) -> float | None:
        """Over the tasks that an unfinished version has run."""

    def pair(
        self, ours: LoadedVersion, theirs: LoadedVersion, splits: Sequence[Split]
    ) -> PairedSamples | None:
        """None where the two have too little in common to be compared."""

    def standings(
        self, candidate: LoadedVersion, best: LoadedVersion, order: RaceOrder, quoted: Collection[str]
    ) -> Standings:
        """Once the candidate has run all tasks."""

    def task_spread(self, version: LoadedVersion) -> list[float]:
        """Values that vary as the scores of single tasks do."""


def aggregation_of(evaluator: Evaluator, *versions: LoadedVersion) -> Aggregation:
    """Returns the way to add up, by all that the scorer has said so far of finished versions and of these."""
    if _is_pooled(evaluator.history.records, versions):
        return PooledScore(evaluator)
    return MeanOfTasks(evaluator)


def can_race(workspace: Workspace, records: Sequence[Record], *versions: LoadedVersion) -> bool:
    """Whether a candidate may be dropped before it has run all tasks.

    With weights, a few heavy tasks that are still to come can outweigh all that went before.
    """
    return workspace.is_split and not _is_pooled(records, versions) and not task_weights(workspace)


def stored_samples(journal: Journal, failure_score: float, weights: Mapping[str, float]) -> list[float]:
    """The values behind a finished version's score, for its interval."""
    return _pooled_samples(journal) or weighted_samples(journal.scores(failure_score), weights)


@dataclass(frozen=True)
class MeanOfTasks:
    evaluator: Evaluator
    second_runs: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """By version and task, one more score to average with the stored one."""
    is_mean = True

    def complete(self, version: LoadedVersion, splits: Sequence[Split]) -> None:
        self.evaluator.measure(version, self.evaluator.workspace.tasks(*splits))

    def score(self, version: LoadedVersion, splits: Sequence[Split]) -> float | None:
        scores = self._scores(version)
        ran = {
            task.id: scores[task.id] for task in self.evaluator.workspace.tasks(*splits) if task.id in scores
        }
        return weighted_mean(ran, self._weights) if ran else None

    def pair(
        self, ours: LoadedVersion, theirs: LoadedVersion, splits: Sequence[Split]
    ) -> PairedSamples | None:
        our_scores, their_scores = self._scores(ours), self._scores(theirs)
        shared = [
            task
            for task in self.evaluator.workspace.tasks(*splits)
            if task.id in our_scores and task.id in their_scores
        ]
        if not shared:
            return None
        return PairedSamples(
            weighted_samples({task.id: our_scores[task.id] for task in shared}, self._weights),
            weighted_samples({task.id: their_scores[task.id] for task in shared}, self._weights),
            clusters(shared),
            heaviest=max(self._weights.get(task.id, 0.0) for task in shared),
        )

    def standings(
        self, candidate: LoadedVersion, best: LoadedVersion, order: RaceOrder, quoted: Collection[str]
    ) -> Standings:
        plain = self.standings_after(len(order.search), len(order.validation), candidate, best, order, quoted)
        search, validation = (
            [self._weights.get(task.id, 1.0) for task in tasks] for tasks in (order.search, order.validation)
        )
        return replace(plain, search=plain.search * search, validation=plain.validation * validation)

    def standings_after(
        self,
        search: int,
        validation: int,
        candidate: LoadedVersion,
        best: LoadedVersion,
        order: RaceOrder,
        quoted: Collection[str],
    ) -> Standings:
        """On the first tasks of each split, without weights."""
        ours, theirs = self._scores(candidate), self._scores(best)
        scored = ours.keys() & theirs.keys()
        top = max(theirs.values(), default=0.0)

        def both(tasks: Sequence[Task]) -> tuple[list[float], list[float]]:
            """A task that the judge declined for either version is a tie, and no miss."""
            return (
                [ours[task.id] if task.id in scored else top for task in tasks],
                [theirs[task.id] if task.id in scored else top for task in tasks],
            )

        return Standings.of(
            both(order.search[:search]),
            both(order.validation[:validation]),
            (len(order.search), len(order.validation)),
            [task.id in quoted for task in order.search[:search]],
        )

    def task_spread(self, version: LoadedVersion) -> list[float]:
        return weighted_samples(self._scores(version), self._weights)

    @cached_property
    def _weights(self) -> dict[str, float]:
        return task_weights(self.evaluator.workspace)

    def _scores(self, version: LoadedVersion) -> dict[str, float]:
        scores = version.scores()
        second = self.second_runs.get(version.name, {})
        return scores | {task: mean([scores[task], score]) for task, score in second.items()}


def task_weights(workspace: Workspace) -> dict[str, float]:
    """Returns how much each task counts, so that all classes weigh the same. Empty where all tasks do."""
    weigh = scorer_named(workspace.config().eval.scorer).weigh
    if weigh is None:
        return {}
    weights: dict[str, float] = {}
    for split in SPLITS:
        weights |= weigh(workspace.tasks(split))
    return weights if any(weight != 1 for weight in weights.values()) else {}


def weighted_mean(scores: Mapping[str, float], weights: Mapping[str, float]) -> float:
    shares = {task: weights.get(task, 1.0) for task in scores}
    return mean([scores[task] * share for task, share in shares.items()]) / mean(shares.values())


def weighted_samples(scores: Mapping[str, float], weights: Mapping[str, float]) -> list[float]:
    """Returns stand-ins for the scores, whose plain mean has the weighted one's value and uncertainty."""
    if not weights or not scores:
        return list(scores.values())
    centre, usual = weighted_mean(scores, weights), mean([weights[task] for task in scores])
    return [centre + (score - centre) * weights[task] / usual for task, score in scores.items()]


def _is_pooled(records: Sequence[Record], versions: Sequence[LoadedVersion]) -> bool:
    """Says whether any batch's figure was no mean, which settles it for the whole project."""
    if any(record.pooled for record in records):
        return True
    journals = [journal for version in versions for journal in version.journals]
    return any(batch.not_a_mean for journal in journals for batch in journal.batches)


def _pooled_samples(journal: Journal) -> list[float]:
    return [value for part in journal.pooled.values() for value in part.pseudo_values]
