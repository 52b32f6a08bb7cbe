"""Installs a small language model and serves it with Ollama, on loopback, for `llm.py`."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"
MODEL = "smollm2-360m-instruct"
OLLAMA = "ollama=0.24.0=cpu*"
_WEIGHTS = ("config.json", "generation_config.json", "*token*.json", "model.safetensors")
_START_SEC = 120


@dataclass(frozen=True)
class Server:
    env: dict[str, str]
    """What points an OpenAI client at it."""
    process: psutil.Process

    def cpu_sec(self) -> float:
        times = [process.cpu_times() for process in (self.process, *self.process.children(recursive=True))]
        return sum(used.user + used.system for used in times)


@contextlib.contextmanager
def serve(work: Path) -> Iterator[Server]:
    """All that it installs, downloads or writes stays in `work`."""
    ollama, home = _install_ollama(work / "ollama"), work / "ollama-home"
    home.mkdir(exist_ok=True)
    # One thread computes each request, one request at a time.
    modelfile = f'FROM "{_download(work)}"\nPARAMETER num_thread 1\nPARAMETER num_ctx 8192\n'
    (home / "Modelfile").write_text(modelfile)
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
    with (
        open(home / "server.log", "wb") as log,
        subprocess.Popen([ollama, "serve"], env=env, stdout=log, stderr=log) as server,
    ):
        try:
            ready = _listens(server, port)
            create = [ollama, "create", MODEL, "--file", str(home / "Modelfile")]
            if not ready or subprocess.run(create, env=env, stdout=log, stderr=log).returncode:
                sys.exit(f"Ollama could not serve the model. See {log.name}.")
            client = {"OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1", "OPENAI_API_KEY": "unused"}
            yield Server(client, psutil.Process(server.pid))
        finally:
            server.terminate()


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
