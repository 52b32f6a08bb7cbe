"""Decodes a text file, whichever program saved it."""

import re
from typing import NamedTuple

from evolver.errors import InputError

# chardet gives the names of UTF-16 and UTF-32 without a byte order only when it sees a mark.
_CERTAIN = ("utf-8", "utf-8-sig", "utf-16", "utf-32")
# Given all that it knows, chardet takes common encodings for rare ones on a few lines.
# With cp850 among these, it misreads ordinary Windows-1252 exports.
_GUESSES = (
    *("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
    *("mac-roman", "cp866", "koi8-r", "cp932", "euc_jis_2004", "gb18030", "big5hkscs", "cp949"),
)
_FIX = "name its encoding with `init --encoding NAME`, or save it as UTF-8."


class Decoded(NamedTuple):
    text: str
    """Every line end is `\\n`."""
    warnings: list[str]


def decode(data: bytes, name: str, encoding: str | None = None) -> Decoded:
    """Decodes a file. Without an `encoding` it is detected, with a warning where that is a guess."""
    # Measured: chardet triples the time for 10,000 small files, and calls UTF-8 that starts "BM" an image.
    used = encoding or ("utf-8" if is_utf8(data) else _detect(data))
    if used is None or _full_of_nuls(text := _text(data, name, used)):
        raise InputError(f"{name} is not a text file, or does not look like one.", f"If it is text, {_FIX}")
    warnings = []
    if not encoding and used not in _CERTAIN:
        warnings.append(
            f"{name} is not UTF-8, so it was read as {used}, which gives {_telling_word(text)!r}. "
            f"If that is wrong, {_FIX}"
        )
    if "\x00" in text:
        text = text.replace("\x00", "")
        warnings.append(f"{name} holds NUL characters, which were left out.")
    return Decoded(text.replace("\r\n", "\n").replace("\r", "\n"), warnings)


def is_utf8(data: bytes) -> bool:
    """Says whether the bytes are UTF-8. UTF-16 without a mark can pass for it, but is full of NULs."""
    try:
        return not _full_of_nuls(data.decode("utf-8"))
    except UnicodeDecodeError:
        return False


def _detect(data: bytes) -> str | None:
    import chardet

    return chardet.detect(
        data, max_bytes=len(data), include_encodings=_CERTAIN + _GUESSES, compat_names=False
    )["encoding"]


def _text(data: bytes, name: str, encoding: str) -> str:
    try:
        return data.decode(encoding).lstrip("\ufeff").rstrip("\x00\x1a")
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, "replace")
        line = len(re.findall(r"\r\n?|\n", before)) + 1
        raise InputError(f"{name}, line {line}: this is not {encoding}.", f"Mend that line, {_FIX}") from None
    except (LookupError, ValueError):
        raise InputError(
            f"Cannot read {name}: there is no text encoding named {encoding!r}.",
            "Give --encoding a name such as utf-8, utf-16, cp1252, mac-roman or shift-jis.",
        ) from None


def _full_of_nuls(text: str) -> bool:
    return text.rstrip("\x00\x1a").count("\x00") > max(3, len(text) / 1000)


def _telling_word(text: str) -> str:
    """Returns the word around the longest run outside ASCII, since a shorter one may look right."""
    run = max(re.finditer(r"[^\x00-\x7f]+", text), key=lambda found: len(found[0]), default=None)
    start = max(0, run.start() - 15) if run else 0
    words = re.findall(r"[\w\x80-\U0010ffff]+", text[start : start + 30])
    return max(words, key=lambda word: len(word.encode()) - len(word), default="")
