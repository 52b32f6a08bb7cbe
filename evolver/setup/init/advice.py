"""Shows how a task was read and run, and suggests settings from the baseline's runs. It calls no model."""

import json
import re
import shlex
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median

from evolver.errors import InputError
from evolver.measure.loaded import LoadedVersion
from evolver.measure.scoring.answers import find_answer
from evolver.measure.scoring.builtin import Contains, Rule, alternatives, any_answer, exact, text_of
from evolver.measure.scoring.choice import MAX_LABELS, MIN_CLASS, class_of, options_of
from evolver.measure.scoring.kind import RuleKind
from evolver.measure.scoring.rule_kinds import RULE_SCORERS
from evolver.measure.scoring.table import SCRIPT, scorer_of
from evolver.project import Project
from evolver.settings.config import HARBOR
from evolver.setup.hosts import refused_token_advice, unmetered_warning
from evolver.store.journal import TaskRun
from evolver.types.base import Frozen, Json
from evolver.types.history import BASELINE
from evolver.types.tasks import SEEN, Failed, Scored, Task
from evolver.wording import clipped, counted, folded, last_line, show_score, without_binary

_MIN_TASKS = 10
_WORTH_SAYING = 0.05
_UNEVEN = 3
"""How many times as many tasks the largest class has as the smallest."""

_MOST_LISTED = 500
_CLOSE = 0.05
_TELLING = 0.2
"""How far a constant must score above a guess among equally common answers."""
_CONTAINS = any_answer(Contains([]))

_NEARLY_ALL = 0.9
_HELPS = 0.3
_MOST_TASKS = 200
_WORTH_TRYING = ("numeric", "json", "choice", "exact", "contains", "f1")
"""The stricter ones come first."""

_NOTICEABLE_MS = 250

_MOST_SHOWN = 400
_MOST_OF_A_PART = 160

_REFUSED_FLAGS = re.compile(r"^usage:|(unknown|no such) option", re.IGNORECASE | re.MULTILINE)
WRAP_IT = "Write a function of one input that calls your app and returns its answer, and name it as --entry."


class ExampleTask(Frozen):
    id: str
    input: Json
    metadata: dict[str, Json]
    expected: Json


def advise_on_scorer(project: Project, baseline_score: float | None) -> None:
    has_advised = _explain_zero_scores(project)
    _warn_of_constant_answers(project, baseline_score)
    if not has_advised:
        _suggest_scorer(project, baseline_score)


def _suggest_scorer(project: Project, baseline_score: float | None) -> None:
    workspace, report = project.history.workspace, project.services.report
    kind = scorer_of(project.config.eval)
    warning = kind.warning(workspace.all_tasks)
    if warning:
        report.warning(warning)
    if not kind.suits_labels or kind.weigh:
        return
    tasks = workspace.tasks(*SEEN)
    multiple_choice = all(map(options_of, tasks))
    sizes = Counter(map(class_of, workspace.all_tasks))
    are_classes = len(tasks) >= _MIN_TASKS and 1 < len(sizes) <= min(MAX_LABELS, len(tasks) / 2)
    are_texts = not any(isinstance(one, dict | list) for task in tasks for one in alternatives(task.expected))
    if not (multiple_choice or (are_classes and are_texts)):
        return
    if not kind.picks_label and not warning and baseline_score is not None:
        scorer = RULE_SCORERS["choice"].output_scorer(project.config.eval, workspace.all_tasks)
        marks = scorer.score(tasks, project.evaluator.load(BASELINE).outputs(tasks)).outcomes.values()
        would = sum(mark.score for mark in marks if isinstance(mark, Scored)) / len(tasks)
        # It helps in place of `contains`, and where the baseline is losing by the form of its replies.
        if kind.finds_in_text or would >= baseline_score + _WORTH_SAYING:
            report.note(
                "The answers are labels or options. --scorer choice finds the one that a reply gives, "
                f"and would give the baseline {show_score(would)}."
            )
    largest, smallest = max(sizes.values()), min(sizes.values())
    if not multiple_choice and smallest >= MIN_CLASS and largest >= _UNEVEN * smallest:
        report.note(
            f"The classes are uneven: the largest has {largest:,} tasks and the smallest {smallest:,}. "
            "If each class matters equally, use --scorer balanced."
        )


def _warn_of_constant_answers(project: Project, baseline_score: float | None) -> None:
    """Says what a constant answer would score, where a search could win that way."""
    workspace, report = project.history.workspace, project.services.report
    settings, tasks = project.config.eval, workspace.tasks(*SEEN)
    if baseline_score is None or len(tasks) < _MIN_TASKS or any(task.expected is None for task in tasks):
        return
    kind = scorer_of(settings)
    rule = kind.rule(settings, workspace.all_tasks)
    if kind is SCRIPT:
        rule = _rule_like_script(tasks, project.evaluator.load(BASELINE).outputs(tasks), baseline_score)
    if rule is None:
        return
    verb = "scores" if kind.is_free else "would score about"

    answers = [task.expected for task in tasks]
    labels = sorted({text_of(label) for answer in answers for label in alternatives(answer)})
    least = max(baseline_score - _CLOSE, 1 / max(len(set(map(folded, labels))), 2) + _TELLING)
    against = f"against the baseline's {show_score(baseline_score)}"
    commonest = _commonest(answers)
    if (score := _score_of(commonest, rule, answers)) >= least:
        report.warning(
            f"Always answering {clipped(json.dumps(commonest, ensure_ascii=False))} {verb} "
            f"{show_score(score)}, {against}, so a version can gain by ignoring the input.\n"
            "  Give rare answers their weight with --scorer balanced, or a script such as macro-F1. "
            "Or add tasks with other answers."
        )
    are_classes = 1 < len(labels) <= min(_MOST_LISTED, len(tasks) / 2)
    cause = "since the scorer finds the answer anywhere in it.\n  Use --scorer choice, which refuses several."
    if rule is _CONTAINS:
        cause = "if your script finds the answer anywhere in an output.\n  Check that it refuses several."
    finds_in_text = kind.finds_in_text or rule is _CONTAINS
    if finds_in_text and are_classes and (score := _score_of(" ".join(labels), rule, answers)) >= least:
        report.warning(
            f"One output that lists all {len(labels)} answers {verb} {show_score(score)}, {against}, {cause}"
        )


def _rule_like_script(tasks: Sequence[Task], outputs: Mapping[str, Json], score: float) -> Rule | None:
    """Returns a built-in rule that gives the baseline the same score. The script itself may call a model."""
    for rule in (exact, _CONTAINS):
        total = sum(rule(outputs[task.id], task.expected)[0] for task in tasks if task.id in outputs)
        if abs(total / len(tasks) - score) <= 0.005:
            return rule
    return None


def _commonest(answers: Sequence[Json]) -> Json:
    options = [option for answer in answers for option in alternatives(answer)]
    counts = Counter(map(folded, options))
    return max(options, key=lambda option: counts[folded(option)])


def _score_of(output: Json, rule: Rule, answers: Sequence[Json]) -> float:
    counts = Counter(map(text_of, answers))
    distinct = {text_of(answer): answer for answer in answers}
    return sum(rule(output, answer)[0] * counts[text] for text, answer in distinct.items()) / len(answers)


def _explain_zero_scores(project: Project) -> bool:
    """Explains a baseline that scores 0 nearly everywhere. Returns whether it named a flag that helps."""
    kind, baseline = scorer_of(project.config.eval), project.evaluator.load(BASELINE)
    workspace, report = project.history.workspace, project.services.report
    outcomes = [(task, baseline.outcome(task.id, 0)) for task in workspace.tasks("search")]
    scored = [(task, outcome.score) for task, outcome in outcomes if isinstance(outcome, Scored)]
    zeros = sum(score == 0 for _, score in scored)
    if kind.reads_trajectories or not scored or zeros < _NEARLY_ALL * len(scored):
        return False
    finding = (
        f"The baseline scores 0 on {zeros:,} of {counted(len(scored), 'search task')}. "
        "That is usually a matter of format, and not of wrong answers."
    )
    tasks = [task for task, _ in scored[:_MOST_TASKS]]
    outputs = baseline.outputs(tasks)
    tried = [*_other_scorers(project, tasks, outputs), *_other_fields(tasks, outputs)]
    best = max((score for _, score in tried), default=0.0)
    for flag, score in tried:
        if score >= max(_HELPS, best - 0.1):
            replaced = " in place of --eval" if kind is SCRIPT and flag.startswith("--scorer") else ""
            report.warning(
                f"{finding}\n  With {flag}{replaced}, the same outputs score {show_score(score)}. "
                f"If that is what you mean, run: evolver update {flag}"
            )
            return True
    advice = "--input-field and --expected-field choose other fields"
    if not kind.grades_by_rubric:
        advice += ", and --scorer judge accepts other wording"
    report.note(f"{finding}\n  Compare the input, the answer and the output above. {advice}.")
    return False


def _other_scorers(
    project: Project, tasks: Sequence[Task], outputs: Mapping[str, Json]
) -> Iterator[tuple[str, float]]:
    """Yields the flag and the score of each scorer that `init` would accept for all the tasks."""
    settings, every_task = project.config.eval, project.history.workspace.all_tasks
    if any(task.expected is None for task in every_task):
        return
    for name in _WORTH_TRYING:
        if name == settings.scorer:
            continue
        kind = scorer_of(settings.model_copy(update={"scorer": name}))
        assert isinstance(kind, RuleKind)
        try:
            kind.check(settings, every_task)
        except InputError:
            continue
        marks = kind.output_scorer(settings, every_task).score(tasks, outputs).outcomes.values()
        total = sum(mark.score for mark in marks if isinstance(mark, Scored))
        yield f"--scorer {name}", total / len(tasks)


def _other_fields(tasks: Sequence[Task], outputs: Mapping[str, Json]) -> Iterator[tuple[str, float]]:
    for field in tasks[0].extra:
        answers = [task.extra.get(field) for task in tasks]
        if len(tasks) > 1 and all(answer == answers[0] for answer in answers):
            continue
        answered = [task for task in tasks if task.extra.get(field) not in (None, "")]
        right = sum(_is_exactly(outputs[task.id], task.extra[field]) for task in answered)
        yield f"--expected-field {shlex.quote(field)}", right / len(tasks)


def _is_exactly(output: Json, expected: Json) -> float:
    answer = find_answer(output, expected, keep_thinking=False, keep_typography=False)
    return exact(answer.value, expected)[0]


def resident_suggestion(runs: Iterable[TaskRun]) -> str | None:
    """Suggests `--resident` where a function takes longer to load than to answer."""
    times = [(min(run.startup_ms, run.ms), run.ms) for run in runs if run.startup_ms is not None]
    if not times:
        return None
    startup_ms, whole_ms = map(median, zip(*times, strict=True))
    if startup_ms < _NOTICEABLE_MS or startup_ms <= whole_ms / 2:
        return None
    return (
        f"Loading the harness takes {startup_ms / 1000:.1f} s of a task's {whole_ms / 1000:.1f} s. "
        "To load it once for each worker, as a server would, run init again with --resident --force."
    )


def warn_of_bypass(baseline: LoadedVersion, project: Project) -> None:
    runs = list(baseline.journal.runs.copy().values())
    if warning := unmetered_warning(baseline.program, runs, project.services.gateway):
        project.services.report.warning(warning)


def explain_failure(baseline: LoadedVersion, tasks: Sequence[Task], project: Project) -> str:
    """Returns the error of the first of these failed tasks, with the fix if the gateway is the cause."""
    runs = [baseline.journal.runs[task.id, 0] for task in tasks]
    error = runs[0].error or ""
    if advice := refused_token_advice(baseline.program, runs, project.services.gateway):
        error = f"{last_line(error)}\n{advice}"
    elif _REFUSED_FLAGS.search(error) and not (
        project.config.harness.function or project.config.harness.serve
    ):
        error += f"\nevolver runs a program with --input, --output and --traces-dir.\n{WRAP_IT}"
    return f"Task {tasks[0].id}: {error}"


def describe_task(task: Task | ExampleTask, environment: str | None) -> list[str]:
    reader = "environment" if environment and environment != HARBOR else "harness"
    lines = [f"Search task {clipped(task.id)}, as the {reader} gets it:", _line("input", _shown(task.input))]
    if environment == HARBOR:
        return [*lines, "It also gets the task's container, and never sees tests/ or solution/."]
    if environment:
        return [*lines, "The harness gets only what the environment hands it."]
    if task.metadata:
        lines.append(_line("metadata", _shown(task.metadata)))
    expected = "none" if task.expected is None else _shown(task.expected)
    return [*lines, "The harness never sees:", _line("expected", expected)]


def describe_run(project: Project) -> str:
    """Describes the first search task that the baseline did not fail."""
    baseline, tasks = project.evaluator.load(BASELINE), project.history.workspace.tasks("search")
    task = next((task for task in tasks if not isinstance(baseline.outcome(task.id, 0), Failed)), tasks[0])
    outcome = baseline.outcome(task.id, 0)
    lines = [*describe_task(task, project.config.environment.entry), "The baseline:"]
    if isinstance(outcome, Failed):
        return "\n".join([*lines, _line("failed", last_line(outcome.error))])
    lines.append(_line("output", _shown(baseline.shown_output(task))))
    if outcome is None:
        lines.append(_line("score", "none of its own, since the scorer gives one for all tasks"))
    else:
        why = " ".join(str(outcome.feedback.get("explanation") or "").split())
        lines.append(_line("score", f"{show_score(outcome.score)}  {clipped(why, _MOST_SHOWN)}".strip()))
    return "\n".join(lines)


def _line(name: str, text: str) -> str:
    return f"  {name:<9}" + textwrap.indent(text, " " * 11).lstrip()


def _shown(value: Json) -> str:
    """Writes JSON, so that text differs from a number. A long field does not hide the next one."""
    text = json.dumps(without_binary(value), ensure_ascii=False)
    if len(text) <= _MOST_OF_A_PART or not isinstance(value, dict):
        return clipped(text, _MOST_SHOWN)
    parts = [
        f"{clipped(json.dumps(name, ensure_ascii=False))}: "
        + clipped(json.dumps(without_binary(part), ensure_ascii=False), _MOST_OF_A_PART)
        for name, part in list(value.items())[:12]
    ]
    if len(value) > len(parts):
        parts.append("…")
    return "{" + ",\n ".join(parts) + "}"
