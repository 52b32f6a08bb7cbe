"""What the user's own LangSmith variables allow to be sent."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from evolver.errors import InputError
from evolver.types.runs import Program
from evolver.wording import clipped

FAMILIES = ("LANGSMITH", "LANGCHAIN")
"""Each variable has a name in both. The SDK reads the first that is set."""
SWITCHES = ("TRACING", "TRACING_V2")
_PARTS = ("inputs", "outputs", "metadata")
_CODE = re.compile(r"\.(py|[cm]?[jt]s|[jt]sx|sh|go|java|kt)$")
_OWN_TRACING = re.compile(rb"langsmith|LangChainTracer|LANGCHAIN_(HIDE|TRACING)", re.IGNORECASE)


@dataclass(frozen=True)
class TracingSettings:
    hidden: frozenset[str] = frozenset()
    """Of `inputs`, `outputs` and `metadata`."""
    share: float = 1.0
    """Of the task runs that are sent."""


def read_tracing_settings(environ: Mapping[str, str]) -> TracingSettings | None:
    """Returns None unless they send traces to LangSmith. Where two disagree, the one that sends less wins."""
    switches = {value for name in SWITCHES for value in values_of(name, environ)}
    if switches != {"true"} or _traces_go_elsewhere(environ):
        return None
    share = min(map(_share, values_of("TRACING_SAMPLING_RATE", environ)), default=1.0)
    if share == 0:
        return None
    hidden = [part for part in _PARTS if _is_on(f"HIDE_{part.upper()}", environ)]
    return TracingSettings(frozenset(hidden), share)


def values_of(name: str, environ: Mapping[str, str]) -> list[str]:
    """Returns those of a variable and its twin that are set."""
    values = (environ.get(f"{family}_{name}", "").strip() for family in FAMILIES)
    return [value for value in values if value]


def controls_its_traces(program: Program) -> bool:
    """Says whether the code uses LangSmith itself, and so may hide text in ways that no variable shows."""
    files = (program.folder / name for name in program.files if _CODE.search(name))
    return any(_OWN_TRACING.search(file.read_bytes()) for file in files)


def _traces_go_elsewhere(environ: Mapping[str, str]) -> bool:
    to_collector = "otel" in map(str.lower, values_of("TRACING_MODE", environ))
    return to_collector or _is_on("OTEL_ONLY", environ) or bool(values_of("RUNS_ENDPOINTS", environ))


def _is_on(name: str, environ: Mapping[str, str]) -> bool:
    return any(value.lower() in ("true", "1") for value in values_of(name, environ))


def _share(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise InputError(
        f"LANGSMITH_TRACING_SAMPLING_RATE, or its LANGCHAIN_ twin, is {clipped(text)}.",
        "Give it a number from 0 to 1, such as 0.25, in your shell or in .env.",
    )
