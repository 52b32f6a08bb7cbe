"""Lays out the project as it is to be, beside the real one, with the runs that still hold.

All running and scoring happens there, so a broken scorer or harness, the cap or a kill changes nothing.
"""

import hashlib
import shutil

from evolver.initialising.earlier_tasks import write_earlier_tasks
from evolver.initialising.layout import lay_out_inputs
from evolver.scoring.table import scorer_named
from evolver.state import History
from evolver.types.history import BASELINE, Version
from evolver.updating.changes import Changes
from evolver.workspace.files import encode, remove, write_atomic
from evolver.workspace.folder import Workspace
from evolver.workspace.journal import Batch, Journal, TaskRun
from evolver.workspace.manifest import reopen, seal
from evolver.workspace.programs import PROPOSAL, lay_files, paths_of, read_program
from evolver.workspace.stored import Record
from evolver.workspace.swap import staging_folder
from evolver.workspace.traces import trace_dir


def stage(history: History, changes: Changes) -> Workspace:
    """What an interrupted update of the same changes has done is kept."""
    workspace, inputs = history.workspace, changes.inputs
    staged = Workspace(staging_folder(workspace), project=workspace.project, paid_for=workspace.paid_for)
    basis = [inputs.origin, inputs.config, workspace.observed(), *history.records]
    stamp, stamp_file = hashlib.sha256(b"".join(map(encode, basis))).digest(), staged.root / "stamp"
    if stamp_file.is_file() and stamp_file.read_bytes() == stamp:
        return staged
    remove(staged.root)
    lay_out_inputs(staged, inputs)
    write_earlier_tasks(staged, changes.earlier_tasks, inputs.tasks)
    staged.save(inputs.origin)
    staged.save(workspace.observed())
    for sequence, (name, source) in enumerate(changes.carried.items()):
        _carry_runs(history, source, staged, name, changes)
        seal(staged, name)
        reopen(staged, name)
        staged.save(_carried_record(history, source, name, changes).model_copy(update={"sequence": sequence}))
    write_atomic(stamp_file, stamp)
    return staged


def lasting_runs(history: History, version: str, changes: Changes) -> list[TaskRun]:
    workspace = history.workspace
    before, now = workspace.config(), changes.inputs.config
    settings_differ = (before.harness, before.eval.repeats) != (now.harness, now.eval.repeats)
    if settings_differ and history.record_of(version).conditions is None:  # else those tell of the change
        return []

    def has_output(run: TaskRun) -> bool:
        """harness-evolver 0.1 kept none."""
        if run.error is not None or run.offset is not None:
            return True
        return (trace_dir(workspace, version, run.task, run.repeat) / "output.json").is_file()

    runs = Journal(workspace, version).runs.values()
    return [run for run in runs if run.task in changes.tasks.same_runs and has_output(run)]


def keeps_scores(changes: Changes) -> bool:
    """Only a judge's, which are paid for. Other scorers may look at all tasks' answers."""
    return scorer_named(changes.inputs.config.eval.scorer).may_ask_judge and not changes.update.scorer_changed


def _carry_runs(history: History, source: str, staged: Workspace, name: str, changes: Changes) -> None:
    workspace, runs = history.workspace, lasting_runs(history, source, changes)
    folder, new_folder = workspace.version_dir(source), staged.version_dir(name)
    if name != BASELINE:
        lay_files(paths_of(read_program(folder)), new_folder)
    kept = {"stdout.log", "stderr.log"} | {workspace.trace_names.get(run.task) for run in runs}
    if name == source:
        kept.add("trajectory.json")
        if (folder / PROPOSAL).is_file():
            shutil.copyfile(folder / PROPOSAL, new_folder / PROPOSAL)
    (new_folder / "traces").mkdir()
    for path in folder.glob("traces/*"):
        if path.name in kept:
            copy = shutil.copytree if path.is_dir() else shutil.copyfile
            copy(path, new_folder / "traces" / path.name)

    old, new = Journal(workspace, source), Journal(staged, name)
    if old.trace_file.exists():
        new.trace_file.parent.mkdir(exist_ok=True)
        shutil.copy(old.trace_file, new.trace_file)
    for run in runs:
        new.add(run)
    for batch in old.batches if keeps_scores(changes) else ():
        marks = {
            task: mark
            for task, mark in batch.marks.items()
            if task in changes.tasks.same_scores and (task, batch.repeat) in new.runs
        }
        new.add(Batch(repeat=batch.repeat, marks=marks))


def _carried_record(history: History, source: str, name: str, changes: Changes) -> Record:
    record = history.record_of(source)
    row, conditions = record.row, record.conditions
    if name != source:
        shared = row.model_dump(
            include={"combined_score", "checks", "confined", "started_at", "completed_at"}
        )
        row = Version(version=name, parent=None, verdict="baseline", **shared)
    if conditions:
        conditions = conditions.model_copy(update={"revisions": changes.inputs.origin.revisions})
    fields = {"row": row, "conditions": conditions, "reopened": "scores", "pooled": False}
    return record.model_copy(update={**fields, "noisy": history.baseline.noisy})
