"""Options as people type them: on the command line, in `evolver.toml`, and in a project's stored flags."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_origin

from evolver.config import with_stored_direction
from evolver.options import CompareOptions, InitOptions
from evolver.types.hosts import host_pattern

_FLAGS = {
    "prices": "price",
    "hints": "hint",
    "allow_models": "allow-model",
    "allow_hosts": "allow-host",
    "block_hosts": "block-host",
    "checks": "check",
    "guards": "guard",
    "build_inputs": "build-input",
    "upstreams": "upstream",
    "input_fields": "input-field",
    "metadata_fields": "metadata-field",
    "file_fields": "file-field",
}


def flag_of(name: str) -> str:
    """Without its dashes."""
    return _FLAGS.get(name, name.replace("_", "-"))


def option_type(name: str) -> type:
    """`list` for a flag that can be given several times, and `str` for a path or a choice."""
    kind: Any = (InitOptions.__annotations__ | CompareOptions.__annotations__).get(name, str)
    origin: object = get_origin(kind)
    if origin in (Sequence, Mapping):
        return list
    return kind if kind in (bool, int, float) else str


def as_typed(name: str, value: Any) -> Any:
    """An option's value as its flag takes it: a number, true or false, a text or a list of texts."""
    if name == "prices":
        return [f"{model}={pair[0]:g}/{pair[1]:g}" for model, pair in value.items()]
    if name == "checks":
        return [
            f"{key}={check if isinstance(check, str) else json.dumps(check)}" for key, check in value.items()
        ]
    if isinstance(value, list | tuple):
        return [str(item) for item in value]
    return value if isinstance(value, int | float) else str(value)


def from_typed(name: str, value: Any) -> Any:
    """Undoes `as_typed`. Raises ValueError."""
    if name == "prices":
        return parse_prices(value)
    if name == "checks":
        return parse_checks(value)
    if name in ("allow_hosts", "block_hosts"):
        return list(parse_hosts(value))
    return value


def to_flags(options: Mapping[str, Any]) -> list[str]:
    """The command-line arguments that give these options."""
    words = []
    for name, value in options.items():
        flag, typed = flag_of(name), as_typed(name, value)
        if isinstance(typed, bool):
            words.append(f"--{flag}" if typed else f"--no-{flag}")
            continue
        for item in typed if isinstance(typed, list) else [typed]:
            words += [f"--{flag}", str(item)]
    return words


def from_flags(flags: Sequence[str]) -> dict[str, Any]:
    """Undoes `to_flags`, for the flags of `init`."""
    names = {f"--{flag_of(name)}": name for name in ("harness", *InitOptions.__annotations__)}
    typed: dict[str, Any] = {}
    words = iter(flags)
    for word in words:
        name = names.get(word) or names[word.replace("--no-", "--", 1)]
        kind = option_type(name)
        if kind is bool:
            typed[name] = word in names
        elif kind is list:
            typed.setdefault(name, []).append(next(words))
        else:
            typed[name] = kind(next(words))
    return {name: from_stored(name, value) for name, value in typed.items()}


def from_stored(name: str, typed: Any) -> Any:
    """Reads an option that a project has stored. Up to release 1.1, a guard with no bound meant a floor."""
    value = from_typed(name, typed)
    if name == "guards":
        return [text if set(text) & set("<>≥≤") else f"{text}>=baseline" for text in value]
    if name == "checks":
        return {key: with_stored_direction(check) for key, check in value.items()}
    return value


def parse_prices(texts: Iterable[str]) -> dict[str, tuple[float, float]]:
    prices = {}
    for text in texts:
        model, _, pair = text.rpartition("=")
        try:
            price_in, price_out = (float(part) for part in pair.split("/"))
        except ValueError:
            price_in = price_out = math.nan
        if not (model and 0 <= price_in < math.inf and 0 <= price_out < math.inf):
            raise ValueError(f"{text!r} is not MODEL=IN/OUT, such as gpt-4o-mini=0.15/0.60.")
        prices[model] = (price_in, price_out)
    return prices


def parse_hosts(texts: Iterable[str]) -> tuple[str, ...]:
    try:
        return tuple(map(host_pattern, texts))
    except ValueError as error:
        raise ValueError(f"{error}.") from None


def parse_checks(texts: Iterable[str]) -> dict[str, Any]:
    checks: dict[str, Any] = {}
    for text in texts:
        name, _, check = text.partition("=")
        if not (name and check.strip()) or " " in name or name in checks:
            raise ValueError(f'{text!r} is not NAME=CMD with a name of its own, such as tests="pytest -q".')
        try:
            checks[name] = json.loads(check) if check.lstrip().startswith('{"') else check
        except ValueError as error:
            raise ValueError(f"{name} starts like a JSON object, and is none: {error}.") from None
    return checks
