"""Stores and reads back what one task run left.

A search task gets a folder that a proposer can browse. Any other gets a line in one private file,
since even the names of a harness's trace files could carry a task's text to the proposer.
Both are masked. An output that this changes is also kept as it was, in the private file, for the scorer.
"""

import contextlib
import json
import os
import threading
from collections.abc import Sequence
from pathlib import Path

from evolver.secrets import Mask
from evolver.types.base import Frozen, Json
from evolver.types.calls import ModelCall
from evolver.types.runs import Execution
from evolver.types.tasks import Task
from evolver.workspace.files import append, encode, read_bytes, read_log, reading, reclaiming, remove
from evolver.workspace.folder import Workspace
from evolver.workspace.journal import Journal, TaskRun

_APPENDING = threading.Lock()


class Trace(Frozen):
    output: Json = None
    calls: tuple[Json, ...] = ()
    """As in `model_calls.jsonl`."""


def trace_dir(workspace: Workspace, version: str, task: str, repeat: int = 0) -> Path:
    folder = workspace.version_dir(version) / "traces" / workspace.trace_names[task]
    return folder / f"repeat-{repeat + 1}" if repeat else folder


def write_public(
    folder: Path, logs: Path, task: Task, ran: Execution, calls: Sequence[ModelCall], mask: Mask
) -> None:
    error = ran.error and mask.text(ran.error)
    files = _run_files(task, masked_output(ran.output, mask), error, _masked_calls(calls, mask))
    files.update({f"extra/{mask.text(name)}": mask.data(data) for name, data in ran.extra.items()})
    reclaiming(folder, lambda: _write_folder(str(folder), files))
    head = f"--- {task.id} ---\n".encode(errors="backslashreplace")
    with _APPENDING:
        append(logs / "stdout.log", head + mask.data(ran.stdout))
        append(logs / "stderr.log", head + mask.data(ran.stderr))


def masked_output(output: Json, mask: Mask) -> Json:
    """Returns the very same output if it holds no secret, even with text that UTF-8 cannot hold."""
    text = encode(output)
    return output if mask.data(text) == text else mask.value(output)


def _masked_calls(calls: Sequence[ModelCall], mask: Mask) -> list[Json]:
    """Masks the secrets in calls. The model's name stays, since prices and conditions go by it."""
    return [{**mask.value(call.model_dump()), "model": call.model} for call in calls]


def _run_files(task: Task, output: Json, error: str | None, calls: Sequence[object]) -> dict[str, bytes]:
    files = {"input.json": encode(task.for_harness())}
    if error is None:
        files["output.json"] = encode({"id": task.id, "output": output})
    else:
        files["error.txt"] = error.encode(errors="backslashreplace") + b"\n"
    if calls:
        files["model_calls.jsonl"] = b"".join(encode(call) for call in calls)
    return files


def _write_folder(folder: str, files: dict[str, bytes]) -> None:
    try:
        os.mkdir(folder)
    except FileNotFoundError:
        os.makedirs(folder, exist_ok=True)
    except FileExistsError:  # an interrupted run left these, or a later repeat came first
        for name in ("output.json", "error.txt", "model_calls.jsonl", "extra"):
            remove(Path(folder, name))
    for name, data in files.items():
        path = os.path.join(folder, name)
        if "/" in name:
            os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
        try:
            while data:
                data = data[os.write(descriptor, data) :]
        finally:
            os.close(descriptor)


def write_private(
    journal: Journal, task: Task, ran: Execution, calls: Sequence[ModelCall], mask: Mask
) -> int:
    """Returns the offset to keep in the run's journal line."""
    line = {
        "task": task.id,
        "output": masked_output(ran.output, mask),
        "calls": _masked_calls(calls, mask),
        "stdout": _masked_text(ran.stdout, mask),
        "stderr": _masked_text(ran.stderr, mask),
        "extra": {mask.text(name): _masked_text(data, mask) for name, data in ran.extra.items()},
    }
    with _APPENDING:
        return append(journal.trace_file, encode(line))


def _masked_text(data: bytes, mask: Mask) -> str:
    return mask.text(data.decode(errors="backslashreplace"))


def write_raw_output(journal: Journal, task: Task, output: Json, mask: Mask) -> int | None:
    """Keeps an output that `mask` would change. Returns the offset for the run's journal line."""
    if masked_output(output, mask) is output:
        return None
    with _APPENDING:
        append(journal.trace_file, b"")
        journal.trace_file.chmod(0o600)
        return append(journal.trace_file, encode({"task": task.id, "output": output}))


def publish_trace(journal: Journal, task: Task, folder: Path) -> None:
    """Lays out a search task's line of the private file as its folder would be, with its logs inside."""
    run = journal.runs[task.id, 0]
    assert task.split == "search" and run.offset is not None
    line = _read_line(journal.trace_file, run.offset)
    files = _run_files(task, line["output"], run.error, line["calls"])
    texts = {f"{stream}.log": line[stream] for stream in ("stdout", "stderr") if line[stream]}
    texts |= {f"extra/{name}": text for name, text in line["extra"].items()}
    _write_folder(str(folder), files | {name: text.encode(errors="replace") for name, text in texts.items()})


def read_raw_output(workspace: Workspace, journal: Journal, run: TaskRun) -> Json:
    """Returns an output as the harness gave it. It is for scoring and comparing, and never to be shown."""
    if run.raw_offset is not None:
        return _read_line(journal.trace_file, run.raw_offset)["output"]
    return read_output(workspace, journal, run)


def read_output(workspace: Workspace, journal: Journal, run: TaskRun) -> Json:
    if run.offset is not None:
        return _read_line(journal.trace_file, run.offset)["output"]
    path = trace_dir(workspace, journal.version, run.task, run.repeat) / "output.json"
    with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):  # failed, or from 0.1
        return json.loads(read_bytes(path))["output"]
    return None


def read_trace(workspace: Workspace, journal: Journal, run: TaskRun) -> Trace:
    if run.offset is not None:
        return Trace.model_validate(_read_line(journal.trace_file, run.offset))
    calls = read_log(trace_dir(workspace, journal.version, run.task, run.repeat) / "model_calls.jsonl")
    return Trace(output=read_output(workspace, journal, run), calls=tuple(calls))


def _read_line(path: Path, offset: int) -> Json:
    with reading(path), reclaiming(path, lambda: open(path, "rb")) as file:
        file.seek(offset)
        return json.loads(file.readline())
