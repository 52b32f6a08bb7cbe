"""Judges a version that was made elsewhere."""

from pathlib import Path

from evolver import state
from evolver.errors import InputError
from evolver.operations.intake import gather_harness
from evolver.operations.judging import judge
from evolver.operations.proposing import accept
from evolver.operations.session import Session
from evolver.operations.vetting import Vetting, learn_models
from evolver.proposers.proposer import Assignment
from evolver.types.base import now
from evolver.types.history import Authorship, Version
from evolver.workspace.files import read_bytes
from evolver.workspace.programs import PROPOSAL, digest_of, lay_files, paths_of, read_program
from evolver.workspace.stored import Candidate

SUBMITTED = "submit"


def submit(session: Session, path: Path, parent: str | None) -> Version:
    workspace, history = session.workspace, session.history
    base = state.find(history, parent).version
    files = _files(session, path, base)
    digest = digest_of(files)
    waiting = [
        one for one in workspace.pending() if (one.proposer.name, one.first_digest) == (SUBMITTED, digest)
    ]
    if waiting:  # an interrupted `submit` of the same files
        return finish(session, waiting[0])
    iteration, (version,) = state.next_round(workspace, history, 1)
    folder = workspace.version_dir(version)
    if path.resolve().is_relative_to(folder):
        raise InputError(f"{folder} is where {version} will be stored.", "Move your files out of it first.")
    lay_files(files, folder)
    if path.is_dir() and (path / PROPOSAL).is_file():
        (folder / PROPOSAL).write_bytes(read_bytes(path / PROPOSAL))
    # With no history to look in, a "Based on" line cannot overrule --parent.
    assignment = Assignment(version, base, folder, iteration, 0, 1, history if parent is None else [])
    return finish(session, accept(session, assignment, Authorship(name=SUBMITTED, cost_usd=None), now()))


def finish(session: Session, candidate: Candidate) -> Version:
    """Vets and races a stored candidate that has no proposer to go back to."""
    learn_models(session)
    folder = session.workspace.version_dir(candidate.version)
    assignment = Assignment(
        candidate.version, candidate.parent, folder, candidate.iteration, 0, 1, session.history
    )
    return judge(session, Vetting(session, None, assignment).vet(candidate))


def _files(session: Session, path: Path, parent: str) -> dict[str, Path]:
    workspace, entry = session.workspace, session.config.harness.entry
    if path.is_file():
        if not entry:
            raise InputError(f"This harness has no entry file for {path} to replace.", "Submit a folder.")
        return {**paths_of(session.subject(parent).program), entry: path}
    if not path.is_dir():
        raise InputError(
            f"{path} is no file or folder.", "Name the new entry file, or a folder of all files."
        )
    if path.resolve().is_relative_to(workspace.root):
        return paths_of(read_program(path))
    inside = [
        hidden for hidden in map(Path, session.sandbox.hidden) if not path.resolve().is_relative_to(hidden)
    ]
    intake = gather_harness(path, leave_out=inside, needs_entry=False)
    for note in intake.notes:
        session.report.detail(note)
    return intake.files
