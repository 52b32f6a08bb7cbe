"""The simulation benchmark still drives the product's selection code and the real gepa package."""

import subprocess
import sys

import pytest

from tests.support.needs import ROOT


@pytest.mark.slow
def test_the_benchmark_prints_a_true_gain_for_each_method():
    command = [sys.executable, ROOT / "benchmarks/simulation.py", "--runs", "2", "--seed", "900000"]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rows = {cells[1].strip(): cells[2:] for line in table.splitlines() if (cells := line.split("|"))[1:]}
    for method in ("evolver", "GEPA", "Evaluate everything"):
        assert 0 < float(rows[method][0].split()[0]) < 0.5
    assert "%" in rows["No change in skill: called proven"][1]
