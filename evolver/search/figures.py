"""Works out a certificate's figures from its finished experiment."""

from typing import Any

from evolver.evaluation.evaluator import Evaluator
from evolver.evaluation.experiment import Experiment
from evolver.evaluation.metrics import metric_means
from evolver.evaluation.samples import PairedSamples
from evolver.evaluation.savings import paired_use
from evolver.evaluation.totals import Totals
from evolver.selection.certificate import alpha_at, prove_gain
from evolver.selection.margin import score_span, shown_margin, tasks_to_show
from evolver.types.base import now
from evolver.types.history import Certificate, Delta, Objective, Version
from evolver.workspace.journal import mean


def certificate_figures(
    row: Version, look: int, experiment: Experiment, paired: PairedSamples | None, evaluator: Evaluator
) -> Certificate:
    """With no verdict and no statement yet."""
    workspace, guards = evaluator.workspace, evaluator.config.guards
    ours, theirs = (Totals(evaluator, side) for side in experiment.sides)
    declined = {task for side in experiment.sides for task, _ in side.journal.declined}
    tasks = workspace.origin.splits["test"] - len(declined)
    measured: dict[str, Any] = {}
    if row.objective:
        measured |= {
            "objective": row.objective.measure,
            "against": row.against,
            "within": row.objective.within,
        }
    if paired:
        proof = prove_gain(paired.ours, paired.theirs, look, paired.clusters, tasks, paired.heaviest)
        measured |= {"score": mean(paired.ours), "baseline_score": mean(paired.theirs), "delta": proof.delta}
        if row.objective:
            measured |= _saving(row.objective, alpha_at(look), experiment, evaluator)
            measured["margin"] = _margin(paired, proof.delta, alpha_at(look), evaluator.failure_score)
            if measured["margin"] > row.objective.within:
                span = score_span([*paired.ours, *paired.theirs], evaluator.failure_score)
                needed = tasks_to_show(min(1.0, row.objective.within / span), alpha_at(look + 1))
                measured["tasks_needed"] = needed if needed > tasks else None
        else:
            measured["tasks_needed"] = proof.tasks_needed
    return Certificate(
        version=row.version,
        tasks=tasks,
        look=look,
        repeats=experiment.repeats,
        confined=not workspace.looks().unconfined and all(one.confined for one in evaluator.history.rows),
        statement="",
        failures=ours.failures,
        baseline_failures=theirs.failures,
        per_task=ours.per_task,
        baseline_per_task=theirs.per_task,
        metrics=metric_means(experiment.sides[0].journal, guards),
        baseline_metrics=metric_means(experiment.sides[1].journal, guards),
        issued_at=now(),
        **measured,
    )


def _saving(
    objective: Objective, alpha: float, experiment: Experiment, evaluator: Evaluator
) -> dict[str, Any]:
    use = paired_use(*experiment.sides, evaluator.workspace.tasks("test"), objective.measure, evaluator)
    return {"saving": use.certified_saving(alpha), "dearest_run": use.dearest} if use else {}


def _margin(paired: PairedSamples, delta: Delta, alpha: float, failure_score: float) -> float:
    if not paired.by_task:  # pseudo-values of a pooled score have no bounds
        return max(0.0, -delta.low)
    return shown_margin(
        paired.ours,
        paired.theirs,
        alpha,
        paired.clusters,
        failure_score=failure_score,
        heaviest=paired.heaviest,
    )
