"""Finds the keys in an environment, and takes them out of whatever is passed on or stored."""

import json
import re
from collections.abc import Iterable, Mapping

from evolver.types.base import Json

MASK = "[masked]"
SHORTEST = 8
"""Anything shorter is a placeholder such as `ollama`, and masking it would damage real text."""

_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)


def secrets_in(environ: Mapping[str, str]) -> set[str]:
    return {value.strip() for name, value in environ.items() if _NAME.search(name)}


class Mask:
    def __init__(self, secrets: Iterable[str]) -> None:
        plain = {secret for secret in secrets if len(secret) >= SHORTEST}
        forms = plain | {json.dumps(secret)[1:-1] for secret in plain}
        self._secrets = sorted(forms, key=len, reverse=True)

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return text

    def data(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret.encode(errors="replace"), MASK.encode())
        return data

    def value(self, value: Json) -> Json:
        """A copy that is safe to store: no secret, and no text that UTF-8 cannot hold."""
        if isinstance(value, str):
            return self.text(value if value.isascii() else value.encode(errors="replace").decode())
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        return value
