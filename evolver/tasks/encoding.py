"""Decodes a text file, whichever program saved it."""

import codecs
import re
from typing import NamedTuple

from evolver.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_SAVE = "Save it as UTF-8."
_SAMPLE_BYTES = 100_000

# charset-normalizer cannot tell these apart on a few accents, but the letters of a language can.
_LATIN = {
    "cp1252": ("àâæçéèêëîïôœùûüäöß", "áéíóúñüçãõâêôàèìòïºª", "åäöæøéü"),
    "cp1250": ("ąćęłńóśźż", "áäčďéěíĺľňóôřšťúůýž", "áéíóöőúüű", "ăâîşţ", "čćđšž"),
    "cp1254": ("çğıİöşüâî",),
    "mac_roman": ("àâæçéèêëîïôœùûüäöß", "áéíóúñüçãõâêôàèìòïºª", "åäöæøéü"),
    "cp850": ("àâæçéèêëîïôùûüäöß", "áéíóúñüçãõâêôàèìòïºª", "åäöæøéü"),
}
_OTHER = ["cp1251", "koi8_r", "cp866", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "euc_jp"]
_OTHER += ["gb18030", "cp950", "cp949"]
# On a few lines it also confuses these, which the share of their commonest characters settles.
_EAST_ASIAN = (
    ("cp932", "[ぁ-ん]", 0.2),
    ("euc_jp", "[ぁ-ん]", 0.2),
    ("euc_kr", "[가-힣]", 0.9),
    ("gb2312", "[一-鿿]", 0.7),
)
_WIDER = {"euc_kr": "cp949", "gb2312": "gb18030"}
_SIGNS = "€£¥¢§©®™°±×÷²³µ½¼¾·•…–—‘’“”„«»¿¡´\xa0"


class Decoded(NamedTuple):
    text: str
    """Every line end is `\\n`."""
    warnings: list[str]


def decode(data: bytes, name: str) -> Decoded:
    encoding = _declared(data) or "utf-8"
    warnings = []
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if _declared(data) or _mostly_utf8(data):
            line = data[: error.start].decode(encoding, "replace").count("\n") + 1
            raise InputError(
                f"{name}, line {line}: this is not {encoding.upper()} like the rest.", _SAVE
            ) from None
        encoding = _guess(data, name)
        text = data.decode(encoding, "replace")
        word = re.search(r"\w{0,15}[^\x00-\x7f]\w{0,15}", text)
        warnings.append(
            f"{name} is not UTF-8, so it was read as {encoding}, which gives {word and word[0]!r}. "
            "If that is wrong, save it as UTF-8."
        )
    text = text.lstrip("\ufeff").rstrip("\x00\x1a")
    if text.count("\x00") > max(3, len(text) / 1000):
        raise InputError(f"{name} is not a text file.", "Save the tasks as CSV, JSONL, YAML or xlsx.")
    if "\x00" in text:
        text = text.replace("\x00", "")
        warnings.append(f"{name} holds NUL characters, which were left out.")
    return Decoded(text.replace("\r\n", "\n").replace("\r", "\n"), warnings)


def _declared(data: bytes) -> str | None:
    """By a byte-order mark, or by the zero bytes of UTF-16 without one."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    head = data[:400]
    even, odd = head[::2].count(0), head[1::2].count(0)
    if abs(even - odd) > len(head) / 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _mostly_utf8(data: bytes) -> bool:
    text = data.decode(errors="replace")
    broken = text.count("\ufffd")
    return len(text) - len(text.encode("ascii", "ignore")) - broken >= 2 * broken


def _guess(data: bytes, name: str) -> str:
    sample = b"\n".join(line for line in data.splitlines() if not line.isascii())[:_SAMPLE_BYTES]
    high = sum(byte > 127 for byte in sample)
    misfits, latin = min(((_misfits(sample, code), code) for code in _LATIN), key=lambda pair: pair[0])
    if misfits <= high / 5:
        return latin
    for encoding, common, share in _EAST_ASIAN:
        text = sample.decode(encoding, "replace")[:-1]
        if "\ufffd" not in text and len(re.findall(common, text)) > share * high / 2:
            return _WIDER.get(encoding, encoding)
    from charset_normalizer import from_bytes

    if best := from_bytes(sample.rpartition(b"\n")[0] or sample, cp_isolation=_OTHER + list(_LATIN)).best():
        return best.encoding
    raise InputError(f"{name} is not text in any common encoding.", _SAVE)


def _misfits(sample: bytes, encoding: str) -> int:
    """How many characters look wrong, in the language that fits best."""
    text = sample.decode(encoding, "replace")
    odd = re.findall(
        r"[^\x00-\x7f]{4,}"  # Latin scripts scatter their accents.
        r"|(?<=[a-z])[À-ÖØ-ÞŠŒŽŸ]"  # A capital inside a word.
        r"|(?<=[A-Za-z])[^\w\x00-\x7f’´–—…\xa0](?=[a-z])|[²³¹¼½¾](?=[a-z])",  # A sign inside a word.
        text,
    )
    foreign = min(
        len(re.findall(f"[^\\x00-\\x7f{letters}{letters.upper()}{_SIGNS}]", text))
        for letters in _LATIN[encoding]
    )
    return foreign + sum(map(len, odd))
