"""A version as the evaluator sees it: its files, and the runs that it has so far."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from evolver.types.runs import Program
from evolver.types.tasks import Failed, Scored
from evolver.workspace.folder import Workspace
from evolver.workspace.journal import Journal
from evolver.workspace.programs import read_program
from evolver.workspace.stored import Record


@dataclass(frozen=True, eq=False)
class LoadedVersion:
    name: str
    program: Program
    journal: Journal
    """Where new runs go."""
    sealed: Journal | None
    """The runs that its verdict rests on, once it has one. Its folder is not written to again."""
    models: Collection[str] | None
    """That it may call. None allows any."""
    judged: bool
    """It has its verdict, so it is too late to reject it."""
    public: bool
    """Its search tasks' traces go to its folder, where proposers read them."""
    replay_scope: str = ""
    """Its model calls replay only those that were made under the same scope."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """What its runs get on top of the project's environment."""

    @classmethod
    def load(
        cls, workspace: Workspace, name: str, models: Collection[str] | None, record: Record | None
    ) -> "LoadedVersion":
        program, journal = read_program(workspace.version_dir(name)), Journal(workspace, name)
        if record is None or record.reopened:
            return cls(name, program, journal, None, models, judged=record is not None, public=True)
        return cls(
            name, program, Journal(workspace, name, test=True), journal, models, judged=True, public=False
        )

    def journal_of(self, task: str, repeat: int) -> Journal:
        """The one that holds this run, or will."""
        return self.sealed if self.sealed and (task, repeat) in self.sealed.runs else self.journal

    @property
    def journals(self) -> list[Journal]:
        return [self.sealed, self.journal] if self.sealed else [self.journal]

    def scores(self, failure_score: float) -> dict[str, float]:
        """A task that its verdict rests on keeps that score, though it is run again later."""
        sealed = self.sealed.scores(failure_score) if self.sealed else {}
        return self.journal.scores(failure_score) | sealed

    def outcome(self, task: str, repeat: int) -> Scored | Failed | None:
        return self.journal_of(task, repeat).outcome((task, repeat))

    def awaits_score(self, task: str, repeat: int) -> bool:
        journal = self.journal_of(task, repeat)
        return journal is self.journal and (task, repeat) not in journal.scorer_saw
