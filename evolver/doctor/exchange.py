"""A request to a scripted model and its reply, whatever the provider's format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from evolver.types.base import Json

ProviderName: TypeAlias = Literal["anthropic", "openai", "gemini"]


@dataclass(frozen=True)
class ModelRequest:
    provider: ProviderName
    path: str
    model: str
    system: str
    text: str
    """All that the user said."""
    tools: list[str]
    tool_results: list[str]
    """Those of the conversation so far."""
    body: Json
    headers: Mapping[str, str]
    """With lower-case names."""


class Call(NamedTuple):
    """A tool call. Text in place of arguments is the input of a free-form tool."""

    name: str
    arguments: Json


@dataclass(frozen=True)
class Reply:
    text: str = ""
    """With an error status, the error's message."""
    tool_calls: Sequence[Call] = ()
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    delay_sec: float = 0.0
    input_tokens: int = 100
    output_tokens: int = 20
    model: str | None = None
    """The snapshot that it names, if that is not the model that was asked for."""
