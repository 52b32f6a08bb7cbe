from evolver.reports.writing import require_writable


def test_asking_whether_a_link_can_be_written_to_keeps_it_and_leaves_no_file(tmp_path):
    link = tmp_path / "report.html"
    link.symlink_to("published.html")

    require_writable(link)

    assert link.is_symlink() and list(tmp_path.iterdir()) == [link]
