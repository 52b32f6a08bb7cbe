"""What a pipe gets while a command runs."""

from types import SimpleNamespace

from evolver.cli import progress
from evolver.types.events import Event


def test_a_pipe_hears_of_a_stage_that_stands_still_once_a_minute(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: now))
    show = progress.plain_lines()
    for now in range(100):
        for version in ("v001", "v002"):
            show(Event(kind="progress", message=version, done=3 if now >= 90 else 0, total=3))
    assert capsys.readouterr().err.split("\n  ") == [
        "  v001: 0/3",
        "v002: 0/3",
        "v001: 0/3",
        "v001: 3/3",
        "v002: 3/3\n",
    ]
