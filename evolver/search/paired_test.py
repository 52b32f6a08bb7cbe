"""The paired test: what a finished experiment shows, and what stands against that.

A certificate, a saving and `compare` all go by it, so none of them believes what another would refuse.
"""

from functools import cached_property
from typing import Literal, TypeAlias

from evolver.evaluation.experiment import Experiment
from evolver.search.gain_causes import constant_output_caveat, gain_caveats
from evolver.selection.intervals import differences, paired_delta
from evolver.selection.margin import shown_margin, skew_caveat
from evolver.selection.verdicts import gain_is_one_stretch
from evolver.types.history import Delta
from evolver.types.tasks import Failed
from evolver.wording import counted, named
from evolver.workspace.journal import mean

Claim: TypeAlias = Literal["gain", "saving"] | None
"""What the figures would show of the first side, if nothing stood against them."""

_MOST_LEFT_OUT = 0.1


class PairedTest:
    def __init__(self, experiment: Experiment, alpha: float) -> None:
        """Scores the experiment, whose pairs have all run."""
        self.experiment = experiment
        self.alpha = alpha
        self.samples = experiment.samples()
        journals = [side.journal for side in experiment.sides]
        self.failures = [
            sum(isinstance(journal.outcome(key), Failed) for key in journal.runs) for journal in journals
        ]
        self.declined = [{task for task, _ in journal.declined} for journal in journals]
        """The tasks on which the scorer gave each side no score. They are left out for both."""
        self.left_out = len(self.declined[0] | self.declined[1])
        self.tasks = len(experiment.tasks) - self.left_out

    @cached_property
    def delta(self) -> Delta | None:
        """The first side's score minus the second's."""
        samples = self.samples
        if samples is None:
            return None
        return paired_delta(samples.ours, samples.theirs, self.alpha, samples.clusters, samples.heaviest)

    @cached_property
    def margin(self) -> float | None:
        """The smallest loss of score that is ruled out."""
        samples = self.samples
        if samples is None:
            return None
        return shown_margin(
            samples.ours,
            samples.theirs,
            self.alpha,
            samples.clusters,
            failure_score=self.experiment.failure_score,
            heaviest=samples.heaviest,
            by_task=samples.by_task,
        )

    @cached_property
    def scoring_obstacle(self) -> str | None:
        """Why the scored pairs cannot stand for all, if they cannot."""
        tasks = len(self.experiment.tasks)
        if self.left_out > max(1, _MOST_LEFT_OUT * tasks):
            return f"the scorer gave no score on too many {self._noun('task')}s."
        if abs(len(self.declined[0]) - len(self.declined[1])) > max(1, tasks // 100):
            return "the scorer gave no score more often for one version."
        return None

    @cached_property
    def constant_output(self) -> str | None:
        """The caveat for a first side that gives one output whatever the task."""
        return constant_output_caveat(*self.experiment.some_outputs())

    def obstacle(self, claim: Claim) -> str | None:
        """Returns why the experiment shows nothing, whatever its figures."""
        if self.scoring_obstacle:
            return self.scoring_obstacle
        if claim and self.samples and mean(self.samples.ours) > mean(self.samples.theirs):
            scores = self.experiment.scores().values()
            if gain_is_one_stretch(
                differences([ours for ours, _ in scores], [theirs for _, theirs in scores])
            ):
                return "the whole gain comes from one stretch of the test, as when a service is down."
        return None

    def caveats(self, claim: Claim) -> list[str]:
        """Returns what cannot be ruled out. For a gain, that may take a few more runs of the second side."""
        caveats = self._lost_runs()
        if claim and self.constant_output:
            caveats.append(self.constant_output)
        if claim == "gain":  # a saving's margin allows for skew, and a change of cost is its aim
            caveats += gain_caveats(self.experiment) + self._skew()
        return caveats

    def _lost_runs(self) -> list[str]:
        ours, theirs = self.experiment.sides
        other, caveats = named(theirs.name), []
        if any(self.failures):
            caveats.append(
                f"{self.failures[0]} of its {self._noun('run')}s failed, "
                f"and {self.failures[1]} of {other}'s. They count at the failure score."
            )
        if again := len(ours.journal.ran_again):
            caveats.append(
                f"Both versions failed on {counted(again, self._noun('run'))} at first, "
                "so those pairs ran again."
            )
        if self.left_out:
            caveats.append(
                f"The scorer gave no score on {counted(self.left_out, self._noun('task'))}, so they are left "
                f"out: {len(self.declined[0])} of its outputs, and {len(self.declined[1])} of {other}'s."
            )
        return caveats

    def _skew(self) -> list[str]:
        """Pseudo-values of a pooled score have no floor to fall to. A weighted interval allows for this."""
        samples, floor = self.samples, self.experiment.failure_score
        if samples is None or not samples.by_task or samples.heaviest:
            return []
        caveat = skew_caveat(samples.ours, samples.theirs, self.alpha, samples.clusters, failure_score=floor)
        return [caveat] if caveat else []

    def _noun(self, noun: str) -> str:
        return f"test {noun}" if self.experiment.tasks[0].split == "test" else noun
