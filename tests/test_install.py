"""evolver works when it is installed outside the checkout, from a wheel or a git URL."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest

from tests.support.needs import ROOT, program

pytestmark = [pytest.mark.slow, pytest.mark.online]

_CLASSIFIERS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["classifiers"]
DECLARED = [line.rpartition(" ")[2] for line in _CLASSIFIERS if ":: Python :: 3." in line]


def run(*words, **options):
    ran = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def test_the_wheel_carries_the_example_prompts_and_skills(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    tracked = run(program("git"), "ls-files", "agents", "examples", "skills", "evolver", cwd=ROOT).split()
    wanted = {name if name.startswith("evolver/") else f"evolver/_assets/{name}" for name in tracked}
    assert wanted - names == set()
    assert not [name for name in names if "__pycache__" in name or ".harness-evolver" in name]


@pytest.mark.soak
@pytest.mark.parametrize(
    ("version", "source"),
    [(DECLARED[0], "wheel"), (DECLARED[0], "git"), (DECLARED[-1], "wheel"), (DECLARED[-1], "git")],
)
def test_the_demo_works_when_installed(wheel, tmp_path, version, source):
    python = shutil.which(f"python{version}") or pytest.skip(f"python{version} is not on PATH")
    run(python, "-m", "venv", tmp_path / "venv")
    tools = tmp_path / "venv" / "bin"
    run(tools / "pip", "install", wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    env = {**os.environ, "PATH": f"{tools}{os.pathsep}{os.defpath}"}
    status = json.loads(run(tools / "evolver", "demo", "--json", cwd=tmp_path, env=env))
    assert status["certificate"]["proven"] and status["certificate"]["delta"]["mean"] >= 0.15
