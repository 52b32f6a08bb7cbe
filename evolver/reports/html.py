"""The report as one HTML file that needs no network."""

import math
from collections.abc import Sequence
from functools import cache

from evolver import state
from evolver.evaluation.aggregation import stored_samples
from evolver.evaluation.weights import task_weights
from evolver.reports.changed_words import Line, mark_changes
from evolver.reports.charts import Branch, ChartAxis, frontier_chart, lineage_tree, losers_above, score_chart
from evolver.reports.contents import Contents, FileDiff, rival_of
from evolver.reports.page import render_page
from evolver.selection.intervals import mean_interval
from evolver.types.history import Delta, Version
from evolver.wording import dollars
from evolver.workspace.folder import Workspace
from evolver.workspace.journal import Journal

MAX_DIFF_LINES = 3000
MAX_DIFF_FILES = 200
_MAX_DIFF_CHARS = 900_000
_SHORT_HISTORY = 12


def render_html(workspace: Workspace, contents: Contents) -> str:
    history, certificate = contents.history, contents.certificate
    delta = certificate.delta if certificate else None
    scores = score_chart(history, _intervals(workspace, history))
    return render_page(
        "report.html",
        contents.flips,
        report=contents,
        level=contents.level,
        gain_axis=ChartAxis.around([0.0, delta.low, delta.high], steps=3) if delta else None,
        scores=scores,
        above=losers_above(scores, state.best(history)) if scores else [],
        by_cost=frontier_chart(history, lambda each: each.cost_usd, dollars),
        by_latency=frontier_chart(history, lambda each: each.latency_ms, _milliseconds),
        tree=lineage_tree(history, contents.line),
        short_tree=_short_tree(contents),
        diff=_shown_lines(contents.diff),
    )


def _intervals(workspace: Workspace, history: Sequence[Version]) -> dict[str, Delta]:
    """Each version's score, with the 95% interval of a mean over the tasks that it ran.

    One that was stopped early may have had easy tasks, so it is placed by its difference from its rival,
    within the scores that their tasks had.
    """
    failure_score = workspace.config().eval.failure_score or 0.0
    weights = task_weights(workspace)

    @cache
    def samples(version: str) -> list[float]:
        return stored_samples(Journal(workspace, version), failure_score, weights)

    found = {}
    for row in history:
        if row.combined_score is None:
            continue
        values = samples(row.version)
        if row.is_partial and row.gain:
            rival = rival_of(history, row)
            seen = [row.combined_score, *values, *samples(rival.version)]
            found[row.version] = _shifted(row.gain, rival.combined_score or 0.0, min(seen), max(seen))
        else:
            spread = mean_interval(values) if len(values) > 1 else Delta(mean=0, low=0, high=0)
            found[row.version] = _shifted(spread, row.combined_score - spread.mean)
    return found


def _shifted(delta: Delta, shift: float, lowest: float = -math.inf, highest: float = math.inf) -> Delta:
    mean, low, high = (min(max(end + shift, lowest), highest) for end in (delta.mean, delta.low, delta.high))
    return Delta(mean=mean, low=low, high=high)


def _short_tree(contents: Contents) -> list[Branch]:
    """A long history opens with only the promoted versions and those that they stem from."""
    history = contents.history
    promoted = [row.version for row in history if row.verdict in ("baseline", "promoted")]
    kept = {step.version for version in promoted for step in state.lineage(history, version)}
    if len(history) <= max(_SHORT_HISTORY, len(kept)):
        return []
    return lineage_tree([row for row in history if row.version in kept], contents.line)


def _shown_lines(diff: Sequence[FileDiff]) -> list[tuple[FileDiff, list[Line]]]:
    """Small files get their lines first, so that one large data file cannot crowd out the code."""
    files = diff[:MAX_DIFF_FILES]
    shown, left = {}, MAX_DIFF_LINES
    for index, file in enumerate(sorted(files, key=lambda file: len(file.lines))):
        shown[file.name] = file.lines[: left // (len(files) - index)]
        left -= len(shown[file.name])
    most_chars = min(10_000, _MAX_DIFF_CHARS // max(1, MAX_DIFF_LINES - left))
    return [(file, mark_changes(shown[file.name], most_chars)) for file in files]


def _milliseconds(ms: float) -> str:
    return f"{ms:g} ms" if ms < 1000 else f"{ms / 1000:g} s"
