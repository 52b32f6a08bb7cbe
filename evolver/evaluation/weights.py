"""How much each task counts in a mean. Only `--scorer balanced` makes some count more than others."""

from collections.abc import Mapping

from evolver.scoring.table import scorer_named
from evolver.types.tasks import SPLITS
from evolver.workspace.folder import Workspace
from evolver.workspace.journal import mean


def task_weights(workspace: Workspace) -> dict[str, float]:
    """By task id. Within each split, every class weighs the same. Empty where all tasks do."""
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
    """Stand-ins for the scores, whose plain mean has the weighted mean's value and its uncertainty."""
    if not weights or not scores:
        return list(scores.values())
    centre, usual = weighted_mean(scores, weights), mean([weights[task] for task in scores])
    return [centre + (score - centre) * weights[task] / usual for task, score in scores.items()]
