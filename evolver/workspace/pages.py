"""`STATE.md` and `PROPOSER_HISTORY.md`: the history, for people and proposers to read."""

from collections.abc import Sequence

from evolver.types.history import Summary, Version
from evolver.wording import (
    show_comparison,
    show_metrics,
    show_row_score,
    show_score,
    show_search_record,
    show_verdict,
)


def state_page(summary: Summary) -> str:
    lines = [
        "# State",
        "",
        f"- Iterations: {summary.iterations}",
        f"- Best: {summary.best.version} ({show_score(summary.best.combined_score)})",
        f"- Worst: {summary.worst.version} ({show_score(summary.worst.combined_score)})",
        "",
        "| Version | Parent | Score | Difference | Task runs | Verdict |",
        "|---|---|---|---|---|---|",
    ]
    lines += [
        f"| {row.version} | {row.parent or '-'} | {show_row_score(row)} | {show_comparison(row)} "
        f"| {row.task_runs} | {show_verdict(row)} |"
        for row in summary.history
    ]
    return "\n".join(lines) + "\n"


def history_page(history: Sequence[Version]) -> str:
    sections = [_section(row) for row in history if row.verdict != "baseline"]
    return "\n".join(["# Proposer history\n", *sections])


def _section(row: Version) -> str:
    text = (
        f"## {row.version} (score: {show_row_score(row)}): {show_verdict(row)}\n\n"
        f"Based on {row.parent}. {row.hypothesis}\n\nResult: {row.reason}\n"
    )
    if row.search_won is not None:
        text += f"Against {row.rival} on search tasks: {show_search_record(row)}\n"
    if row.metrics:
        text += f"Metrics: {show_metrics(row.metrics)}\n"
    return text
