"""A Ray cluster of two nodes on loopback, each started with `ray start` in a folder of its own."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

RAY = Path(sys.executable).with_name("ray")
START_TIMEOUT_SEC = 180
HOST = "127.0.0.2"  # Ray would swap 127.0.0.1 for the machine's outside address.


class Cluster(ExitStack):
    def __init__(self):
        super().__init__()
        self.env = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        self.folders, self._nodes = [], []

    def __enter__(self):
        with socket.create_server((HOST, 0)) as probe:
            port = probe.getsockname()[1]
        self.flags = ("--executor", "ray", "--ray-address", f"{HOST}:{port}")
        try:
            self._start("--head", f"--port={port}", "--include-dashboard=false")
            self._start(f"--address={HOST}:{port}")
        except BaseException:
            self.close()
            raise
        return self

    def kill_second_node(self):
        """Kills Ray's own processes at once, as a crash would. Gives all that ran on the node."""
        family = _family(self._nodes[1])
        for process in family:
            with suppress(psutil.Error):
                if "boot.py" not in " ".join(process.cmdline()):
                    process.kill()
        return family

    def _start(self, *role):
        folder = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp")).resolve()  # Short: it holds sockets.
        self.callback(shutil.rmtree, folder, ignore_errors=True)
        settings = ["--num-cpus=1", "--object-store-memory=80000000", "--dashboard-agent-listen-port=0"]
        ports = [f"--node-ip-address={HOST}", "--min-worker-port=0", "--max-worker-port=0"]
        log = folder / "log"
        with log.open("w") as output:
            node = subprocess.Popen(
                [RAY, "start", "--block", *role, *settings, *ports],
                cwd=folder,
                env={**os.environ, **self.env, "TMPDIR": str(folder), "PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.callback(_stop, node)
        self.folders.append(folder)
        self._nodes.append(node)
        deadline = time.monotonic() + START_TIMEOUT_SEC
        while "Ray runtime started" not in log.read_text():
            if node.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Ray did not start:\n{log.read_text()}")
            time.sleep(0.1)


def _family(node):
    with suppress(psutil.NoSuchProcess):
        return [psutil.Process(node.pid), *psutil.Process(node.pid).children(recursive=True)]
    return []


def _stop(node):
    for process in _family(node) if node.poll() is None else ():
        with suppress(psutil.NoSuchProcess):
            process.kill()
    node.wait()
