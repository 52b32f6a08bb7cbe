import pytest

from tests.support.agents import Desk


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)
