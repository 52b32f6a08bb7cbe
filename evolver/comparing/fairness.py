"""Caveats for what else differs between the two sides: their commits, tasks, scorer and settings."""

from collections.abc import Sequence
from pathlib import Path

from evolver.comparing.sides import Revision
from evolver.initialising.inputs import InitInputs
from evolver.settings.file import NAME
from evolver.vcs.revisions import CommitHistory
from evolver.wording import counted, listed
from evolver.workspace.folder import Workspace
from evolver.workspace.programs import digest_path


def history_caveats(base: Revision, head: Revision, working: Path) -> list[str]:
    if base.commit is None or (head.commit is None and head.folder != working):
        return []
    revisions = CommitHistory(working)
    tip = head.commit or revisions.commit_of("HEAD")
    if tip is None:
        return []
    caveats = []
    if revisions.count_between(base.commit, tip, marked=True):
        caveats.append(
            "evolver made this change, and these tasks shaped it, so they flatter it. "
            "Go by its certificate, in the commit's message."
        )
    if behind := revisions.count_between(tip, base.commit):
        caveats.append(
            f"{base.name} has {counted(behind, 'commit')} that {head.name} lacks, "
            "so the difference may come from there."
        )
    return caveats


def scoring_caveats(sides: Sequence[Revision], inputs: InitInputs, workspace: Workspace) -> list[str]:
    """A caveat where a side has other tasks, another scorer or other settings than the working folder."""
    origin = inputs.origin
    scorer = [workspace.from_user_path(path) for path in inputs.own_scorer_files.values()]
    paths = dict.fromkeys([*origin.answer_paths, *(one.path for one in origin.scorer_imports), *scorer, NAME])
    changed = [path for path in paths if any(_differs(side, path, workspace.project) for side in sides)]
    if not changed:
        return []
    return [
        f"The change also touches {listed(changed, 4)}. Both sides got the working "
        "folder's tasks, scorer and settings, so check that those do not favour one."
    ]


def _differs(side: Revision, path: str, working: Path) -> bool:
    own, theirs = working / path, side.folder / path
    if own == theirs or not own.exists():
        return False
    if not theirs.exists():  # A folder need not hold them, nor a commit what git ignores.
        return side.commit is not None and not CommitHistory(working).ignores(own)
    if own.is_file() and theirs.is_file():
        return own.read_bytes().splitlines() != theirs.read_bytes().splitlines()
    return digest_path(own) != digest_path(theirs)
