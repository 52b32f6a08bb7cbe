"""Flags follow from the declared options."""

import click
import pytest
from click.testing import CliRunner

from evolver.cli import main
from evolver.settings.options import (
    CompareFlags,
    EvolveOptions,
    InitOptions,
    RunOptions,
    SubmitOptions,
    UpdateOptions,
)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("init", InitOptions),
        ("update", UpdateOptions),
        ("compare", CompareFlags),
        ("evolve", EvolveOptions),
        ("submit", SubmitOptions),
        ("certify", RunOptions),
    ],
)
def test_a_command_has_a_flag_for_each_option_of_its_function(name, options):
    command = main.get_command(click.Context(main), name)

    assert options.__annotations__.keys() - {parameter.name for parameter in command.params} == set()


@pytest.mark.parametrize(
    ("flag", "allowed"),
    [("--jobs=0", "1<=x<=4096"), ("--memory=8", "x>=16"), ("--budget=-1", "x>=0"), ("--sample=0", "x>0")],
)
def test_a_flag_has_the_range_of_its_setting(tmp_path, monkeypatch, flag, allowed):
    monkeypatch.chdir(tmp_path)
    command = main.get_command(click.Context(main), "init")

    result = CliRunner().invoke(command, [flag])

    assert result.exit_code == 2 and f"is not in the range {allowed}" in result.output
