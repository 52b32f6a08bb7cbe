"""Says how a source was read: which fields were chosen, and which the harness does not get."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

from evolver.tasks.fields import Key, Layout, is_usual_answer, value_at
from evolver.tasks.hints import likely_material, varying
from evolver.tasks.rows import RowSet
from evolver.types.tasks import AnswerForm, Task
from evolver.wording import clipped, counted, some


def describe_reading(source: RowSet, layout: Layout, tasks: Sequence[Task], form: AnswerForm) -> list[str]:
    chosen = f"Read {counted(len(tasks), 'task')} from {source.name}: {_chosen(source, layout)}."
    notes = [chosen, *source.notes, *_hidden(source, layout)]
    if form.whole_objects:
        notes += _wrapped(layout, tasks, source)
    return notes


def _chosen(source: RowSet, layout: Layout) -> str:
    def names(keys: Mapping[str, Key]) -> str:
        return " + ".join(source.origins.get(name, name) for name in map(".".join, keys.values()))

    parts = [
        f"input from {names(layout.input)}",
        f"expected answer from {names(layout.expected)}" if layout.expected else "no expected answer",
        f"ids from {layout.id}" if layout.id else "ids made from the content",
    ]
    optional = {"metadata": names(layout.metadata), "split": layout.split, "group": layout.group}
    parts += [f"{part} from {source.origins.get(name, name)}" for part, name in optional.items() if name]
    return ", ".join(parts)


def _hidden(source: RowSet, layout: Layout) -> Iterator[str]:
    hidden = [name for name in layout.others if name != "metadata" or source.columns is not None]
    if not hidden:
        return
    differing = varying(hidden, source.rows)
    constant = set(hidden) - set(differing)
    same = [name for name in hidden if name in constant]
    parts = []
    if differing:
        parts.append(f"{some(differing, 8)} (different from task to task)")
    if same:
        parts.append(some(same, 8))
    note = f"Kept from the harness: {'; '.join(parts)}."
    key = next(iter(layout.expected.values()), None)
    answers = [value_at(row.values, key) for row in source.rows] if key else []
    if material := likely_material(differing, source.rows, answers)[:3]:
        flags = _flags_to_add(material, source, layout)
        note += f"\n  If your app gets {some(material)} in real use, run init with: {flags}"
    yield note


def _flags_to_add(material: Sequence[str], source: RowSet, layout: Layout) -> str:
    """Returns the flags that add `material`. They name the usual input too, which they would replace."""
    inputs = [".".join(key) for key in layout.input.values()]
    if source.origins.keys() & set(inputs):
        return " ".join(f"--metadata-field {shlex.quote(name)}" for name in material)
    flags = [f"--input-field {shlex.quote(name)}" for name in (*inputs, *material)]
    if len(layout.expected) == 1:
        (key,) = layout.expected.values()
        if not is_usual_answer(key[0]):
            flags.append(f"--expected-field {shlex.quote('.'.join(key))}")
    return " ".join(flags)


def _wrapped(layout: Layout, tasks: Sequence[Task], source: RowSet) -> Iterator[str]:
    if len(layout.expected) != 1 or source.origins or not all(isinstance(t.expected, dict) for t in tasks):
        return
    keys = {key for task in tasks for key in task.expected}
    if len(keys) == 1:
        (field,), (key,) = layout.expected.values(), keys
        yield (
            f"Each answer is an object with the one key {clipped(key)}, and is compared whole. "
            f"For its value alone, use --expected-field {shlex.quote('.'.join((*field, key)))}"
        )
