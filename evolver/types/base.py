"""The base of every stored or shared type."""

from datetime import UTC, datetime
from typing import Any, TypeAlias

from pydantic import BaseModel, ConfigDict

Json: TypeAlias = Any
"""Any JSON value. Not validated again: it is checked once, where it is parsed."""


class Frozen(BaseModel):
    # Deferred, so that a command pays only for the types that it uses.
    model_config = ConfigDict(frozen=True, defer_build=True)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
