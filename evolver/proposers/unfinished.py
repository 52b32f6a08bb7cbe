"""Keeps a draft whose agent was stopped from outside, so that its work is not paid for twice."""

from dataclasses import dataclass
from pathlib import Path

from evolver.proposers.proposer import Assignment
from evolver.proposers.rendering import render
from evolver.workspace.files import remove, restore_mode, walk
from evolver.workspace.folder import Workspace
from evolver.workspace.programs import lay_files, read_program


@dataclass(frozen=True)
class UnfinishedDraft:
    folder: Path
    """Where the agent works."""
    start: str
    """The digest of the files that it was given. A draft is of no use for any others."""
    kept: Path

    @classmethod
    def of(cls, assignment: Assignment, workspace: Workspace) -> "UnfinishedDraft":
        start = read_program(assignment.folder).digest
        kept = workspace.private / "pending" / f"{assignment.version}.draft-unfinished-{start[:16]}"
        return cls(assignment.folder, start, kept)

    def restore(self) -> str:
        """Puts a kept draft in the folder, and gives what the agent must know of it."""
        if not self.kept.is_dir():
            return ""
        plain = [name for name, entry in walk(self.kept) if entry.is_file(follow_symlinks=False)]
        lay_files({name: self.kept / name for name in plain}, self.folder)
        return "\n" + render("unfinished.md")

    def keep(self) -> str:
        """Moves the draft out of the folder, and gives what the user must know of it."""
        restore_mode(self.folder)
        if read_program(self.folder).digest == self.start:
            return ""
        remove(self.kept)
        self.kept.parent.mkdir(exist_ok=True)
        self.folder.rename(self.kept)
        self.folder.mkdir()
        return "\nIts edits so far are kept, and the next `evolver evolve` goes on from them."
