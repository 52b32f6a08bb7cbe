import pytest

from tests.support.indexed import Indexed


@pytest.fixture
def indexed(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr("evolver.setup.init.found_settings.detect_stack", lambda *_: {})
    monkeypatch.setattr("os.fsync", lambda _: None)
    return Indexed(tmp_path / "project")
