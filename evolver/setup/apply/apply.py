"""Writes a version into the user's own files or onto a new branch, and takes that back."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypeAlias

from evolver import state
from evolver.errors import InputError
from evolver.proof.standing import (
    caveats_of,
    current_certificate,
    leading_version,
    objection_to,
    other_certificates,
    why_passed_over,
)
from evolver.reports.commit_message import commit_message
from evolver.run.builds.leftovers import input_files
from evolver.run.environment import mask_for_reading, refuse_secrets
from evolver.setup.apply.plan import (
    ApplyPlan,
    MergeBases,
    UserPaths,
    find_user_paths,
    plan_changes,
    require_harness_folder,
)
from evolver.setup.apply.writes import Application, UndoStack, obstacles, read_user_file
from evolver.setup.repository import Repository
from evolver.store.folder import Workspace
from evolver.store.git import open_from_own_checkout
from evolver.store.manifest import require_intact
from evolver.store.opening import locked
from evolver.store.patches import Blob, FileChange, file_patch
from evolver.types.base import Frozen
from evolver.types.history import BASELINE, Certificate, Version
from evolver.wording import listed

Action: TypeAlias = Literal["applied", "committed", "undone", "nothing", "dry_run"]


class Applied(Frozen):
    version: str
    action: Action
    files: dict[str, str] = {}
    """`added`, `changed` or `deleted`, by path from the project's folder."""
    patch: str = ""
    branch: str | None = None
    commit: str | None = None
    proven: bool = False
    warnings: tuple[str, ...] = ()


def apply_or_undo(
    start: Path, version: str | None, branch: str | None, *, undo: bool, dry_run: bool, anyway: bool
) -> Applied:
    if undo and (version or branch is not None):
        raise InputError("--undo takes back the last apply, so it takes no version or --branch.")
    otherwise = "There, `evolver apply --branch NAME` makes a branch that you can merge here."
    workspace = open_from_own_checkout(start, otherwise, read_only=dry_run)
    if undo:
        return undo_apply(workspace, dry_run=dry_run)
    return apply_version(workspace, version, branch=branch, dry_run=dry_run, anyway=anyway)


def apply_version(
    workspace: Workspace,
    version: str | None = None,
    *,
    branch: str | None = None,
    dry_run: bool = False,
    anyway: bool = False,
) -> Applied:
    with nullcontext() if dry_run else locked(workspace, "apply"):
        history = workspace.history()
        row = state.find(history, version) if version else leading_version(workspace, history)[0]
        objection = objection_to(workspace, history, row)
        if objection and not (anyway or dry_run):
            raise _refusal(workspace, history, row, objection)
        line = state.lineage(history, row.version)
        require_intact(workspace, [step.version for step in line])
        refuse_secrets(workspace, row.version)
        require_harness_folder(workspace)
        undo_stack = UndoStack(workspace)
        if undo_stack.stack and not undo_stack.stack[-1].done and not dry_run and branch is None:
            _undo_files(undo_stack, dry_run=False)  # a kill left it half done, so start it afresh
        user_paths = find_user_paths(workspace)
        repository = Repository(user_paths.root) if branch is not None else None
        bases = MergeBases(undo_stack.versions_in_files, [step.version for step in line])
        plan = _plan(workspace, bases, user_paths, repository)
        certificate = current_certificate(workspace, row.version)
        caveats = caveats_of(row, certificate, workspace)
        action: Action = "dry_run" if dry_run else "applied"
        if not plan.files:
            action = "nothing"
        best, warnings = state.best(history), []
        if not version and row.version != best.version:
            warnings.append(f"{why_passed_over(best)}, so this is {row.version}.")
        if row is best and state.is_behind_baseline(history):
            warnings.append(f"Since the last update, {row.version} is no longer ahead of the baseline.")
        if objection:
            warnings.append(objection if anyway else f"{objection} `apply` refuses it without --anyway.")
        warnings += _follow_ups(workspace, user_paths, plan.files, row.packages)
        warnings += _doubts(row, certificate, caveats, plan, on_branch=branch is not None)
        result = Applied(
            version=row.version,
            action=action,
            files={change.name: change.kind for change in plan.files.values()},
            patch="".join(map(file_patch, plan.files.values())),
            proven=bool(certificate and certificate.proven),
            warnings=tuple(warnings),
        )
        if result.action != "applied":
            return result
        if repository is None or branch is None:
            undo_stack.write(row.version, plan.files)
            return result
        if objection:
            caveats = [f"Applied with --anyway. {objection}", *caveats]
        mask = mask_for_reading(workspace)
        line = [step.model_copy(update={"hypothesis": mask.text(step.hypothesis)}) for step in line]
        message = commit_message(line, certificate, caveats, plan.unmeasured)
        commit = repository.commit(list(plan.files.items()), branch, message)
        application = Application(version=row.version, branch=branch, commit=commit, done=True)
        repository.add_branch(branch, commit)
        if application not in undo_stack.stack:
            undo_stack.push(application)
        return result.model_copy(update={"action": "committed", "branch": branch, "commit": commit})


def undo_apply(workspace: Workspace, *, dry_run: bool = False) -> Applied:
    with nullcontext() if dry_run else locked(workspace, "apply --undo"):
        undo_stack = UndoStack(workspace)
        if not undo_stack.stack:
            raise InputError("There is nothing to undo.", "No `evolver apply` is in effect in this project.")
        last = undo_stack.stack[-1]
        files: Mapping[Path, FileChange] = {}
        warnings = []
        action: Action = "dry_run" if dry_run else "undone"
        require_harness_folder(workspace)
        if last.branch is None:
            files = _undo_files(undo_stack, dry_run=dry_run)
            if workspace.origin.harness_root is not None:
                warnings += _follow_ups(workspace, find_user_paths(workspace), files)
        elif not dry_run:
            repository = Repository(find_user_paths(workspace).root)
            tip = repository.commit_of(f"refs/heads/{last.branch}")
            if tip == last.commit:
                repository.delete_branch(last.branch)
            elif tip:
                warnings.append(f"The branch {last.branch} has moved on since, so it stays.")
                action = "nothing"
            undo_stack.pop()
        return Applied(
            version=last.version,
            action=action,
            files={change.name: change.kind for change in files.values()},
            patch="".join(map(file_patch, files.values())),
            branch=last.branch,
            commit=last.commit,
            warnings=tuple(warnings),
        )


def _refusal(workspace: Workspace, history: Sequence[Version], row: Version, objection: str) -> InputError:
    hints = ["To take it all the same, add --anyway."]
    for other in reversed(other_certificates(workspace, row.version)):
        if other.proven and not objection_to(workspace, history, state.find(history, other.version)):
            hints.insert(0, f"{other.version} is proven, and `evolver apply {other.version}` takes it.")
            break
    return InputError(f"{objection} Nothing was changed.", "\n".join(hints))


def _plan(
    workspace: Workspace, bases: MergeBases, user_paths: UserPaths, repository: Repository | None
) -> ApplyPlan:
    if repository is None:
        plan = plan_changes(workspace, bases, user_paths, read_user_file)
        plan.conflicts |= obstacles(plan.files)
    else:
        plan = _plan_commit(workspace, bases, user_paths, repository)
    if plan.conflicts:
        version = bases.line[-1]
        yours = "last commit" if repository else "files"
        raise InputError(
            f"{version} does not merge with your {yours}, so nothing was changed.",
            "".join(f"{name}: {cause}.\n" for name, cause in plan.conflicts.items())
            + f"Set those edits aside, or merge by hand from `evolver diff baseline {version}`.",
        )
    return plan


def _plan_commit(
    workspace: Workspace, bases: MergeBases, user_paths: UserPaths, repository: Repository
) -> ApplyPlan:
    """Plans against the last commit. A baseline file that was never committed is added if it changes."""
    names = {path.resolve(): name for name, path in user_paths.known.items()}
    uncommitted = {path for path in names if path.is_file() and repository.read(path) is None}

    def read(path: Path) -> Blob | None:
        if path in uncommitted:
            return Blob.read(workspace.version_dir(BASELINE) / names[path])
        return repository.read(path)

    plan = plan_changes(workspace, bases, user_paths, read)
    for path, change in list(plan.files.items()):
        if path in uncommitted and (change.new is None or repository.ignores(path)):
            del plan.files[path]
        elif path in uncommitted:
            plan.files[path] = replace(change, old=None)
    plan.unmeasured += sorted(names[path] for path in uncommitted - plan.files.keys())
    return plan


def _undo_files(undo_stack: UndoStack, *, dry_run: bool) -> Mapping[Path, FileChange]:
    plan = undo_stack.plan_undo()
    if conflicts := plan.conflicts | obstacles(plan.files):
        lines = []
        for name, cause in conflicts.items():
            line = f"{name}: {cause}."
            if backup := undo_stack.backup_of(name):
                line += f" It was as in {backup}"
            lines.append(line)
        raise InputError(
            f"{undo_stack.stack[-1].version} cannot be taken back out of your files, so nothing was changed.",
            "\n".join([*lines, "Set those edits aside, and run the same command again."]),
        )
    if not dry_run:
        undo_stack.undo(plan.files)
    return plan.files


def _doubts(
    row: Version, certificate: Certificate | None, caveats: list[str], plan: ApplyPlan, *, on_branch: bool
) -> list[str]:
    warnings = []
    if row.verdict not in ("baseline", "promoted", "invalid", "rejected"):  # the objection names those two
        warnings.append(f"{row.version} was not promoted: {row.reason}")
    if row.version != BASELINE and not (certificate and certificate.proven):
        cause = certificate.statement if certificate else "it has no certificate. See `evolver status`."
        claim = "saving" if row.objective else "gain"
        warnings.append(f"The {claim} of {row.version} is not proven: {cause.removeprefix('Not proven: ')}")
    warnings += caveats
    if plan.unmeasured and plan.files:
        cause = "the branch starts from your last commit" if on_branch else "your own edits are kept"
        warnings.append(
            f"The result is not exactly what was scored, since {cause}: {listed(plan.unmeasured)}"
        )
    return warnings


def _follow_ups(
    workspace: Workspace, user_paths: UserPaths, changed: Collection[Path], packages: Collection[str] = ()
) -> list[str]:
    """Returns what the user must do once the files in `changed` are written: install, and build again."""
    if not changed:
        return []
    steps = []
    if packages:
        steps.append(
            f"It needs new packages, which evolver does not install for you: {listed([*packages], 50)}"
        )
    known = {path.resolve(): name for name, path in user_paths.known.items()}
    inside = [path for path in changed if path in known or path.is_relative_to(user_paths.root)]
    names = [known.get(path) or path.relative_to(user_paths.root).as_posix() for path in inside]
    try:
        harness = workspace.config().harness
        inputs = input_files(names, harness.build_inputs)
    except InputError:  # `apply` works beside a mistake in the settings
        return steps
    if harness.build and inputs:
        steps.append(
            f"A rebuild is due, since this changes {listed(sorted(inputs), 5)}. "
            f"Remove what your last build made, then run: {harness.build}"
        )
    return steps
