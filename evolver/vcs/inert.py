"""Keeps quoted text from acting as a command to a git host or a CI service.

Git has no escapes, so the one character that makes each command gives way to its full-width form.
"""

import regex

_COMMANDS = regex.compile(
    r"""
      \#(?=\d) | (?<=\bgh)-(?=\d)                                      # an issue
    | (?<=/(?:issues|pulls?|discussions|merge_requests|work_items))/(?=\d)
    | (?<=\b(?:clos|fix|resolv|implement)\w{0,3}:?\s(?-i:[A-Z][A-Z0-9]{1,9}))-(?=\d)  # one in a tracker
    | \[(?=[^\[\]\n]{0,40}(?<![a-z])(?:skip|ci|no[ _-]?ci)(?![a-z])[^\[\]\n]{0,40}\])  # [skip ci] and its kin
    | (?<=\bno)_(?=ci\b)
    | (?<=-by|\b(?:skip-checks|request-checks|on-behalf-of|change-id|release-as|breaking[ -]change)\s?):
    """,
    regex.IGNORECASE | regex.VERBOSE,
)
_LINKS = regex.compile(r"(?<![a-z0-9])@(?=\w)|#(?=\w)|!(?=\d)|:(?=//)", regex.IGNORECASE)


def inert_code(text: str) -> str:
    """Closes no issue, skips no build and holds no trailer. Decorators and addresses stay as they are."""
    return _COMMANDS.sub(_full_width, text)


def inert(text: str) -> str:
    """Does what `inert_code` does, and keeps the text from mentioning anybody or linking anywhere."""
    return _LINKS.sub(_full_width, inert_code(text))


def _full_width(mark: "regex.Match[str]") -> str:
    return chr(ord(mark[0]) + 0xFEE0)
