"""Gives each side of a comparison its own `.env` and `--read` paths, and says what it cannot be given.

What git holds belongs to a side. What git does not hold, and only one side has, is the same for both.
"""

import contextlib
import filecmp
import json
import os
import re
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path

from evolver.gateway.providers import WITHHELD
from evolver.run.environment import file_variables, find_env_files
from evolver.secrets import Mask
from evolver.settings.config import HarnessConfig
from evolver.setup.compare.sides import ComparedSide
from evolver.setup.repository import Export
from evolver.setup.update.rereading import newly_quoted
from evolver.store.files import FOLDER
from evolver.store.git import is_tracked, untracked_paths, work_tree
from evolver.store.programs import LITTER, MAX_BYTES, digest_path
from evolver.types.tasks import Task
from evolver.wording import counted, listed

_PACKAGE_LISTS = (
    *("*requirements*.txt", "requirements/*.txt", "constraints*.txt", "pyproject.toml", "environment.y*ml"),
    *("Pipfile", "Pipfile.lock", "poetry.lock", "pdm.lock", "uv.lock", ".python-version", ".nvmrc"),
    *("package.json", "package-lock.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock"),
)
_INSTALLS = re.compile(r"\b(npm|pnpm|yarn|bun|pip3?|uv|poetry|pdm) (install|ci|i|sync)\b")


class Surroundings:
    """Fills in both sides. `answers` are the user's files that no version may read."""

    def __init__(
        self,
        base: ComparedSide,
        head: ComparedSide,
        working: Path,
        harness: HarnessConfig,
        answers: Iterable[Path],
    ) -> None:
        self._sides = base, head
        self._working = working
        self.harness = harness
        """The settings, less the `--read` paths of which each side has its own copy."""
        self.not_run: list[str] = []
        """Why a part of the change is not run."""
        self.unset: set[str] = set()
        """The variables that only one side has."""
        self.env_files = self._split_env_files()
        """Those of both sides, the head's last."""
        self._hidden = {path.resolve() for path in (*answers, *self.env_files)}
        for path in harness.read:
            self._split_read_path(path)
        self.lacking = self._about_lacking(harness)
        """A sentence on the ignored files that the code names and does not get, if there are any."""
        if self.lacking and not self._runs_one_harness():
            self.not_run.append(self.lacking)
        self._note_packages()
        for side in self._sides:
            if side.export:
                self._note_absent_files(side, side.export)

    def note_import(self, warning: str) -> None:
        """Notes a change to the module that a warning names, which both sides import from the checkout."""
        for origin in map(Path, re.findall(r" from (/.+?), ", warning)):
            name = os.path.relpath(origin.parent if origin.stem == "__init__" else origin, self._working)
            if len({path.exists() and digest_path(path) for path in self._places(name)}) > 1:
                self.not_run.append(f"Both sides import the installed {name}, which the change touches.")

    def _about_lacking(self, harness: HarnessConfig) -> str:
        names = {os.path.relpath(path, side.folder) for side in self._sides for path in side.lacking}
        given = [Path(os.path.normpath(self._working / name)) for name in (*harness.read, *harness.writable)]
        lacking = [
            name for name in sorted(names) if not any(_overlap(self._working / name, one) for one in given)
        ]
        if not lacking:
            return ""
        return (
            f"Both sides ran without {listed(lacking, 4)}, which the code names and git ignores. "
            "Allow that with --read, or --exclude it if it is not needed."
        )

    def _runs_one_harness(self) -> bool:
        old, new = (side.files for side in self._sides)
        has_own_variables = any(side.variables for side in self._sides)
        return not has_own_variables and all(_is_same(old.get(name), new.get(name)) for name in old | new)

    def _places(self, name: str) -> tuple[Path, Path]:
        """Returns where the base and the head find a path that starts at the working folder."""
        old, new = (Path(os.path.normpath(side.folder / name)) for side in self._sides)
        present = [path for path in (old, new) if path.exists()]
        if len(present) == 2 or any(map(is_tracked, present)):
            return old, new
        shared = present[0] if present else self._working / name
        return shared, shared

    def _split_env_files(self) -> list[Path]:
        names = set()
        for side in self._sides:
            start = side.folder, side.entry_folder, side.harness.root
            for folder, entry_folder, root in (start, tuple(map(side.lasting, start))):
                with contextlib.chdir(folder):
                    names |= {os.path.relpath(file, folder) for file in find_env_files(entry_folder, root)}
        places = [self._places(name) for name in sorted(names or {".env"}, key=_outermost_first)]
        files = [[path.resolve() for path in paths if path.is_file()] for paths in zip(*places, strict=True)]
        values = [dict(file_variables(own_files)) for own_files in files]
        differing = {name for name, _ in values[0].items() ^ values[1].items()} - os.environ.keys()
        shared = {name for own in values for name in differing if _is_evolvers(name, own.get(name, ""))}
        for side, own in zip(self._sides, values, strict=True):
            side.variables = {name: own[name] for name in differing - shared if name in own}
        if shared:
            self.not_run.append(f"Both sides got the same {listed(sorted(shared))}, which differs in .env.")
        if differing - shared and self.harness.build:
            self.not_run.append(f"Both builds got the same {listed(sorted(differing - shared))} from .env.")
        else:
            self.unset = (values[0].keys() ^ values[1].keys()) & (differing - shared)
        return [*(file for file in files[0] if file not in files[1]), *files[1]]

    def _split_read_path(self, name: str) -> None:
        places = self._places(name)
        if places[0].resolve() == places[1].resolve():
            return
        old, new = (
            self._files_in(place, side, name) for place, side in zip(places, self._sides, strict=True)
        )
        differing = [one for one in old.keys() | new.keys() if not _is_same(old.get(one), new.get(one))]
        is_linked = name != "." and ".." not in Path(name).parts  # Only those lie beside a version's files.
        if not is_linked:
            taken = {file.resolve() for side in self._sides for file in side.harness.files.values()}
            differing = [one for one in differing if (new.get(one) or old[one]) not in taken]
        if not differing:
            return
        size = max(sum(file.stat().st_size for file in files.values()) for files in (old, new))
        if not is_linked or size > MAX_BYTES or self._is_named_in_full(name):
            self.not_run.append(f"Both sides read the working folder's {name}, which the change touches.")
            return
        homes = set()
        for side, files in zip(self._sides, (old, new), strict=True):
            inside = os.path.relpath(side.folder / name, side.harness.root)
            for home in {name, inside} - {"."}:
                if ".." not in Path(home).parts:
                    side.read_files |= {(home / one).as_posix(): file for one, file in files.items()}
                    homes.add(home)
        self._stop_sharing(name, sorted(homes))

    def _stop_sharing(self, name: str, homes: Sequence[str]) -> None:
        """Closes the working folder's `name`, and has builds and writable paths use the copies at `homes`."""
        harness = self.harness
        stores = [
            Path(path).relative_to(name) for path in harness.writable if Path(path).is_relative_to(name)
        ]
        copies = [(home / store).as_posix() for home in homes for store in stores]
        update = {
            "read": tuple(path for path in harness.read if path != name),
            "writable": tuple(dict.fromkeys([*harness.writable, *copies])),
        }
        if harness.build_inputs:
            update["build_inputs"] = (*harness.build_inputs, *(f"/{home}" for home in homes))
        self.harness = harness.model_copy(update=update)

    def _files_in(self, place: Path, side: ComparedSide, name: str) -> dict[Path, Path]:
        """Returns the real files that a version could read at `place`, by their path from there."""
        paths = [place]
        borrowed = side.export.borrowed if side.export else set()
        for path in paths:  # which grows
            if path.is_dir() and (path == place or path in borrowed or not path.is_symlink()):
                paths += [entry for entry in path.iterdir() if not _is_never_read(entry.name)]
        readable = [(self._working / path).resolve() for path in (name, *self.harness.read)]
        files = {}
        for path in filter(os.path.isfile, paths):
            real = path.resolve()
            lasting = side.lasting(real)
            is_open = real.is_relative_to(side.folder / name) or any(
                lasting.is_relative_to(folder) for folder in readable
            )
            if is_open and self._hidden.isdisjoint((real, lasting, *lasting.parents)):
                files[path.relative_to(place)] = real
        return files

    def _is_named_in_full(self, name: str) -> bool:
        """Says whether a variable or the harness's code has the full path, which no copy can stand in for."""
        full = str(self._working / name)
        values = [
            value for key, value in (*os.environ.items(), *file_variables(self.env_files)) if "PWD" not in key
        ]
        files = [file for side in self._sides for file in side.harness.files.values()]
        return any(full in value for value in values) or any(
            os.fsencode(full) in file.read_bytes() for file in files
        )

    def _note_packages(self) -> None:
        names = set()
        for side in self._sides:
            top = side.folder
            if side.commit or top == self._working:
                top = work_tree(top) or top
            for folder in (side.entry_folder, *side.entry_folder.parents):
                if folder.is_relative_to(top) or folder.is_relative_to(side.harness.root):
                    found = (file for pattern in _PACKAGE_LISTS for file in folder.glob(pattern))
                    names |= {os.path.relpath(file, side.folder) for file in found}
        if changed := [name for name in sorted(names) if self._needs_other_packages(*self._places(name))]:
            self.not_run.append(
                f"The change touches the packages in {listed(changed, 4)}, "
                "and both sides ran with those that are installed."
            )

    def _needs_other_packages(self, old: Path, new: Path) -> bool:
        before, after = _packages_in(old), _packages_in(new)
        if before != after and new in self._sides[1].harness.files.values():
            only_adds = before < after and new.name in ("requirements.txt", "pyproject.toml")
            return not (
                _INSTALLS.search(self.harness.build or "") or (self.harness.allow_install and only_adds)
            )
        return before != after

    def _note_absent_files(self, side: ComparedSide, export: Export) -> None:
        used = [side.harness.root, *(side.folder / name for name in (*self.harness.read, *side.read_files))]

        def is_used(path: Path) -> bool:
            return any(_overlap(path, one) for one in used)

        for path in filter(is_used, export.missing):
            self.not_run.append(
                f"{side.name} ran without the submodule {path.name}, whose commit is not here. "
                "Check the submodule out, with its history."
            )
        if unseen := [os.path.relpath(path, side.folder) for path in filter(is_used, export.unseen)]:
            self.not_run.append(
                f"Your sparse checkout lacks {listed(unseen, 4)}, which the change touches. "
                f"Compare two commits: evolver compare {side.name} HEAD"
            )


def change_caveats(base: ComparedSide, head: ComparedSide, tasks: Sequence[Task], working: Path) -> list[str]:
    """Returns a caveat if the head's files quote tasks, and one if git does not hold all that are new."""
    caveats = []
    if quoted := newly_quoted(tasks, head.files, base.files):
        caveats.append(f"The change quotes {counted(len(quoted), 'task')}, so a gain on those says little.")
    if base.commit and head.folder == working:
        untracked, old = untracked_paths(work_tree(working) or working), base.files
        if new := [name for name, file in head.files.items() if file in untracked and name not in old]:
            caveats.append(f"Git does not hold {listed(new, 4)}, so that counts as a part of the change.")
    return caveats


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def _outermost_first(name: str) -> tuple[int, str]:
    parts = Path(name).parts
    return len(parts) - 2 * parts.count(".."), name


def _is_evolvers(name: str, value: str) -> bool:
    """Says whether the gateway or the sandbox acts on a variable, so that it holds for a whole command."""
    is_key = bool(Mask.of({name: value}).secrets)
    return name in WITHHELD or name.endswith("PYTHONPATH") or "://" in value or is_key


def _is_never_read(name: str) -> bool:
    return name in (".git", "evolver.toml", *LITTER) or name.startswith(FOLDER)


def _is_same(old: Path | None, new: Path | None) -> bool:
    return bool(old and new and (old == new or filecmp.cmp(old, new, shallow=False)))


def _packages_in(file: Path) -> set[str]:
    """Returns what a file says of packages, without its comments, its order and its other settings."""
    if not file.is_file():
        return set()
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    with contextlib.suppress(ValueError):
        if file.name == "pyproject.toml":
            return _dependencies(tomllib.loads(text))
        if file.name == "package.json":
            return _dependencies(json.loads(text))
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines())
    return set(filter(None, lines))


def _dependencies(value: object, path: str = "") -> set[str]:
    """Returns each value that lies below a key such as `dependencies`, with the keys that lead to it."""
    if isinstance(value, dict):
        return {line for key, inner in value.items() for line in _dependencies(inner, f"{path}.{key}")}
    if isinstance(value, list):
        return {line for inner in value for line in _dependencies(inner, path)}
    return {f"{path} {value}"} if re.search(r"(?i)dependenc|overrides|resolutions", path) else set()
