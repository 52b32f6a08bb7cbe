"""An HTML page that needs no network: its style, its script and its list of tasks."""

import base64
import hashlib
import json
from collections.abc import Sequence

from evolver.reports.flips import MAX_CHARS, MIN_CHARS, Flip, Side, clip_middle
from evolver.reports.rendering import TEMPLATES, environment
from evolver.types.base import Json

MAX_BYTES = 9_500_000


def render_page(template: str, flips: Sequence[Flip], **values: object) -> str:
    script = (TEMPLATES / "report.js").read_text(encoding="utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = environment(html=True).get_template(template)
    text = page.render(flips=flips, script=script, script_hash=script_hash, **values)
    # The tasks come last, and get the room that the rest has left.
    head, _, tail = text.rpartition("<!-- tasks -->")
    return head + pack(flips, max(1000, MAX_BYTES - len(text.encode(errors="replace")))) + tail


def pack(flips: Sequence[Flip], max_bytes: int) -> str:
    """Packs tasks as JSON for `report.js`. To fit, texts are shortened, then calls and tasks left out."""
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
    """Writes the arrays that the page's script reads by position. Each text is stored once."""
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
