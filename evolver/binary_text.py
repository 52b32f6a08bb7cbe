"""Shortens base64 and binary data in text that people or proposers read."""

import re
import zlib

from evolver.types.base import Json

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


def without_binary(value: Json) -> Json:
    """The same text or JSON, with a short stand-in for each run of base64 or binary data."""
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
    """The checksum tells whether two places hold the same data."""
    return f"[{kind}, {len(data):,} characters, #{zlib.crc32(data.encode(errors='replace')):08x}]"
