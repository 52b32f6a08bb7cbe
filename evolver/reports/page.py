"""An HTML page that needs no network: its style, its script and its list of tasks."""

import base64
import hashlib
from collections.abc import Sequence

from evolver.reports.flips import Flip
from evolver.reports.packing import pack
from evolver.reports.rendering import TEMPLATES, environment

MAX_BYTES = 9_500_000


def render_page(template: str, flips: Sequence[Flip], **values: object) -> str:
    script = (TEMPLATES / "report.js").read_text(encoding="utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = environment(html=True).get_template(template)
    text = page.render(flips=flips, script=script, script_hash=script_hash, **values)
    # The tasks come last, and get the room that the rest has left.
    head, _, tail = text.rpartition("<!-- tasks -->")
    return head + pack(flips, max(1000, MAX_BYTES - len(text.encode(errors="replace")))) + tail
