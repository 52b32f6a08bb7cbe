"""The scorer that calls the user's eval script, and turns whatever it does into outcomes."""

import math
from collections.abc import Mapping, Sequence

from evolver.errors import InputError
from evolver.scoring.kind import ScorerDeps
from evolver.scoring.script.blame import Outputs, StandIns, blame, find_control, find_declined
from evolver.scoring.script.output import ScriptFailure, ScriptScores
from evolver.scoring.script.run import EvalScript, ScriptRefused
from evolver.types.tasks import Failed, Marks, Task, TaskOutcome, Unscored


class ScriptScorer:
    def __init__(self, script: EvalScript, baseline: StandIns) -> None:
        self._script = script
        self._baseline = baseline
        self._failure_score = script.config.failure_score or 0.0
        self._needs_results = False
        """Whether the script was seen to crash on a task with no result file."""

    @classmethod
    def of(cls, deps: ScorerDeps) -> "ScriptScorer":
        script = EvalScript(deps.config.eval, deps.folder.absolute(), deps.sandbox, deps.gateway)
        return cls(script, deps.baseline)

    def score(self, tasks: Sequence[Task], outputs: Outputs) -> Marks:
        given = {task.id: outputs[task.id] for task in tasks if task.id in outputs}
        try:
            return self._score(tasks, given)
        except ScriptRefused as refused:
            return Marks(outcomes=dict.fromkeys(given, Unscored.refused(refused.refusal)))

    def _score(self, tasks: Sequence[Task], outputs: Outputs) -> Marks:
        blamed: dict[str, TaskOutcome] = {}
        while answered := [task for task in tasks if task.id in outputs and task.id not in blamed]:
            left = {task.id: outputs[task.id] for task in answered}
            result = self._run(tasks, answered, left)
            if isinstance(result, ScriptScores):
                return self._marks(result, tasks, left, blamed)
            blamed |= self._blame(answered, left, result)
        return Marks(outcomes=blamed)

    def _run(
        self, tasks: Sequence[Task], answered: Sequence[Task], outputs: Outputs
    ) -> ScriptScores | ScriptFailure:
        """Runs the script with the failed tasks, or else without them."""
        if self._needs_results or len(answered) == len(tasks):
            return self._script.run(answered, outputs)
        result = self._script.run(tasks, outputs)
        if isinstance(result, ScriptFailure) and not result.tasks:
            result = self._script.run(answered, outputs)
            self._needs_results = isinstance(result, ScriptScores)
        return result

    def _blame(
        self, tasks: Sequence[Task], outputs: Outputs, fault: ScriptFailure
    ) -> Mapping[str, TaskOutcome]:
        """Outcomes for the tasks that the fault follows, or else for all."""
        if fault.declined:
            if declined := find_declined(self._script.run, tasks, outputs):
                return declined
        elif control := find_control(self._script.run, tasks, outputs, self._baseline):
            if found := blame(control, tasks, outputs, fault):
                return found
            if fault.unusable and control.probe(tasks) is None:  # As a correlation is, of equal outputs.
                error = f"The scorer cannot score these outputs together. {fault.message}"
                return dict.fromkeys(outputs, Failed(error=error))
        mark = Unscored(cause="scorer", error=f"The scorer failed. {fault.message}")
        return dict.fromkeys(outputs, mark)

    def _marks(
        self, scores: ScriptScores, tasks: Sequence[Task], outputs: Outputs, blamed: Mapping[str, TaskOutcome]
    ) -> Marks:
        self._refuse_negative(scores)
        is_mean = scores.is_mean(len(tasks) - len(outputs), self._failure_score)
        return Marks(
            outcomes={**(scores.per_task or {}), **blamed},
            pooled=None if is_mean else self._pooled(scores, tasks, outputs),
            feedback=scores.feedback,
        )

    def _pooled(self, scores: ScriptScores, tasks: Sequence[Task], outputs: Outputs) -> float:
        """The script's own figure where it counts failed tasks against the version. Else they are added."""
        failed = len(tasks) - len(outputs)
        if not failed:
            return scores.combined
        without = scores.combined
        if not self._needs_results:
            rerun = self._script.run([task for task in tasks if task.id in outputs], outputs)
            without = rerun.combined if isinstance(rerun, ScriptScores) else without
        counted = scores.combined < without and not math.isclose(scores.combined, without)
        if counted and not self._failure_score:
            return scores.combined
        return (without * len(outputs) + self._failure_score * failed) / len(tasks)

    def _refuse_negative(self, scores: ScriptScores) -> None:
        if self._script.config.failure_score is not None:
            return
        named = {f"task {id_}": mark.score for id_, mark in (scores.per_task or {}).items()}
        for name, score in (named or {"combined_score": scores.combined}).items():
            if score < 0:
                raise InputError(
                    f"The scorer gave {score:g} for {name}. A failed task gets 0, which would beat that.",
                    "Give failed tasks the worst score, for example: evolver init --failure-score -10\n"
                    "In an existing project, set eval.failure_score in .harness-evolver/config.json.",
                )
