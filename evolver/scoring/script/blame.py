"""Finds the outputs that an eval script cannot score, and tells them from a broken script.

An output is to blame only if the script fails with it and works with a stand-in in its place.
Every probe includes a few tasks with stand-ins, since some scripts cannot score one task alone.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from evolver.scoring.script.output import ScriptFailure, ScriptScores
from evolver.types.base import Json
from evolver.types.tasks import Failed, Task, Unscored

Outputs: TypeAlias = Mapping[str, Json]
Run: TypeAlias = Callable[[Sequence[Task], Outputs], ScriptScores | ScriptFailure]
StandIns: TypeAlias = Callable[[Sequence[Task]], Outputs]

_COMPANY = 8
_PROBES = 12
"""If this many outputs of one shape each break the script, the rest of that shape are not tried."""


@dataclass(frozen=True)
class Control:
    """Tasks and outputs that the script is seen to score."""

    run: Run
    company: Sequence[Task]
    stand_ins: StandIns

    def probe(self, tasks: Sequence[Task], outputs: Outputs | None = None) -> ScriptFailure | None:
        """Runs these tasks with their own outputs, or else with stand-ins."""
        everyone = list({task.id: task for task in (*self.company, *tasks)}.values())
        own = {task.id: outputs[task.id] for task in tasks} if outputs else {}
        given = {**self.stand_ins(everyone), **own}
        result = self.run([task for task in everyone if task.id in given] or everyone, given)
        return result if isinstance(result, ScriptFailure) else None


def find_control(run: Run, tasks: Sequence[Task], outputs: Outputs, baseline: StandIns) -> Control | None:
    """Returns tasks and outputs that the script can score, or None if it fails on everything."""
    half = len(tasks) // 2
    # A task that breaks the script whatever its output is missing from one of the halves.
    for part in (tasks, tasks[:half], tasks[half:]) if half else (tasks,):
        company = _spread(part, _COMPANY)
        for stand_ins in _stand_ins(company, outputs, baseline):
            control = Control(run, company, stand_ins)
            if (fault := control.probe(())) is None:
                return control
            if fault.timed_out:  # Each further try would take as long.
                return None
    return None


def _stand_ins(company: Sequence[Task], outputs: Outputs, baseline: StandIns) -> Iterator[StandIns]:
    if baseline(company):
        yield baseline
    if all(task.expected is not None for task in company):
        yield lambda tasks: {task.id: task.expected for task in tasks}
    for output in {_shape(outputs[task.id]): outputs[task.id] for task in company}.values():
        yield _always(output)
    yield _always("")


def _always(output: Json) -> StandIns:
    return lambda tasks: {task.id: output for task in tasks}


def blame(
    control: Control, tasks: Sequence[Task], outputs: Outputs, fault: ScriptFailure
) -> dict[str, Failed | Unscored]:
    """The outcomes of the tasks that `fault` follows."""
    if fault.tasks:
        suspects = {id_: f"{problem[0].upper()}{problem[1:]}." for id_, problem in fault.tasks.items()}
    else:
        shapes = defaultdict(list)
        for task in tasks:
            shapes[_shape(outputs[task.id])].append(task)
        suspects = {}
        for alike in shapes.values():
            suspects |= _bisect(alike, lambda some: _own_failure(control.probe(some, outputs)))
    # A task that also fails with a stand-in has something else wrong, such as its expected answer.
    innocent = _bisect([task for task in tasks if task.id in suspects], control.probe)
    return {
        id_: Unscored(cause="scorer", error=f"The scorer fails on task {id_}, whatever its output. {message}")
        if id_ in innocent
        else Failed(error=f"The scorer fails on the output of task {id_}. {message}")
        for id_, message in suspects.items()
    }


def find_declined(run: Run, tasks: Sequence[Task], outputs: Outputs) -> dict[str, Unscored]:
    """The tasks for which the script makes a request that the provider declines."""

    def probe(some: Sequence[Task]) -> ScriptFailure | None:
        result = run(some, {task.id: outputs[task.id] for task in some})
        return result if isinstance(result, ScriptFailure) and result.declined else None

    return {
        id_: Unscored(cause="scorer", error=f"The scorer's model call failed. {message}")
        for id_, message in _bisect(tasks, probe).items()
    }


def _own_failure(fault: ScriptFailure | None) -> ScriptFailure | None:
    """A declined request is never held against an output."""
    return None if fault and fault.declined else fault


def _bisect(tasks: Sequence[Task], probe: Callable[[Sequence[Task]], ScriptFailure | None]) -> dict[str, str]:
    """The tasks that fail the probe on their own, each with the message."""
    if not tasks or (fault := probe(tasks)) is None:
        return {}
    if len(tasks) == 1:
        return {tasks[0].id: fault.message}
    if len(tasks) > _PROBES and (found := _all_fail(tasks, probe)):
        return found
    half = len(tasks) // 2
    return _bisect(tasks[:half], probe) | _bisect(tasks[half:], probe)


def _all_fail(
    tasks: Sequence[Task], probe: Callable[[Sequence[Task]], ScriptFailure | None]
) -> dict[str, str]:
    """Spares two runs a task where a version has broken every output in the same way."""
    found = {}
    for task in _spread(tasks, _PROBES):
        if (fault := probe([task])) is None:
            return {}
        found[task.id] = fault.message
    first = next(iter(found))
    alike = (
        f"It was not tried alone: {_PROBES} of {_PROBES} like it failed, as task {first} did. {found[first]}"
    )
    return {task.id: found.get(task.id, alike) for task in tasks}


def _spread(tasks: Sequence[Task], count: int) -> Sequence[Task]:
    """Picks `count` tasks evenly, from the first to the last."""
    if len(tasks) <= count:
        return tasks
    return [tasks[step * (len(tasks) - 1) // (count - 1)] for step in range(count)]


def _shape(output: Json) -> tuple[str, bool]:
    return type(output).__name__, bool(output)
