"""A version's staged copy, which holds its code and no evidence, and the command line that runs it."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from evolver.config import HarnessConfig
from evolver.executors.process.command_line import command_words, harness_python
from evolver.executors.process.trees import lay_over
from evolver.sandbox.box import Sandbox
from evolver.sandbox.imports import Imports, scan
from evolver.sandbox.installs import GUEST, is_python
from evolver.sandbox.landlock import within
from evolver.types.runs import BuildOutput, Program
from evolver.workspace.files import walk

_OPTIONS_THAT_FORK = re.compile(r"-[uBOsbq]+|-W.+")


def base_environment(sandbox: Sandbox) -> dict[str, str]:
    """What every task's environment starts from. No path in it depends on the working folder."""
    env = {**sandbox.env, "PATH": sandbox.installs.search_path(sandbox.env.get("PATH", os.defpath))}
    env["PYTHONUNBUFFERED"] = "1"  # Or a task that is killed would lose what it printed.
    if folders := env.pop("PYTHONPATH", ""):
        absolute = (os.path.abspath(os.path.join(sandbox.project or "", each)) for each in folders.split(":"))
        env["PYTHONPATH"] = ":".join(absolute)
    return env


class StagedVersion:
    def __init__(
        self, program: Program, folder: Path, harness: HarnessConfig, sandbox: Sandbox, env: Mapping[str, str]
    ) -> None:
        self._harness = harness
        self._sandbox = sandbox
        # Bytecode that came with a version could differ from the source that people review.
        self._names = [name for name in program.files if "__pycache__" not in PurePosixPath(name).parts]
        words = command_words(harness)
        self.python = harness_python(harness.command, sandbox, folder, env["PATH"], self._names)
        self.folder = folder
        self.packages = program.packages
        self.writable = harness.writable
        layers = [program.packages] if program.packages else []
        self.tree = folder / "code"
        self.code = self.tree / self._package_name()
        """Holds the version's files. It lies below `tree` where the version is itself a package."""
        self._library = folder / "lib"
        self.readable = (self.tree, self._library, *layers)
        self._copy(program.folder)
        if program.built:
            self._add_built(program.built)
        self._roots = list(dict.fromkeys(self._import_roots()))
        path = [*map(str, [*self._roots, self._library, *layers]), env.get("PYTHONPATH")]
        self.env = {"PYTHONPATH": ":".join(filter(None, path))}
        """What this version adds to the base environment."""
        if program.packages:
            self.env["PATH"] = f"{program.packages / 'bin'}:{env['PATH']}"
        self._command = [self._place(word) for word in words]
        self._command[0] = sandbox.installs.locate(self._command[0], self.code, env["PATH"])
        self._args = self._function_args() if harness.function else self._contract_args()
        self.program = self._command[0]

    def argv(self, places: Mapping[str, str]) -> list[str]:
        """`places` says what `{input}`, `{output}` and `{traces_dir}` stand for."""
        words = [*self._command, *self._args]
        return [re.sub(r"\{(\w+)\}", lambda found: places.get(found[1], found[0]), word) for word in words]

    def interpreter(self) -> list[str] | None:
        """The words before the script or `-m`, if this is a plain run of Python 3.9 or later."""
        if not self.python or self.python.version < (3, 9) or not is_python(self.program):
            return None
        words = [*self._command, *self._args]
        for index, word in enumerate(words[1:], 1):
            if (word == "-m" and words[index + 1 :]) or (word.endswith(".py") and os.path.isfile(word)):
                return words[:index] if word == "-m" or within(word, str(self.folder)) else None
            if not _OPTIONS_THAT_FORK.fullmatch(word):
                break
        return None

    def imports(self) -> Imports:
        files = [self.code / name for name in self._names] + list(self._library.iterdir())
        words = [*self._command, *self._args]
        entries = [Path(word) for word in words if word.endswith(".py") and Path(word) in files]
        roots = [*(entry.parent for entry in entries[:1]), *self._roots, self._library]
        if self._harness.function and not (self.code / self._harness.entry).with_name("__init__.py").exists():
            roots.append((self.code / self._harness.entry).parent)
        if "-m" in words[:-1]:
            parts = words[words.index("-m") + 1].split(".")
            for module in (root.joinpath(*parts) for root in roots):
                entries += [file for file in (module / "__main__.py", Path(f"{module}.py")) if file in files]
        # Importing a module runs its packages first.
        packages = [folder / "__init__.py" for entry in entries for folder in reversed(entry.parents)]
        return scan([*(file for file in packages if file in files), *entries], roots, files)

    def places_of(self, path: PurePosixPath) -> list[PurePosixPath]:
        """Where a path of the settings lies among the version's files.

        Code finds a `--read` path from the project's folder, or from its own if the path lies in that.
        """
        places = [] if path.is_absolute() else [path]
        if self._sandbox.project is None:
            return places
        project = self._sandbox.project.resolve()
        full = project / path
        in_a_read_path = any(full.is_relative_to(project / read) for read in self._harness.read)
        if not path.is_absolute() and not in_a_read_path:
            return places
        homes = [
            Path(home) for home in self._sandbox.sources if os.path.isfile(f"{home}/{self._harness.entry}")
        ]
        inside = [PurePosixPath(full.relative_to(home)) for home in (*homes, project) if home in full.parents]
        return list(dict.fromkeys([*inside, *places]))

    def _copy(self, source: Path) -> None:
        for folder in (self.code, self._library, *{(self.code / name).parent for name in self._names}):
            folder.mkdir(parents=True, exist_ok=True)
        for name in self._names:
            shutil.copy(source / name, self.code / name, follow_symlinks=False)
        callers = [file.name for file in GUEST.glob("evolver_*")] if self._harness.function else []
        for name in ("trace_logger.py", *callers):
            shutil.copyfile(GUEST / name, self._library / name)
        # Node looks in each folder above a file, so a second node_modules can go one level up.
        node_modules = self._sandbox.installs.node_modules()
        for target, folder in zip(node_modules, (self.code, self.folder), strict=False):
            _link(folder / "node_modules", target)
        for path in map(PurePosixPath, self._harness.read):
            if self._sandbox.project and not path.is_absolute() and ".." not in path.parts:
                for place in self.places_of(path):
                    _link(self.code / place, self._sandbox.project / path)

    def _add_built(self, built: BuildOutput) -> None:
        for name in built.deleted:
            if name in self._names:
                (self.code / name).unlink()
        lay_over(built.folder, self.code)
        made = [name for name, _ in walk(built.folder, _is_installed)]
        self._names = [name for name in dict.fromkeys([*self._names, *made]) if (self.code / name).is_file()]

    def _package_name(self) -> str:
        """Where the version is itself a package that the user has installed, that package's name."""
        if "__init__.py" in self._names and self.python:
            for folder in map(Path, self.python.checkouts):
                if not folder.is_dir():
                    continue
                for package in (folder, *folder.iterdir()):
                    if all(os.path.exists(package / name) for name in ("__init__.py", self._harness.entry)):
                        return package.name
        return ""

    def _import_roots(self) -> Iterator[Path]:
        """The staged twin of each folder that an editable install would import the user's own files from."""
        yield self.tree
        folders: list[str] = []
        if self.python:
            folders += [os.path.dirname(package) for package in self.python.editable]
            folders += self.python.checkouts
        for folder in [*folders, "/src"]:
            parts = Path(folder).parts
            twins = (self.code.joinpath(*parts[start:]) for start in range(1, len(parts)))
            twin = next((twin for twin in twins if twin.is_dir() and not twin.is_symlink()), None)
            if twin and not (twin / "__init__.py").exists():
                yield twin

    def _place(self, word: str) -> str:
        name = word.removeprefix("./")
        return str(self.code / name) if name in self._names else word

    def _contract_args(self) -> list[str]:
        args: list[str] = []
        for word in self._harness.args:
            if "{config}" not in word or "config.json" in self._names:
                args.append(word.replace("{config}", str(self.code / "config.json")))
            elif word == "{config}" and args and args[-1].startswith("-"):
                args.pop()
        return args

    def _function_args(self) -> list[str]:
        entry = self.code / self._harness.entry
        call = [str(self._harness.function), "{input}", "{output}"]
        if entry.suffix != ".py":
            return [str(self._library / "evolver_call.mjs"), str(entry), *call]
        root = max(
            (root for root in self._roots if entry.is_relative_to(root)), key=lambda root: len(root.parts)
        )
        parts = entry.relative_to(root).with_suffix("").parts
        module = ".".join(parts).removesuffix(".__init__") if all(map(str.isidentifier, parts)) else ""
        return [str(self._library / "evolver_call.py"), str(entry), module, *call]


def _is_installed(name: str) -> bool:
    return name.endswith(("node_modules", "site-packages"))


def _link(link: Path, target: Path) -> None:
    with suppress(FileExistsError, NotADirectoryError):
        if target.exists() and not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)
