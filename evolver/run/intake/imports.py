"""Follows a single program to the local modules that it imports and the data files that it names."""

import ast
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from evolver.run.intake.file_filter import FileFilter
from evolver.run.intake.node_imports import NodeProject
from evolver.run.sandbox.imports import NODE_SOURCES, all_imports, last_name, parse_leniently

SMALL_MB = 20
TOO_LARGE = f"over {SMALL_MB} MB; allow with --read, or give the folder as --harness"
_SCRIPTS = (*NODE_SOURCES, ".sh")
_PATH_CALLS = {"Path", "join", "joinpath", "with_name", "listdir", "scandir", "walk", "FileSystemLoader"}
_WORD = re.compile(r"[\w./-]{1,255}")
_QUOTED = re.compile(r'"([^"\n]{1,255})"')


def import_root(file: Path) -> Path:
    """Returns the file's folder, or one above it where its imports reach that far."""
    if file.suffix in NODE_SOURCES:
        return NodeProject(file).root()
    root = file.parent
    if file.suffix != ".py":
        return root
    for statement in all_imports(parse_leniently(file.read_bytes())):
        if statement.level:
            top = file.parents[min(statement.level, len(file.parents) - 1)]
            while (top / "__init__.py").is_file() and top != top.parent:
                top = top.parent
            root = min(root, top)
            continue
        for name in statement.dotted_names():
            parts = name.split(".")
            above = (folder.parent for folder in file.parents if folder.name == parts[0])
            if len(parts) > 1 and not any(_module_files(file.parent, parts[:1])):
                root = min([root, *(top for top in above if any(_module_files(top / parts[0], parts[1:2])))])
    return root


def needed_files(entry: Path, config: Path | None, file_filter: FileFilter) -> list[Path]:
    """Returns `entry` and all that it or its config needs, however indirectly."""
    node_project = NodeProject(entry)
    # Each file goes with the folder of the script that runs it, where Python looks for its imports.
    found = {(entry, entry.parent)}
    queue = [(file, entry.parent) for file in (entry, config) if file]
    while queue:
        file, home = queue.pop()
        bases = list(dict.fromkeys([home, entry.parent, file_filter.root]))
        tree = parse_leniently(file.read_bytes()) if file.suffix == ".py" else None
        if file == config:
            named = _data(_QUOTED.findall(_text(file)), (), bases, file_filter)
        else:
            named = _named(file, tree, bases, file_filter)
        imported: Iterator[Path]
        if tree:
            imported = (path for path in _modules(file, tree, bases) if file_filter.root in path.parents)
        else:
            imported = _node_needs(file, node_project, file_filter)
        wanted = [(path, path.parent if path.suffix == ".py" else home) for path in named]
        for path, folder in (*wanted, *((path, home) for path in imported)):
            if (path, folder) not in found and path != config and file_filter.admits(path):
                found.add((path, folder))
                queue.append((path, folder))
    return sorted({path for path, _ in found})


def _named(
    file: Path, tree: ast.Module | None, bases: Sequence[Path], file_filter: FileFilter
) -> Iterator[Path]:
    near = [file.parent, *bases]
    if tree:
        nodes = list(ast.walk(tree))
        folders = _strings(part for node in nodes for part in _path_parts(node))
        yield from _data(_strings(nodes), folders, near, file_filter)
    elif file.suffix in _SCRIPTS or not file.suffix:
        words = {word.lstrip("/") for word in _WORD.findall(_text(file)) if "." in word or "/" in word}
        if file.suffix not in (".sh", ""):
            relative = [word for word in words if word.startswith(".")]
            words |= {"package.json", *(word + end for word in relative for end in (".js", ".json", ".ts"))}
        yield from _data(words, (), near, file_filter)


def _node_needs(file: Path, project: NodeProject, file_filter: FileFilter) -> Iterator[Path]:
    """Yields what a script imports, and its settings. A workspace's package comes whole."""
    if file.suffix not in NODE_SOURCES:
        return
    for path in (*project.imported(file), *project.settings(file), *project.workspace_files()):
        if file_filter.root not in path.parents:
            continue
        if not path.is_dir():
            yield path
        elif file_filter.admits(path):
            yield from file_filter.walk(path)


def _modules(file: Path, tree: ast.Module, bases: Sequence[Path]) -> Iterator[Path]:
    yield from filter(os.path.isfile, (folder / "__init__.py" for folder in file.parents))
    for statement in all_imports(tree):
        level = statement.level
        starts = file.parents[level - 1 : level] if level else bases
        for base in starts:
            for name in statement.dotted_names():
                yield from _module_files(base, name.split("."))


def _module_files(base: Path, parts: Sequence[str]) -> Iterator[Path]:
    for part in parts:
        if part == "*":
            yield from base.glob("*.py")
        base = base / part
        yield from filter(os.path.isfile, (base / "__init__.py", base.with_name(f"{part}.py")))


def _data(
    names: Iterable[str], folders: Iterable[str], bases: Sequence[Path], file_filter: FileFilter
) -> Iterator[Path]:
    """Yields the files that `names` mean. A folder comes whole only where it is used as a path."""
    whole = set(folders)
    for name in sorted(set(names)):
        for base in dict.fromkeys(bases):
            path = Path(os.path.normpath(base / name))
            if base not in path.parents and not (file_filter.root in path.parents and os.path.isfile(path)):
                continue
            if os.path.isfile(path):
                files = [path]
            elif os.path.isdir(path) and (name in whole or "/" in name) and file_filter.admits(path):
                files = list(file_filter.walk(path))
            else:
                continue
            if sum(file.stat().st_size for file in files) <= SMALL_MB << 20:
                yield from files
            elif file_filter.admits(path):
                file_filter.drop(path, TOO_LARGE)


def _path_parts(node: ast.AST) -> Sequence[ast.AST]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        return [node.right]
    if isinstance(node, ast.Call) and last_name(node.func) in _PATH_CALLS:
        return node.args
    return []


def _strings(nodes: Iterable[ast.AST]) -> list[str]:
    values = (node.value for node in nodes if isinstance(node, ast.Constant))
    return [value for value in values if isinstance(value, str) and len(value) < 256 and value.isprintable()]


def _text(file: Path) -> str:
    with file.open("rb") as stream:
        return stream.read(1 << 20).decode(errors="replace")
