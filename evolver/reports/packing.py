"""Packs a page's list of tasks as JSON for `report.js`, within a size."""

import json
from collections.abc import Sequence

from evolver.reports.flips import MAX_CHARS, MIN_CHARS, Flip, Side, clip_middle
from evolver.types.base import Json


def pack(flips: Sequence[Flip], max_bytes: int) -> str:
    """JSON for a script element. To fit, texts are shortened, then calls and at last tasks left out."""
    chars, with_calls, count = MAX_CHARS, True, len(flips)
    while True:
        packed = _pack(flips[:count], chars, with_calls)
        size = len(packed.encode())
        if size <= max_bytes:
            return packed
        if chars > MIN_CHARS:
            chars = max(MIN_CHARS, int(chars * min(0.6, max_bytes / size)))
        elif with_calls:
            with_calls = False
        else:
            count = int(count * 0.95 * max_bytes / size)


def _pack(flips: Sequence[Flip], chars: int, with_calls: bool) -> str:
    """The page's script reads these arrays by position. A text is stored once and used by its number."""
    texts: dict[str, int] = {}

    def text(value: str) -> int:
        return texts.setdefault(clip_middle(value, chars + 8), len(texts))

    def side(run: Side) -> list[Json]:
        calls = [[text(each) for part in call for each in part] for call in run.calls] if with_calls else []
        score = run.score if run.score is None else float(f"{run.score:.4g}")
        shown = [score, text(run.output), int(run.failed), text(run.explanation)]
        return [*shown, calls, run.call_count, text(run.repeats)]

    rows = [
        [
            *map(text, (flip.kind, flip.id, flip.split, flip.input, flip.expected)),
            side(flip.before),
            side(flip.after),
        ]
        for flip in flips
    ]
    document = json.dumps({"texts": list(texts), "tasks": rows}, ensure_ascii=False, separators=(",", ":"))
    return document.replace("<", "\\u003c")
