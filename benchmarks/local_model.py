"""Installs a small language model and serves it with Ollama, on loopback, for `llm.py`."""

import contextlib
import os
import queue
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil

REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"
MODEL = "smollm2-360m-instruct"
OLLAMA = "ollama=0.24.0=cpu*"
_WEIGHTS = ("config.json", "generation_config.json", "*token*.json", "model.safetensors")
_START_SEC = 120
CORES = 2
"""An Ollama for each. Each computes one request at a time, on one thread."""


@dataclass(frozen=True)
class Server:
    env: dict[str, str]
    """What points an OpenAI client at it."""
    processes: Sequence[psutil.Process]

    def cpu_sec(self) -> float:
        times = [each.cpu_times() for top in self.processes for each in (top, *top.children(recursive=True))]
        return sum(used.user + used.system for used in times)


@contextlib.contextmanager
def serve(work: Path) -> Iterator[Server]:
    """All that it installs, downloads or writes stays in `work`."""
    ollama, home = _install_ollama(work / "ollama"), work / "ollama-home"
    home.mkdir(exist_ok=True)
    modelfile = f'FROM "{_download(work)}"\nPARAMETER num_thread 1\nPARAMETER num_ctx 8192\n'
    (home / "Modelfile").write_text(modelfile)
    with contextlib.ExitStack() as stack:
        started = dict(stack.enter_context(_ollama(ollama, home, number)) for number in range(CORES))
        port = stack.enter_context(_balanced(started))
        client = {"OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1", "OPENAI_API_KEY": "unused"}
        yield Server(client, list(started.values()))


@contextlib.contextmanager
def _ollama(program: str, home: Path, number: int) -> Iterator[tuple[int, psutil.Process]]:
    """Its port and its process. The first one imports the model for all."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_NUM_PARALLEL": "1",
        "OLLAMA_KEEP_ALIVE": "-1",
    }
    create = [program, "create", MODEL, "--file", str(home / "Modelfile")]
    with (
        open(home / f"server-{number}.log", "wb") as log,
        subprocess.Popen([program, "serve"], env=env, stdout=log, stderr=log) as server,
    ):
        try:
            if not _listens(server, port) or (
                number == 0 and subprocess.run(create, env=env, stdout=log, stderr=log).returncode
            ):
                sys.exit(f"Ollama could not serve the model. See {log.name}.")
            yield port, psutil.Process(server.pid)
        finally:
            server.terminate()


@contextlib.contextmanager
def _balanced(ports: Iterable[int]) -> Iterator[int]:
    """One port that hands each request to whichever of these is idle."""
    idle: queue.LifoQueue[int] = queue.LifoQueue()
    for port in ports:
        idle.put(port)

    class Relay(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body, port = self.rfile.read(int(self.headers["Content-Length"])), idle.get()
            try:
                with contextlib.closing(HTTPConnection("127.0.0.1", port)) as upstream:
                    upstream.request("POST", self.path, body, {"Content-Type": "application/json"})
                    reply = upstream.getresponse()
                    self.send_response_only(reply.status)
                    self.send_header("Content-Type", reply.headers["Content-Type"])
                    self.end_headers()
                    while chunk := reply.read1():
                        self.wfile.write(chunk)
            finally:
                idle.put(port)

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def _install_ollama(prefix: Path) -> str:
    program = prefix / "bin/ollama"
    if not program.exists():
        installer = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
        if installer is None:
            sys.exit(
                "This benchmark installs Ollama from conda-forge. Install micromamba, mamba or conda first."
            )
        channel = ("--override-channels", "--channel", "conda-forge")
        subprocess.run(
            [installer, "create", "-y", "-p", prefix, *channel, OLLAMA], stdout=sys.stderr, check=True
        )
    return str(program)


def _download(work: Path) -> Path:
    folder = work / REPOSITORY.partition("/")[2]
    if not all((folder / name).exists() for name in ("config.json", "tokenizer.json", "model.safetensors")):
        from huggingface_hub import snapshot_download

        snapshot_download(REPOSITORY, local_dir=folder, allow_patterns=list(_WEIGHTS))
    return folder


def _listens(server: subprocess.Popen[bytes], port: int) -> bool:
    deadline = time.monotonic() + _START_SEC
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True
        time.sleep(0.2)
    return False
