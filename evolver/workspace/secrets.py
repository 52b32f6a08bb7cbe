"""Keeps the user's keys out of every stored file."""

import json
import re
from collections.abc import Iterable, Mapping

MASKED = "[masked]"
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)(_|$)", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")


class Mask:
    """Replaces known values only: a pattern for "looks like a key" would also change right answers."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        forms = {form for secret in secrets if secret for form in (secret, json.dumps(secret)[1:-1])}
        self._secrets = sorted(forms, key=len, reverse=True)
        self._encoded = [secret.encode(errors="backslashreplace") for secret in self._secrets]

    @classmethod
    def of(cls, environ: Mapping[str, str]) -> "Mask":
        named = [value for name, value in environ.items() if _SECRET_NAME.search(name)]
        in_urls = [found for value in environ.values() for found in _URL_PASSWORD.findall(value)]
        return cls(value for value in named + in_urls if _could_be_secret(value))

    def plus(self, secret: str) -> "Mask":
        return Mask([*self._secrets, secret])

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASKED)
        return text

    def data(self, data: bytes) -> bytes:
        for secret in self._encoded:
            data = data.replace(secret, MASKED.encode())
        return data


def _could_be_secret(value: str) -> bool:
    """Not a word, a number or a path: local servers take keys such as "ollama"."""
    plain = (value.isalpha() and len(value) < 16) or value.replace(".", "").isdigit()
    return len(value) >= 8 and not plain and not value.startswith(("/", "~"))
