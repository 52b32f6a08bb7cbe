"""What a reviewer is told of a version that was found worse."""

import pytest

import evolver


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pr.md", "page.html"])
def test_the_report_advises_against_a_version_that_was_found_worse(loop, name):
    loop.init(100)
    loop.submit(f"n not in {[int(task[1:]) for task in loop.tasks('test')]}")
    loop.certify()
    text = evolver.report(loop.folder / name, folder=loop.folder).read_text()
    assert "Do not merge this. v001 scored 0.000" in text
