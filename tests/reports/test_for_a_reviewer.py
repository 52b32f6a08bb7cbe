"""What a reviewer must be able to find out from the report, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

import evolver
from tests.setup.compare.test_compare import commit
from tests.support.files import git, write
from tests.support.in_process import harness

pytestmark = pytest.mark.slow
PARAGRAPH = "Read the ticket with care. " * 20


@pytest.fixture
def show(loop, visit):
    def report(**options):
        evolver.report(folder=loop.folder)
        return visit(loop.folder, **options)

    return report


def pull_request(loop):
    return evolver.report(loop.folder / "pr.md", folder=loop.folder).read_text()


def test_the_first_screen_has_the_gain_its_meaning_and_both_bills(loop, show):
    loop.init(100, before="spend(1000)", goal="Tell parities")
    loop.submit("True", "spend(1000); spend(1000); spend(1000); assert n % 50")
    loop.certify()

    page = show(viewport={"width": 1280, "height": 720})

    for part in ("h1", "#effect", "#meaning", "#side-by-side"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    expect(page.locator("#meaning")).to_contain_text("Tell parities. The score is the share of tasks whose")
    expect(page.locator("#side-by-side tbody th")).to_have_text(["Tokens per task", "Runs that failed"])
    expect(page.locator("#effect dt")).to_have_text(["Score", "Cost per task", "Time per task", "Size"])
    expect(page.locator("#effect")).to_contain_text(
        re.compile(r"\$0\.001 → \$0\.00(3|29).*30 test tasks", re.S)
    )
    expect(show(viewport={"width": 340, "height": 560}).locator("#effect")).to_be_in_viewport(ratio=1)


def test_a_saving_after_a_gain_is_set_beside_the_users_own_code(loop):
    loop.init(200, before="spend(1000)").submit("True", "spend(1000); " * 10)
    assert loop.certify().proven
    loop.evolve(lambda _: harness("True", "spend(1000); " * 5), minimize="cost", iterations=1)

    text = pull_request(loop)

    assert "## v002 has 50% lower cost than v001" in text
    assert re.search(
        r"\| Score \| 0\.[45]\d\d \| 1\.000 \|\n\| Cost per task \| \\\$0\.001 \| \\\$0\.005 \|", text
    )
    assert "Measured on 60 test tasks" in text


def test_a_version_that_an_update_put_behind_shows_no_old_gain_unmarked(loop, show):
    loop.init(100).submit("True")
    assert loop.certify().proven
    loop.edit_tasks(lambda rows: [row.update(expected="unsure") for row in rows])
    loop.update()

    page, text = show(), pull_request(loop)

    expect(page.locator("h1")).to_have_text("v001 is no longer ahead of the baseline")
    expect(page.locator("#effect dd").first).to_have_text(re.compile(r"0\.[45]\d\d → 0\.000"))
    expect(page.locator("#certificate")).not_to_contain_text("Gain")
    expect(page.locator("#lineage tr").last).to_contain_text(re.compile("now: 0.000.*outdated", re.S))
    assert "| Gain |" not in text and "Before the conditions changed: +0." in text


def test_the_figures_of_a_noisy_race_add_up(loop, show):
    luck = "world['runs'] = world.get('runs', 0) + 1"
    loop.init(40, "world['runs'] % 7 < 3", luck, jobs=1, split="none")
    assert "ran twice" in loop.submit("world['runs'] % 11 < 7", luck, jobs=1).reason

    row = show().locator("#lineage tr").last.inner_text().replace("−", "-")

    score, difference, rival = re.search(
        r"([\d.]{5}).*?([+-][\d.]{5})\s+against baseline’s ([\d.]{5})", row, re.S
    ).groups()
    assert float(score) - float(rival) == pytest.approx(float(difference), abs=0.0016)


def test_rows_with_a_shared_opening_differ_and_print_whole_but_short(loop, show):
    loop.init(10, "n < 2", split="none")
    loop.edit_tasks(lambda rows: [row.update(input=PARAGRAPH * 4 + row["input"]) for row in rows])
    loop.update()
    loop.submit("n > 0")
    page = show(viewport={"width": 390, "height": 700})
    rows = page.locator(".task .input").all_inner_texts()
    assert len(set(rows)) == 9 and max(map(len, rows)) < 30
    page.get_by_text(re.compile("^Broken ")).first.click()

    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")

    printed = page.locator(".task").all_inner_texts()
    assert len(printed) == 9 and all(
        "Expected" in one and "score 0" in one and len(one) < 600 for one in printed
    )
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    expect(page.locator(".task")).to_have_count(1)


def test_a_word_that_changed_deep_in_a_paragraph_is_marked(loop, show):
    loop.init(10, before=f"PROMPT = '{PARAGRAPH}Answer briefly. {PARAGRAPH}'")
    loop.submit("True", f"PROMPT = '{PARAGRAPH}Answer fully. {PARAGRAPH}'")

    page = show(viewport={"width": 390, "height": 700})

    expect(page.locator(".del mark").first).to_have_text("briefly")
    expect(page.locator(".add mark").first).to_have_text("fully")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_stopped_version_has_one_comparison_and_is_not_drawn_above_the_best(loop, show):
    loop.init(100)
    loop.submit("n % 10 < 8")
    (loop.folder / "worse.py").write_text(harness("n % 10 < 3"))
    evolver.submit(loop.folder / "worse.py", parent="baseline", folder=loop.folder)

    page = show()

    row = page.locator("#lineage tr", has_text="v002 from baseline")
    expect(row).to_contain_text(re.compile(r"partial\s*−0\.\d+ against v001’s 0\.\d+"))
    expect(page.locator("#above")).to_have_count(0)


def test_a_stopped_version_is_not_drawn_below_the_lowest_score(loop, show):
    loop.init(100, "n % 10 < 2")
    loop.submit("n % 10 < 9")
    assert loop.submit("False").is_partial

    chart = show().locator("#search figure").first

    expect(chart).to_contain_text("0.2")
    expect(chart).not_to_contain_text(re.compile(r"[-−]0\.\d"))


def test_a_step_is_set_beside_its_parent_though_it_raced_another(loop):
    loop.init(10, "n < 2")
    loop.submit("n < 7")
    loop.submit("n < 8", parent="baseline")

    assert re.search(r"0\.600 against baseline\. It raced v001: 1 task won", pull_request(loop))


def test_a_loser_above_the_best_says_why(loop, show):
    loop.init(100, checks={"cheap": {"kind": "tokens", "max": 10}})
    loop.submit("True", "spend(1000)")

    expect(show().locator("#above")).to_contain_text(
        "v001 is drawn above the best. It was not promoted: failed"
    )


def test_print_has_every_version_file_and_task(loop, show):
    loop.init(100, "n % 10 < 1")
    for number in range(12):
        loop.submit("False", f"# {number}")
    loop.submit("True", "# A line\n" * 400)
    page = show()

    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")

    expect(page.locator("#lineage tbody tr:visible")).to_have_count(14)
    expect(page.locator("#change pre")).to_be_visible()
    expect(page.locator(".task")).to_have_count(sum(int(task[1:]) % 10 > 0 for task in loop.tasks("search")))


def test_a_real_print_lists_the_tasks_too(loop, show):
    loop.init(30, "False", split="none")
    loop.submit("True")
    page = show()

    page.evaluate(
        "addEventListener('beforeprint', () => "
        "(window.printed = document.querySelectorAll('.task[open]').length))"
    )

    page.pdf()

    assert page.evaluate("window.printed") == 30


def test_of_repeated_runs_the_one_that_shows_the_fix_is_shown(loop, show):
    loop.init(10, "n", repeats=3, jobs=1)
    loop.submit("n or world['runs'] > 1", "world['runs'] = world.get('runs', 0) + (n == 0)", jobs=1)
    page = show()

    page.locator(".task > summary").click()

    expect(page.locator(".task > summary code")).to_have_text("unsure → even")
    expect(page.locator(".task .pair")).to_contain_text("right in 2 of 3 runs")


def test_after_going_back_the_filter_and_the_list_agree(loop, show):
    loop.init(10)
    loop.submit("n > 0")
    page = show()
    page.get_by_text(re.compile("^Broken ")).first.click()

    page.goto("about:blank")
    page.go_back()

    chosen = page.locator("input:checked").get_attribute("value")
    expect(page.locator(".task")).to_have_count({"broken": 1, "": 6}[chosen])


def test_an_earlier_proven_version_is_named_with_its_caveats(loop, show):
    loop.init(100, "n % 10 < 2")
    loop.submit("n % 10 < 5")
    loop.certify()
    loop.submit("n % 10 < 8")
    [caveat] = loop.certify().caveats
    loop.submit("True")

    expect(show().locator("#certificate")).to_contain_text("v002 is proven, and evolver apply v002 takes it")
    expect(show().locator(".caveats")).to_contain_text(f"Of v002: {caveat}")
    assert "**v002 is proven**" in pull_request(loop) and f"Of v002: {caveat}" in pull_request(loop)


def test_a_check_that_fails_in_the_certificate_is_the_headline(loop, show):
    loop.init(100)
    loop.submit("True")
    loop.configure(checks={"tests": "echo 2 failed; false", "small": {"kind": "size", "max_lines": 50}})
    loop.certify()

    page = show()

    expect(page.locator("h1")).to_have_text("v001 fails the check tests")
    expect(page.locator(".failure pre")).to_contain_text("2 failed")
    expect(page.locator("#checks")).to_have_text("Checks passed: small.")
    assert "2 failed" in pull_request(loop)


def test_fields_markdown_and_short_outputs_are_readable_on_a_phone(tmp_path, visit):
    proposal = "Based on baseline\n\nTwo **small** changes:\n\n- Read `subject`\n- Say more\n\n## Evidence\n"
    files = {
        "app/main.py": "def run(subject, body):\n    return 'True'\n",
        "new/main.py": "def run(subject, body):\n    return 'long ' * 60\n",
        "new/proposal.md": proposal,
        "tasks.csv": "subject,body,expected\nRefund,I paid twice,long\n",
    }
    options = {"entry": "main.py:run", "scorer": "contains", "input_fields": ["subject", "body"]}
    evolver.init(write(tmp_path, files) / "app", folder=tmp_path, **options)
    evolver.submit(tmp_path / "new", folder=tmp_path)
    evolver.report(folder=tmp_path)

    page = visit(tmp_path, viewport={"width": 340, "height": 700})
    page.locator(".task > summary").click()

    expect(page.locator(".steps p")).to_have_text("Two small changes: Read subject; Say more")
    assert page.locator(".task .field pre").first.inner_text() == "subject: Refund\nbody: I paid twice"
    short = page.locator(".task > summary code span").first
    assert short.evaluate("node => node.scrollWidth <= node.clientWidth")


def test_over_own_edits_neither_the_commit_nor_the_pull_request_says_proven_first(loop):
    git(loop.folder, "init", "-qb", "main")
    loop.init(100, before="extra = 0" + "\n#" * 5)
    loop.submit("True", "extra = 0" + "\n#" * 5)
    assert loop.certify().proven
    commit(loop.folder, {"harness.py": harness(before="extra = 1" + "\n#" * 5)})

    evolver.apply(branch="better", folder=loop.folder)

    title = git(loop.folder, "log", "-1", "--format=%s", "better")
    assert title == "Apply harness v001 over other edits: not what was scored\n"
    assert "## v001 with your own edits is not what was scored" in pull_request(loop)
    assert "Proven" not in pull_request(loop)
