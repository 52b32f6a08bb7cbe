"""Times `evolver doctor` on all four agents. The three CLIs come from `.tools/`, or else from PATH."""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TOOLS = Path(__file__).parents[1] / ".tools/node_modules/.bin"


def once(folder: str) -> tuple[float, float, int]:
    """Wall seconds, CPU seconds and the cells that were measured."""
    env = {**os.environ, "PATH": f"{TOOLS}{os.pathsep}{os.environ['PATH']}", "HOME": folder}
    command = [sys.executable, "-m", "evolver", "doctor", "--json"]
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    done = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, check=False)
    wall, after = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        sys.exit(f"doctor found a fault:\n{done.stdout.decode()}")
    cells = [cell for row in json.loads(done.stdout)["matrix"].values() for cell in row.values()]
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return wall, cpu, sum(cell["status"] != "SKIPPED" for cell in cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    with tempfile.TemporaryDirectory() as folder:
        runs = [once(folder) for _ in range(parser.parse_args().runs)]
    wall, cpu, cells = map(statistics.median, zip(*runs, strict=True))
    print("| Cells measured | Cores | Wall time | CPU time | Target |\n|---|---|---|---|---|")
    print(f"| {cells:.0f} of 36 | {os.cpu_count()} | {wall:.0f} s | {cpu:.0f} s | 60 s on 2 cores |")


if __name__ == "__main__":
    main()
