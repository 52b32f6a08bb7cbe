"""How messages and pages write counts, lists, money, scores, binary data and text that is too long."""

import json
import math
import os
import re
import unicodedata
import zlib
from collections.abc import Mapping, Sequence

from evolver.types.base import Json
from evolver.types.calls import Usage
from evolver.types.history import BASELINE, Build, Delta, LoadingTotals, Measure, PerTask, Update, Version

_NODE_ERROR = re.compile(r"^[ \t]*\^+\n+(\S.*)", re.MULTILINE)
"""It follows the mark under the line that threw it."""
_UNSEEN = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060-\u2069\ufeff\ud800-\udfff]"
)
_SAVING_WORDS = {
    "cost": ("cost", "lower", "higher"),
    "tokens": ("tokens", "fewer", "more"),
    "latency": ("time", "less", "more"),
}
_BASE64 = r"[A-Za-z0-9+/_-]"
_ENCODED = re.compile(
    rf"data:(?P<kind>[\w.+/-]{{1,100}})(?:;[\w=.-]{{1,100}}){{0,4}};base64,(?=[^\s\"']{{60}})"
    rf"(?:{_BASE64}{{60,76}}+(?:\r?\n|\\n))*+{_BASE64}*+={{0,2}}"
    rf"|(?<!{_BASE64})(?:(?:{_BASE64}{{60,76}}+(?:\r?\n|\\n)){{8,}}+(?:{_BASE64}*+==?)?|{_BASE64}{{500,}}+={{0,2}})"
)
"""A data URL, or a bare run on many lines or on one."""
_ODD_BYTE = r"(?:\\x[0-9a-f]{2}|[\x00-\x08\x0e-\x1a\ufffd])"
_BINARY = re.compile(rf"{_ODD_BYTE}(?>.{{0,24}}?{_ODD_BYTE}){{100,}}+", re.DOTALL)
"""Bytes as Python prints them, or decoded as if they were text."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str], most: int = 6, separator: str = ", ") -> str:
    """Joins the first few names, and says how many more there are."""
    shown = separator.join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def some(texts: Sequence[str], most: int = 5, separator: str = ", ") -> str:
    """Joins the first few texts, each clipped, and says how many more there are."""
    return listed([clipped(text) for text in texts], most, separator)


def clipped(text: str, most: int = 80) -> str:
    """Cuts a text to its first `most` characters."""
    return text if len(text) <= most else f"{text[: most - 1]}…"


def common_start(one: str, other: str) -> int:
    """Counts the characters with which two texts begin alike."""
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071 (these are no paths)


def clipped_apart(one: str, other: str, most: int) -> tuple[str, str]:
    """Cuts two texts to `most` characters, and skips a start so long that they would look the same."""
    same = common_start(one, other)
    if one != other and same > most * 3 // 4 and max(len(one), len(other)) > most:
        one, other = (f"…{text[same - most // 4 :]}" for text in (one, other))
    return clipped(one, most), clipped(other, most)


def ends_of(text: str, most: int) -> str:
    """Cuts a text to `most` characters, half from each end, around a line that says what is missing."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[{len(text) - most:,} characters left out]\n{text[-(most // 2) :]}"


def visible(text: str) -> str:
    """Spells out the characters that would hide or reorder the text around them."""
    return _UNSEEN.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def json_text(value: Json) -> str:
    """Returns text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def folded(value: Json) -> str:
    """Returns a text that is equal for values that differ only in case or spacing."""
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False)
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def install_extra(name: str) -> str:
    """Returns how to install an extra. evolver is on no package index, so its name would not find it."""
    return f"pip install '.[{name}]', in evolver's checkout"


def dollars(usd: float | None) -> str:
    """Writes an amount. A small one keeps two significant digits, so that it never reads as nothing."""
    if usd is None:
        return "unknown"
    if usd == 0 or usd >= 0.1:
        return f"${usd:,.2f}"
    return "$" + f"{float(f'{usd:.2g}'):.9f}".rstrip("0").ljust(4, "0")


def last_line(text: str) -> str:
    """Returns where a traceback says what went wrong. Node says that first, and ends on its version."""
    lines = text.strip().splitlines()
    if lines and lines[-1].startswith("Node.js v"):
        lines = _NODE_ERROR.findall(text) or text.strip().rpartition("\n")[0].strip().splitlines()
    return lines[-1].strip()[:300] if lines else ""


def show_score(score: float | None) -> str:
    return "-" if score is None else f"{score:.3f}"


def show_delta(delta: Delta | None) -> str:
    return f"{delta.mean:+.3f} [{delta.low:+.3f}, {delta.high:+.3f}]" if delta else "-"


def named(version: str) -> str:
    """Writes a version's name for use in a sentence."""
    return "the baseline" if version == BASELINE else version


def percent(share: float) -> str:
    """Writes a share, never rounded to nothing or to everything."""
    digits = 1 if 0 < abs(share) < 0.01 or 0.99 < abs(share) < 1 else 0
    return f"{share + 0.0:.{digits}%}"


def show_margin(margin: float) -> str:
    """Writes a margin, rounded up since it is a bound."""
    return f"{math.ceil(1000 * margin) / 1000:.3f}"


def show_saving(share: float, measure: Measure) -> str:
    noun, less, more = _SAVING_WORDS[measure]
    if abs(share) < 0.0005:
        return f"the same {noun}"
    return f"{percent(abs(share))} {less if share > 0 else more} {noun}"


def show_claimed_saving(share: float, measure: Measure, against: str) -> str:
    """Writes a saving with its rival, since a bare one would read as against the user's own harness."""
    return show_saving(share, measure) + ("" if against == BASELINE else f" than {against}")


def show_use_beside_baseline(row: Version, baseline: Version) -> str:
    """Says what the baseline took, where a saving is against a later version. Otherwise it is empty."""
    if row.objective is None or row.against == BASELINE or not (row.per_task and baseline.per_task):
        return ""
    measure = row.objective.measure
    ours, theirs = (show_use(use.of(measure), measure) for use in (row.per_task, baseline.per_task))
    return (
        f"The saving is against {row.against}. "
        f"In the search, {row.version} took {ours} per task, and the baseline {theirs}."
    )


def show_use(amount: float | None, measure: Measure) -> str:
    if measure == "cost" or amount is None:
        return dollars(amount)
    if measure == "tokens":
        return counted(round(amount), "token")
    return f"{amount:.0f} ms" if amount < 1000 else f"{amount / 1000:.3g} s"


def show_size(size: int) -> str:
    if size < 1000:
        return counted(size, "byte")
    return f"{size / 1e3:.1f} kB" if size < 1e6 else f"{size / 1e6:,.1f} MB"


def show_per_task(per_task: PerTask) -> str:
    time = show_use(per_task.latency_ms, "latency")
    if not per_task.tokens:
        return time
    cost = "an unknown cost" if per_task.cost_usd is None else dollars(per_task.cost_usd)
    return f"{cost}, {show_use(per_task.tokens, 'tokens')}, {time}"


def show_one_off_costs(build: Build | None, loading: LoadingTotals | None) -> str:
    """Says what a version takes besides its tasks. It is empty if that is nothing."""

    def taken(ms: float, tokens: float, usd: float | None) -> str:
        return show_per_task(PerTask(cost_usd=usd, tokens=tokens, latency_ms=ms))

    parts = []
    if build:
        parts.append(f"a build ({taken(1000 * build.seconds, build.tokens, build.cost_usd)})")
    if loading:
        usage = loading.usage or Usage()
        usd = usage.cost_usd and usage.cost_usd / loading.workers
        parts.append(f"loading each worker ({taken(loading.ms, usage.tokens / loading.workers, usd)})")
    return " and ".join(parts)


def show_metric(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if abs(value) < 10 else f"{value:.4g}"


def show_metrics(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{clipped(name, 40)} {show_metric(value)}" for name, value in metrics.items())


def show_row_saving(row: Version) -> str:
    """Writes a version's saving against its rival."""
    return show_saving(row.saving.mean, row.objective.measure) if row.saving and row.objective else "-"


def show_row_score(row: Version) -> str:
    """Writes a version's score, marked as partial if it was stopped early."""
    return show_score(row.combined_score) + " (partial)" * row.is_partial


def show_comparison(row: Version) -> str:
    """Returns its difference from the version that it raced."""
    if row.gain is None:
        return "-"
    return f"{show_delta(row.gain)} against {row.rival}" + " (outdated)" * row.race_outdated


def show_search_record(row: Version) -> str:
    return "-" if row.search_won is None else f"{row.search_won:,} won, {row.search_lost:,} lost"


def show_reason(row: Version) -> str:
    """Writes a verdict's reason, to follow `show_verdict`, which has named overfitting already."""
    return row.reason.removeprefix("overfitting: ")


def show_verdict(row: Version) -> str:
    words = ["undecided" if row.undecided else row.verdict.replace("_", " ")]
    if row.regression:
        words.append("regression")
    if row.overfit:
        words.append("overfitting")
    if row.outdated:
        words.append("outdated score")
    return ", ".join(words)


def show_inputs(counts: Mapping[str, int]) -> str:
    opened, sealed = counts.get("open", 0), counts.get("sealed", 0)
    return f"Unlabelled inputs: {opened:,} open to proposers, {sealed:,} sealed for a review."


def show_update(update: Update) -> str:
    parts = []
    for name, changes in (("tasks", update.tasks), ("inputs", update.inputs)):
        if counts := [f"{count:,} {what}" for what, count in changes if count]:
            parts.append(f"{name} ({', '.join(counts)})")
    if update.scorer_changed:
        parts.append("the scorer")
    if update.harness_changed:
        parts.append("your harness")
    if update.settings:
        parts.append(f"settings ({', '.join(update.settings)})")
    return f"Changed: {', '.join(parts)}." if parts else "There is nothing to take in."


def without_binary(value: Json) -> Json:
    """Returns the same text or JSON, with a short stand-in for each run of base64 or binary data."""
    if isinstance(value, dict):
        return {name: without_binary(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [without_binary(part) for part in value]
    if not isinstance(value, str):
        return value
    return _BINARY.sub(lambda found: _stand_in("binary data", found[0]), _ENCODED.sub(_for_encoded, value))


def _for_encoded(found: re.Match[str]) -> str:
    if found["kind"]:
        return _stand_in(f"{found['kind']} in base64", found[0].partition(",")[2])
    # A long number, a DNA sequence or a list of paths is text.
    is_mixed = all(re.search(kind, found[0]) for kind in ("[a-z]", "[A-Z]", "[0-9]"))
    is_even = len({len(line) for line in found[0].split()[:-1]}) <= 1
    return _stand_in("base64", found[0]) if is_mixed and is_even else found[0]


def _stand_in(kind: str, data: str) -> str:
    """Describes left-out data. The checksum tells whether two places hold the same."""
    return f"[{kind}, {len(data):,} characters, #{zlib.crc32(data.encode(errors='replace')):08x}]"
