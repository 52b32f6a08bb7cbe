"""Finds which labels a reply gives, as against those that it only mentions on the way."""

import unicodedata
from collections.abc import Mapping
from typing import NamedTuple

import regex

_FLAGS = regex.V1 | regex.IGNORECASE
_MAX_LENGTH = 20_000
_NEARBY = 60
# Chinese, Japanese and Thai put no space between words.
_LETTER = r"[[\p{L}\p{M}\p{N}]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]]"
_STARTS = rf"(?:(?<!{_LETTER}[-_'’]?|\d[.,](?=\d))|(?!{_LETTER}))"
_ENDS = rf"(?:(?![-_'’]?{_LETTER}|(?<=\d)[.,]\d)|(?<!{_LETTER}))"
_SEPARATOR = regex.compile(r"(?<=[^\W_])[\s_-]+(?=[^\W_])")

_DECOR = r"""[\s*_`"'“”‘’(\[{$]*(?:\\text\w*\{)?"""
_ANNOUNCED = regex.compile(
    r"(?r)(?:\b(?:answer|label|category|class|classification|choice|verdict|correct option)[*_\"]*"
    rf"(?: (?:is|would be)\b:?| ?[:=])|\\boxed|<answer>|####|答案[是：:]){_DECOR}(?:option {_DECOR})?$",
    _FLAGS,
)
_BOLD = regex.compile(r"(?r)\*\*[(\"]?(?:option )?$", _FLAGS)
_DENIED = regex.compile(
    rf"(?r)(?:\b(?:not|neither|nor|rather than|instead of|out of)|n['’]t) (?:an? |be )?{_DECOR}$", _FLAGS
)
_STARTS_LINE = regex.compile(r"(?r)(?:\A|\n)[^\w\n]*(?:\d+[.)] )?[^\w\n]*$")
_STANDS_ALONE = regex.compile(r"""[*_`"'”’\]}]*(?:[.,:;!)。，]| [-–—(]| *\n| *$)""")
_ENDS_LINE = regex.compile(r"[^\w\n]*(?:\n|$)")
_JOINED = regex.compile(r"[^\w\n.!:;]*|\W*(?:(?:or|and|maybe|possibly|perhaps|also|option)\W+)+", _FLAGS)
_IN_A_PHRASE = regex.compile(
    r"(?:no|a|i)(?:['’]\w| "
    r"(?!(?:or|and|is|because|since|as|but|it|the|this|that|they|there|i|we|he|she)\b)\w)",
    _FLAGS,
)
"""As in "no idea", "a dog" and "I think"."""


class _Mention(NamedTuple):
    label: str
    start: int
    end: int


def name_key(name: str) -> str:
    """Returns a key that is equal for `card_arrival` and `Card arrival.`"""
    spaced = _SEPARATOR.sub(" ", unicodedata.normalize("NFC", name).casefold())
    return " ".join(spaced.split()).rstrip(".") or name


class LabelFinder:
    """`names` leads from the `name_key` of each way to write a label to that label."""

    def __init__(self, names: Mapping[str, str]) -> None:
        self._names = names
        longest_first = sorted(filter(str.strip, names), key=len, reverse=True)
        any_name = "|".join(r"[\s_-]+".join(map(regex.escape, name.split())) for name in longest_first)
        self._pattern = regex.compile(rf"{_STARTS}(?:{any_name}){_ENDS}", _FLAGS)

    def named(self, text: str) -> str | None:
        """The label, if the text is nothing else."""
        return self._names.get(name_key(text)) or self._names.get(name_key(text.strip("*`\"'()[].! \n")))

    def given(self, reply: str) -> list[str]:
        """Returns the labels that are announced ("Answer: B"), or bold, or open the reply, or else all."""
        if label := self.named(reply):
            return [label]
        text = unicodedata.normalize("NFC", reply[-_MAX_LENGTH:])
        runs = _runs(text, self._mentions(text))
        chosen = (
            [run for run in runs if _follows(_ANNOUNCED, text, run[0])]
            or [run for run in runs if any(_follows(_BOLD, text, mention) for mention in run)]
            or _opening(text, runs)
            or runs
        )
        return list(dict.fromkeys(mention.label for run in chosen for mention in run))

    def _mentions(self, text: str) -> list[_Mention]:
        mentions = []
        for match in self._pattern.finditer(text):
            name = match[0]
            mention = _Mention(self._names.get(name_key(name), ""), *match.span())
            if not mention.label or _follows(_DENIED, text, mention):
                continue
            if name.lower() in ("no", "a", "i") and _IN_A_PHRASE.match(text, mention.start):
                continue
            is_small_letter = len(name) == 1 and name.islower()
            if is_small_letter and not (
                text.startswith(")", mention.end) or _follows(_ANNOUNCED, text, mention)
            ):
                continue
            mentions.append(mention)
        return mentions


def _follows(pattern: "regex.Pattern[str]", text: str, mention: _Mention) -> bool:
    return bool(pattern.match(text, max(0, mention.start - _NEARBY), mention.start))


def _runs(text: str, mentions: list[_Mention]) -> list[list[_Mention]]:
    """Mentions that are listed together, as in "A or B", count together."""
    runs: list[list[_Mention]] = []
    for mention in mentions:
        has_own_line = _follows(_STARTS_LINE, text, mention) and _ENDS_LINE.match(text, mention.end)
        gap = text[runs[-1][-1].end : mention.start] if runs else ""
        if runs and (_JOINED.fullmatch(gap) or (has_own_line and not any(map(str.isalpha, gap)))):
            runs[-1].append(mention)
        else:
            runs.append([mention])
    return runs


def _opening(text: str, runs: list[list[_Mention]]) -> list[list[_Mention]]:
    """Returns the labels that stand alone, if one opens the reply as in "Yes, since ..."."""
    if not runs or any(map(str.isalnum, text[: runs[0][0].start])):
        return []
    alone = [run for run in runs if _STANDS_ALONE.match(text, run[-1].end) and _starts_sentence(text, run[0])]
    return alone if runs[0] in alone else []


def _starts_sentence(text: str, mention: _Mention) -> bool:
    before = text[max(0, mention.start - _NEARBY) : mention.start].rstrip(" *(")
    return before.endswith((".", ";", "!", "?")) or _follows(_STARTS_LINE, text, mention)
