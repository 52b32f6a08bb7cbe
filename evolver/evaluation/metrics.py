"""Metrics: the numbers that an eval script gives for each task, beside its score."""

from collections.abc import Collection, Sequence

from evolver.types.tasks import Failed, MetricValues, Scored
from evolver.workspace.journal import Journal, Key, mean

_MOST_METRICS = 20


def metric_names(journals: Sequence[Journal], tasks: Collection[str] | None = None) -> list[str]:
    """Returns the names in the script's order, from these tasks or else all."""
    names: dict[str, float] = {}
    for (task, _), outcome in _outcomes(journals).items():
        if isinstance(outcome, Scored) and (tasks is None or task in tasks):
            names |= outcome.metrics
    return list(names)


def metric_values(name: str, journals: Sequence[Journal]) -> MetricValues:
    outcomes = _outcomes(journals)
    scored = {run: outcome.metrics for run, outcome in outcomes.items() if isinstance(outcome, Scored)}
    values = {run: metrics[name] for run, metrics in scored.items() if name in metrics}
    return MetricValues(outcomes.keys(), outcomes.keys() - scored.keys(), values)


def metric_means(
    journal: Journal,
    guarded: Collection[str],
    named_by: Collection[str] | None = None,
    *,
    baseline: Sequence[Journal],
) -> dict[str, float]:
    """Returns each metric's mean. Only the tasks `named_by` supply names, which proposers may read.

    A run that failed or lacks a metric counts at the baseline's value, so dropping bad runs moves no mean.
    """
    names = sorted(metric_names([journal], named_by), key=lambda name: name not in guarded)
    means = {}
    for name in names[:_MOST_METRICS]:
        own, before = metric_values(name, [journal]), metric_values(name, baseline).values
        values = {run: before[run] for run in own.runs if run in before} | dict(own.values)
        means[name] = mean(values.values())
    return means


def _outcomes(journals: Sequence[Journal]) -> dict[Key, Scored | Failed]:
    """The first journal that has a run counts."""
    outcomes: dict[Key, Scored | Failed] = {}
    for journal in journals:
        for run in sorted(journal.runs.copy()):
            if outcome := journal.outcome(run):
                outcomes.setdefault(run, outcome)
    return outcomes
