"""Decides which files of a submitted folder become a version: those that `init` would take."""

from collections.abc import Collection, Sequence
from pathlib import Path

from evolver.errors import InputError
from evolver.intake.file_filter import FileFilter
from evolver.intake.harness import check_size
from evolver.intake.imports import needed_files
from evolver.vcs.git import globs
from evolver.workspace.folder import Workspace

_LEAVE_OUT = "Move it out of the folder, or list it in .gitignore."


def gather_submission(
    folder: Path, workspace: Workspace, parent_files: Collection[str], leave_out: Sequence[Path]
) -> tuple[dict[str, Path], list[str]]:
    """Returns the files by name, and notes on the rest. `--include` does not drop what the parent holds."""
    origin, entry = workspace.origin, workspace.config().harness.entry
    own_root = workspace.to_user_path(origin.harness_root or "").resolve()
    root = folder.resolve()
    if root == workspace.project.resolve() and root in own_root.parents and own_root.is_dir():
        root = own_root
    is_own = root == own_root and origin.harness_root is not None
    include = origin.options.get("include", ())
    file_filter = FileFilter(root, leave_out, origin.options.get("exclude", ()))
    config = _named_config(workspace, own_root, root)
    try:
        files = {file_filter.name(path): path for path in file_filter.walk(root)}
        wanted = {"config.json", *parent_files, *filter(globs(include, "--include").match_file, files)}
        was_one_file = entry and Path(origin.options.get("harness", "")).name == Path(entry).name
        if not was_one_file:
            if include:
                file_filter.keep_only(wanted, files, "not in --include")
        elif is_own and (root / entry).is_file():
            needed = needed_files(root / entry, config or files.get("config.json"), file_filter)
            wanted.update(map(file_filter.name, needed))
            file_filter.keep_only(wanted, files, f"not used by {entry}")
            files |= {file_filter.name(path): path for path in needed}
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.", _LEAVE_OUT) from None
    if config and (is_own or "config.json" not in files):
        files["config.json"] = config
    check_size(files, advice="Move {0} out of the folder, or list it in .gitignore.")
    return files, file_filter.notes()


def _named_config(workspace: Workspace, own_root: Path, root: Path) -> Path | None:
    """Returns the file that stands in for `config.json`, as it lies in `root`."""
    stored = workspace.origin.harness_files.get("config.json")
    if stored is None:
        return None
    config = workspace.to_user_path(stored).resolve()
    if config.is_relative_to(own_root):
        config = root / config.relative_to(own_root)
    elif root != own_root:
        return None
    return config if config.is_file() and config != root / "config.json" else None
