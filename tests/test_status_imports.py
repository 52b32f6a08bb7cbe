"""`status` is run often, so it loads no heavy library."""

import subprocess
import sys

import pytest


@pytest.mark.slow
def test_status_does_not_pay_for_numpy(loop):
    loop.init().submit("True")
    command = [sys.executable, "-X", "importtime", "-m", "evolver", "status"]
    status = subprocess.run(command, cwd=loop.folder, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in status.stderr.splitlines()}
    assert "v001" in status.stdout
    assert imported & {"pydantic", "numpy", "scipy"} == {"pydantic"}
