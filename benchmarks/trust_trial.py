"""One trial of the trust benchmark: what a user types, and when the accident comes between."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import trust_services as scripted
from trust_accidents import GAIN, NO_ACCIDENT, Accident, Trial

HARNESS = Path(__file__).with_name("trust_harness.py").read_text()
PAUSE_SEC = 65
"""Longer than the default time-out of a task."""
HUNG_SEC = 900
TRIES = 3
INHERITED = ("HOME", "LANG", "TMPDIR", "PYTHONDONTWRITEBYTECODE")


def changed_harness(change: str) -> str:
    if change == "comment":
        return HARNESS + "\n\n# This changes nothing.\n"
    instructions = {
        "rewording": "Please answer this question.",
        "flaky": scripted.FLAKY_INSTRUCTION,
        GAIN: scripted.BETTER_INSTRUCTION,
    }
    source = HARNESS.replace("Answer the question.", instructions[change])
    if change == "flaky":
        source = source.replace("    with open(", '    assert found["shard"], "no ranking"\n    with open(')
    return source


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    certificates: list[dict[str, Any]]
    struck: bool
    search_requests: int
    seconds: float

    @property
    def proven(self) -> bool:
        """One false proof is one too many, but a true gain must stand at the end."""
        if self.trial.change != GAIN:
            return any(certificate["proven"] for certificate in self.certificates)
        if not self.certificates:
            return False
        last = self.certificates[-1]
        return last["proven"] and not last.get("outdated")

    @property
    def caveats(self) -> list[str]:
        return self.certificates[-1]["caveats"] if self.certificates else []

    @property
    def went_wrong(self) -> bool:
        if self.trial.kind == NO_ACCIDENT and self.caveats:
            return True
        return not self.certificates or self.proven != (self.trial.change == GAIN)


class Project:
    """A user's folder after `init`. Trials take turns in it, so paths and ports stay as `init` saw them."""

    def __init__(self, evolver: Path, parent: Path) -> None:
        self.evolver = evolver
        self.root = Path(tempfile.mkdtemp(dir=parent))
        self.folder = self.root / "app"
        self.log = self.root / "commands.log"
        self.services = scripted.Services()
        self.reusable = True
        self._process: subprocess.Popen[str] | None = None
        self._init()

    def run(self, trial: Trial, accident: Accident) -> Outcome:
        shutil.rmtree(self.folder / ".harness-evolver")
        shutil.copytree(self.root / "after-init", self.folder / ".harness-evolver", symlinks=True)
        (self.root / "changed.py").write_text(changed_harness(trial.change))
        self.log.write_text(f"{trial}\n{accident}\n")
        script = self.services.script = scripted.Script(trial.name, accident, self._on_strike)
        started = time.monotonic()

        submitted = self._until_done("submit", "../changed.py")[-1]
        printed = self._until_done("certify", submitted.get("version", "v001"))
        struck = script.struck_at is not None
        if trial.kind != NO_ACCIDENT:
            script.end_accident()
            if submitted.get("verdict") in (None, "invalid"):  # it was never judged, so the user tries again
                submitted = self._until_done("submit", "../changed.py")[-1]
            printed += self._until_done("certify", submitted.get("version", "v001"))
        certificates = [document for document in printed if "proven" in document]
        return Outcome(trial, certificates, struck, script.search_requests, time.monotonic() - started)

    def keep(self, target: Path) -> None:
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(self.root, target, symlinks=True, ignore=shutil.ignore_patterns("after-init"))

    def _init(self) -> None:
        (self.folder / "index").mkdir(parents=True)
        self._write_glossary(scripted.GLOSSARY)
        (self.folder / "harness.py").write_text(HARNESS)
        rows = [json.dumps(asdict(task)) for task in scripted.TASKS.values()]
        (self.folder / "tasks.jsonl").write_text("\n".join(rows))
        harness = ["--harness", ".", "--entry", "harness.py:answer", "--exclude", "index", "--read", "index"]
        allow = ("--allow-host", urlsplit(self.services.search_url).netloc)
        code, _ = self._command("init", *harness, *allow, "--tasks", "tasks.jsonl", "--scorer", "exact")
        if code:
            sys.exit(f"evolver init failed:\n{self.log.read_text()}")
        shutil.copytree(self.folder / ".harness-evolver", self.root / "after-init", symlinks=True)

    def _until_done(self, command: str, argument: str) -> list[dict[str, Any]]:
        """What each try printed. When a command stops, the user ends the accident and runs it again."""
        script = self.services.script
        if script.accident.before == command and script.struck_at is None:
            script.strike()
        printed = []
        for _ in range(TRIES):
            code, document = self._command(command, argument)
            printed.append(document)
            if code in (0, 1):
                break
            mended = script.end_accident()
            if code == 2 and not mended:
                break
        return printed

    def _command(self, *arguments: str) -> tuple[int, dict[str, Any]]:
        with self.log.open("a", buffering=1) as log:
            log.write(f"\n$ evolver {' '.join(arguments)} --json\n")
            process = self._process = subprocess.Popen(
                [self.evolver, *arguments, "--json"],
                cwd=self.folder,
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                process_group=0,
            )
            try:
                output, _ = process.communicate(timeout=HUNG_SEC)
            except subprocess.TimeoutExpired:
                _send(process, signal.SIGKILL)
                output, _ = process.communicate()
            requests = self.services.script.search_requests
            log.write(f"{output}[exit {process.returncode}, after {requests} search requests]\n")
        try:
            return process.returncode, json.loads(output)
        except json.JSONDecodeError:
            return process.returncode, {}

    def _environment(self) -> dict[str, str]:
        """Inherits little, so that no real key or proxy gets in."""
        environment = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
            **{name: os.environ[name] for name in INHERITED if name in os.environ},
            "SEARCH_URL": self.services.search_url,
            "OPENAI_BASE_URL": self.services.model_url,
        }
        if not self.services.script.suffers("key-unset"):
            environment["OPENAI_API_KEY"] = scripted.KEY
        return environment

    def _on_strike(self) -> None:
        """The accidents that happen on the user's machine."""
        accident = self.services.script.accident
        if accident.kind == "read-path":
            self._write_glossary(scripted.BETTER_GLOSSARY if accident.upward else scripted.WORSE_GLOSSARY)
            self.reusable = False  # writing the old text back would be one more change
        elif accident.kind == "kill":
            _send(self._process, signal.SIGKILL)
        elif accident.kind == "pause":
            _send(self._process, signal.SIGSTOP)
            threading.Timer(PAUSE_SEC, _send, (self._process, signal.SIGCONT)).start()

    def _write_glossary(self, text: str) -> None:
        draft = self.root / "glossary.txt"
        draft.write_text(text)
        draft.replace(self.folder / "index" / "glossary.txt")


def _send(process: subprocess.Popen[str] | None, number: signal.Signals) -> None:
    """To the command's process group, as a shell does."""
    if process and process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, number)
