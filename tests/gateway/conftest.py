import pytest

from evolver.gateway import outages
from tests.support.gateway import RawServer, gateway_to


@pytest.fixture
def upstream():
    with RawServer() as server:
        yield server


@pytest.fixture
def gateway(upstream, tmp_path):
    with gateway_to(upstream.env(), cache=tmp_path / "calls.sqlite") as gateway:
        yield gateway


@pytest.fixture(autouse=True)
def _short_backoff(monkeypatch):
    monkeypatch.setattr(outages, "FIRST_BACKOFF_SEC", 0.002)
    monkeypatch.setattr(outages, "_LONGEST_BACKOFF_SEC", 0.01)
