"""The score of a scorer that gives one figure for all tasks, such as macro-F1, and no mean of task scores.

Every version runs all tasks. For intervals, the pseudo-values of a jackknife stand in for task scores.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from evolver.evaluation.evaluator import RUN_ONLY, Evaluator, ScorerFault, scoring_error
from evolver.evaluation.loaded import LoadedVersion, RaceOrder
from evolver.evaluation.samples import PairedSamples, clusters
from evolver.selection.intervals import Values, differences, groups, pseudo_values
from evolver.selection.race import Standings
from evolver.types.base import Json
from evolver.types.tasks import Scored, Split, Task
from evolver.workspace.journal import Pooled, mean


@dataclass(frozen=True)
class PooledScore:
    evaluator: Evaluator
    is_mean = False

    def complete(self, version: LoadedVersion, splits: Sequence[Split]) -> None:
        for split in self._sizes(splits):
            self._pooled(version, split)

    def score(self, version: LoadedVersion, splits: Sequence[Split]) -> float | None:
        """Each split weighs as much as it has tasks."""
        sizes = self._sizes(splits)
        if not sizes:
            return None
        total = sum(sizes.values())
        return sum(self._pooled(version, split).score * (size / total) for split, size in sizes.items())

    def pair(
        self, ours: LoadedVersion, theirs: LoadedVersion, splits: Sequence[Split]
    ) -> PairedSamples | None:
        for split in splits:
            for task in self.evaluator.workspace.tasks(split):
                if (task.id, 0) not in theirs.journal_of(task.id, 0).runs:
                    return None
        return PairedSamples(self._samples(ours, splits), self._samples(theirs, splits), by_task=False)

    def standings(
        self, candidate: LoadedVersion, best: LoadedVersion, order: RaceOrder, quoted: Collection[str]
    ) -> Standings:
        def apart(split: Split) -> Values:
            return differences(self._samples(candidate, [split]), self._samples(best, [split]))

        search, validation = apart("search"), apart("validation")
        tasks = self.evaluator.workspace.tasks("search")
        quoted_groups = [
            any(tasks[place].id in quoted for place in group) for group in groups(len(tasks), clusters(tasks))
        ]
        flags = np.array(quoted_groups, bool)
        return Standings(search, validation, len(search), len(validation), flags, by_task=False)

    def task_spread(self, version: LoadedVersion) -> list[float]:
        pooled = self._pooled(version, "search")
        widen = math.sqrt(self.evaluator.workspace.origin.splits["search"] / len(pooled.pseudo_values))
        return [pooled.score + (value - pooled.score) * widen for value in pooled.pseudo_values]

    def figure(self, version: LoadedVersion, tasks: Sequence[Task]) -> float:
        """Asks the scorer for its figure on these tasks, which the version has run. Nothing is stored."""
        return self._mean_figure(tasks, self._outputs(version, tasks), version.failure_score)

    def _sizes(self, splits: Sequence[Split]) -> dict[Split, int]:
        sizes = self.evaluator.workspace.origin.splits
        return {split: sizes[split] for split in splits if sizes[split]}

    def _samples(self, version: LoadedVersion, splits: Sequence[Split]) -> list[float]:
        """Scaled so that their mean is the score."""
        sizes = self._sizes(splits)
        parts = {split: self._pooled(version, split).pseudo_values for split in sizes}
        all_values = sum(map(len, parts.values()))
        all_tasks = sum(sizes.values())
        samples = []
        for split, values in parts.items():
            samples += [value * (sizes[split] / all_tasks) / (len(values) / all_values) for value in values]
        return samples

    def _pooled(self, version: LoadedVersion, split: Split) -> Pooled:
        """Asks the scorer for the whole split, and again without each group of tasks."""
        for journal in version.journals:
            if split in journal.pooled:
                return journal.pooled[split]
        evaluator = self.evaluator
        tasks = evaluator.workspace.tasks(split)
        evaluator.measure(version, tasks, RUN_ONLY)
        repeats = self._outputs(version, tasks)
        whole = self._mean_figure(tasks, repeats, version.failure_score)
        without_each = []
        for left_out in map(set, groups(len(tasks), clusters(tasks))):
            if rest := [task for place, task in enumerate(tasks) if place not in left_out]:
                without_each.append(self._mean_figure(rest, repeats, version.failure_score))
        pooled = Pooled(split=split, score=whole, pseudo_values=pseudo_values(whole, without_each).tolist())
        version.journal.add(pooled)
        return pooled

    def _outputs(self, version: LoadedVersion, tasks: Sequence[Task]) -> list[dict[str, Json]]:
        return [version.outputs(tasks, repeat) for repeat in range(self.evaluator.config.eval.repeats)]

    def _mean_figure(
        self, tasks: Sequence[Task], repeats: Sequence[Mapping[str, Json]], failure_score: float
    ) -> float:
        return mean([self._figure(tasks, outputs, failure_score) for outputs in repeats])

    def _figure(self, tasks: Sequence[Task], outputs: Mapping[str, Json], failure_score: float) -> float:
        marks = self.evaluator.score(
            tasks, {task.id: outputs[task.id] for task in tasks if task.id in outputs}
        )
        error = scoring_error(marks)
        if error and not (isinstance(error, ScorerFault) and marks.pooled is not None):
            raise error
        if marks.pooled is not None:
            return marks.pooled
        outcomes = [marks.outcomes.get(task.id) for task in tasks]
        return mean([outcome.score if isinstance(outcome, Scored) else failure_score for outcome in outcomes])
