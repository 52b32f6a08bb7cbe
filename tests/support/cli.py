"""Runs the installed `evolver` command, as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

EVOLVER = Path(sys.executable).with_name("evolver")


def start(folder, *args, env=None, **options):
    return subprocess.Popen(
        [EVOLVER, *map(str, args)],
        cwd=folder,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def evolver(folder, *args, code=0, env=None, **options):
    """Runs to the end, and checks the exit code (unless it is None) and that evolver did not crash."""
    with start(folder, *args, env=env, **options) as process:
        try:
            out, err = process.communicate()
        finally:
            process.kill()
    assert code in (None, process.returncode), f"exit {process.returncode}\n{out}\n{err}"
    assert "evolver/cli/" not in err, err
    return subprocess.CompletedProcess(args, process.returncode, out, err)


def evolver_json(folder, *args, **options):
    return json.loads(evolver(folder, *args, "--json", **options).stdout)
