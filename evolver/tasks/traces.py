"""Makes one task of each trace. What the app logged is an answer only where someone vouched for it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from evolver.errors import InputError
from evolver.tasks.fields import Fields, is_usual_answer, plain
from evolver.tasks.ratings import GOOD, rate
from evolver.tasks.rows import RowSet, is_empty
from evolver.tasks.trace_formats import Feedback, TraceStep, answer_in, kind_of, read_feedback, read_step
from evolver.types.base import Json
from evolver.types.tasks import AnswerForm
from evolver.wording import counted, json_text

_OUTPUTS = ("output", "outputs")
_STEP_KINDS = ("run", "trace", "observation")


def is_trace_export(source: RowSet) -> bool:
    if kind_of(source.rows[0]) is None:
        return False
    steps = (row for row in source.rows if kind_of(row) in _STEP_KINDS)
    return any(plain(name) in ("input", "inputs") for row in steps for name in row.values)


def read_traces(source: RowSet, fields: Fields, form: AnswerForm) -> Fields:
    steps, loose = _read(source)
    roots = _roots(steps, source)
    feedback = _feedback_by_root(roots, steps, loose)
    ratings = rate(feedback, fields.rating, source)
    trusted = plain(fields.expected or "") in _OUTPUTS
    own_field = bool(fields.expected) and not trusted
    rows, reasons = [], Counter[str]()
    for root in roots:
        logged, rating = answer_in(root.output, root), ratings.get(root.id)
        values = _values(root, fields)
        answer, reason = _answer(root, logged, rating, feedback[root.id])
        reasons[reason] += 1
        if trusted:
            answer = logged
        if not own_field and not is_empty(answer):
            values["expected"] = answer
        logged_output = None if is_empty(logged) else json_text(logged)
        rows.append(root.row._replace(values=values, logged_output=logged_output, rating=rating))
    counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
    source.notes.append(f"{source.name} holds {counted(len(roots), 'trace')}: {counts}.")
    source.rows, source.columns = rows, None
    source.origins |= {"expected": "corrections and outputs rated good", "group": "the conversation"}
    if trusted:
        source.origins["expected"] = roots[0].output_name
    if fields.expected and (doubted := reasons["corrected"] + reasons["not rated good"]) and not own_field:
        source.warnings.append(
            f"{counted(doubted, 'logged output')} that people corrected or did not rate good will count as "
            "right. Without --expected-field, they do not."
        )
    if not fields.expected and form.required:
        _keep_answered(source, roots[0].output_name)
    expected = fields.expected if own_field else None
    if not own_field and any("expected" in row.values for row in rows):
        expected = "expected"
    return replace(fields, input=fields.input or (roots[0].input_name,), expected=expected, rating=None)


def _read(source: RowSet) -> tuple[list[TraceStep], list[Feedback]]:
    steps: dict[tuple[str, str], TraceStep] = {}  # Pages of an export may overlap.
    loose = []
    table = source.columns is not None
    for row in source.rows:
        kind = kind_of(row)
        if kind is None:
            raise InputError(
                f"{row.place}: this is no trace, step or rating, as the rows around it are.",
                "Keep traces and other tasks in separate files.",
            )
        if kind in _STEP_KINDS:
            step = read_step(row, kind, table=table)
            steps[kind, step.id] = step
        else:
            loose.append(read_feedback(row, kind, table=table))
    return list(steps.values()), loose


def _roots(steps: Sequence[TraceStep], source: RowSet) -> list[TraceStep]:
    """Returns each trace's root step, in the order of the file."""
    roots: dict[str, TraceStep] = {}
    for step in steps:
        if step.parent is None:
            earlier = roots.setdefault(step.trace, step)
            if (not step.is_whole_trace, step.started) < (not earlier.is_whole_trace, earlier.started):
                roots[step.trace] = step
    if roots:
        if cut := {step.trace for step in steps} - roots.keys():
            source.warnings.append(
                f"Left out {counted(len(cut), 'trace')} whose root is not in {source.name}."
            )
        return list(roots.values())
    source.warnings.append(f"{source.name} holds no trace's root, so each outermost step is a task.")
    ids = {step.id for step in steps}
    outermost = [step for step in steps if step.parent not in ids] or steps
    return [replace(step, conversation=step.conversation or step.trace) for step in outermost]


def _feedback_by_root(
    roots: Sequence[TraceStep], steps: Sequence[TraceStep], loose: Sequence[Feedback]
) -> dict[str, list[Feedback]]:
    """Returns the feedback on each root. That on an inner step says nothing of the trace's output."""
    feedback = {root.id: list(root.feedback) for root in roots}
    root_of = {root.trace: root.id for root in roots if root.parent is None}
    tops = [step for step in steps if step.parent is None and not step.is_whole_trace]
    tops_in = Counter(step.trace for step in tops)
    root_of |= {step.id: root_of[step.trace] for step in tops if tops_in[step.trace] == 1}
    root_of |= {root.id: root.id for root in roots}
    for each in loose:
        if each.target in root_of:
            feedback[root_of[each.target]].append(each)
    return feedback


def _answer(
    root: TraceStep, logged: Json, rating: float | None, feedback: Sequence[Feedback]
) -> tuple[Json, str]:
    """Returns the answer, if one is known, and what people said."""
    corrections = [each.correction for each in feedback]
    for name, value in root.row.values.items():  # Someone may have added a column of answers.
        if is_usual_answer(name) and plain(name) not in _OUTPUTS:
            corrections.append(value)
    if given := [correction for correction in corrections if not is_empty(correction)]:
        return answer_in(given[-1], root), "corrected"
    if rating is None:
        return None, "not rated"
    if rating >= GOOD:
        return logged, "rated good"
    return None, "not rated good"


def _values(root: TraceStep, fields: Fields) -> dict[str, Json]:
    """Returns the input and what flags name. The rest of a log may tell what the app answered."""
    named = {
        plain(name.partition(".")[0])
        for name in (*fields.input, *fields.metadata, *fields.files, fields.expected or "")
    }
    named -= {"id", root.input_name, *_OUTPUTS}
    values = {name: value for name, value in root.row.values.items() if plain(name) in named}
    values |= {"id": root.id, root.input_name: root.input}
    if root.conversation:
        values["group"] = root.conversation
    if fields.expected and plain(fields.expected) not in _OUTPUTS:
        values[root.output_name] = root.output
    if "split" in root.row.values:
        values["split"] = root.row.values["split"]
    if fields.expected and isinstance(root.row.values.get("metadata"), dict):  # as in any other file
        values["metadata"] = root.row.values["metadata"]
    return values


def _keep_answered(source: RowSet, output_name: str) -> None:
    answered = [row for row in source.rows if "expected" in row.values]
    ways = (
        'To have a model grade every trace, use --scorer judge --rubric "What a good output is".\n'
        f"If the logged outputs are right, add --expected-field {output_name}"
    )
    if not answered:
        raise InputError(
            f"No trace in {source.name} was corrected or rated good, so there are no expected answers.",
            "\n".join([*source.notes[:-1], ways]),
        )
    if left_out := len(source.rows) - len(answered):
        message = f"Left out {counted(left_out, 'trace')} that nobody corrected or rated good.\n{ways}"
        source.warnings.append(message.replace("\n", "\n  "))
    source.rows = answered
