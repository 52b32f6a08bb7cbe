"""Chooses the provider, the API and the model that the built-in agent calls."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

from evolver.backends.user_config import only
from evolver.gateway.providers import PROVIDERS

ModelApi: TypeAlias = Literal["anthropic", "chat", "responses", "gemini"]

DEFAULT_MODELS = {"anthropic": "claude-sonnet-5-5", "responses": "gpt-6.1-sol", "gemini": "gemini-3.8-flash"}
MAX_TOKENS = 16_384
"""Anthropic's API takes no request without an output limit."""
NO_PROVIDER = "Set ANTHROPIC_API_KEY, OPENAI_API_KEY, GEMINI_API_KEY or a local server's OPENAI_BASE_URL."


class ModelRoute(NamedTuple):
    provider: str
    api: ModelApi
    model: str | None
    """None means the only one that the server lists."""


def route_model(model: str | None, environ: Mapping[str, str], *, with_gemini: bool = False) -> ModelRoute:
    """Returns where calls to `model` go. A name may start with a provider and a colon to settle that."""
    providers = [name for name in PROVIDERS if with_gemini or name != "gemini"]
    has_own_server = bool(only(environ, PROVIDERS["openai"].url_variables))
    provider, _, name = (model or "").partition(":")
    if provider not in providers:
        name = model or ""
        set_up = [each for each in providers if only(environ, PROVIDERS[each].variables)]
        provider = _provider_for(name, set_up, has_own_server)
    api: ModelApi = "responses"
    if provider == "anthropic":
        api = "anthropic"
    elif provider == "gemini":
        api = "gemini"
    elif has_own_server:
        api = "chat"
    return ModelRoute(provider, api, name or DEFAULT_MODELS.get(api))


def _provider_for(model: str, set_up: list[str], has_own_server: bool) -> str:
    if set_up == ["gemini"] or ("gemini" in set_up and model.startswith("gemini") and not has_own_server):
        return "gemini"
    if "anthropic" in set_up and ("openai" not in set_up or not model or model.startswith("claude")):
        return "anthropic"
    return "openai"
