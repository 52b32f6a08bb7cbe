"""Outside programs and shared data that a test needs."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools" / "node_modules" / ".bin"


def missing(reason):
    """Skips, or fails under `.ci/run`, which installs every program."""
    if os.environ.get("EVOLVER_TEST_STRICT"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    """The path of an outside program, with the pinned copy first."""
    found = shutil.which(name, path=f"{TOOLS}{os.pathsep}{os.environ['PATH']}")
    if not found:
        missing(f"{name} is not installed")
    return Path(found)


def shared(relative):
    """A path in the public data, which is not part of this repository."""
    path = Path(os.environ.get("EVOLVER_SHARED", ROOT.parent / "shared")) / relative
    if not path.exists():
        pytest.skip(f"{relative} is not here: set EVOLVER_SHARED to the folder that holds it")
    return path
