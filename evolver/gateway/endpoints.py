"""Model servers beside the three providers: Azure OpenAI, OpenRouter, and those that `--upstream` names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from evolver.errors import InputError
from evolver.gateway.providers import WITHHELD, Upstream, basic_login, header_value, split_login
from evolver.secrets import could_be_secret

AZURE = "azure"
OPENROUTER_VARIABLE = "OPENROUTER_API_BASE"
OPENROUTER_KEYS = ("OPENROUTER_API_KEY", "OR_API_KEY")

_AZURE_KEYS = ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_KEY", "AZURE_OPENAI_AD_TOKEN")
_KNOWN = {
    "AZURE_OPENAI_ENDPOINT": (AZURE, _AZURE_KEYS),
    "AZURE_API_BASE": (AZURE, ("AZURE_API_KEY", *_AZURE_KEYS, "AZURE_AD_TOKEN")),
    OPENROUTER_VARIABLE: ("openrouter", OPENROUTER_KEYS),
}
"""By the variable that holds its URL: the provider, and its key variables. LiteLLM reads the last two."""

_URL_ENDING = re.compile(r"(API_)?(BASE_?URL|BASE|ENDPOINT(_URL)?|URL|URI|HOST)$", re.IGNORECASE)
_KEY_ENDINGS = ("API_KEY", "KEY", "API_TOKEN", "AUTH_TOKEN", "TOKEN")
_API_PATH = re.compile(
    r"(/openai)?(/v\d\w*)?(/openai)?(/deployments/[^/]+)?"
    r"((/chat)?/completions|/embeddings|/responses|/messages|/models/[^/]+:\w+)?/?$"
)
_PROVIDER_KEYS = {
    "authorization": "OPENAI_API_KEY",
    "api-key": "OPENAI_API_KEY",
    "x-api-key": "ANTHROPIC_API_KEY",
    "x-goog-api-key": "GEMINI_API_KEY",
}
"""What the SDK that uses each header sends when it is given a URL and no key."""


@dataclass(frozen=True)
class Endpoint(Upstream):
    """Its API is not known beforehand, so a request keeps its own path and its own way to send a key."""

    url_variable: str
    api_path: str
    """The end of the user's URL, such as `/v1`. It stays in the harness's, which may look at it."""
    own_keys: Mapping[str, str] = field(repr=False)
    """By variable."""

    def env(self, gateway_url: str, token: str) -> dict[str, str]:
        # The URL carries the token, since the harness may sign in by itself, as with Microsoft Entra ID.
        url = f"{gateway_url}/{token}/{self.url_variable}{self.api_path}"
        return {self.url_variable: url} | {name: f"{token}.{name}" for name in self.own_keys}


def find_endpoints(environ: Mapping[str, str], named: Iterable[str] = ()) -> dict[str, Endpoint]:
    """By the variable that holds the URL. `named` are those of `--upstream`."""
    wanted = dict(_KNOWN)
    for variable in named:
        if variable not in WITHHELD:
            wanted.setdefault(variable, (variable, _key_variables(variable)))
    return {
        variable: _endpoint(variable, provider, key_variables, environ)
        for variable, (provider, key_variables) in wanted.items()
        if _is_url(environ.get(variable, ""))
    }


def require_urls(environ: Mapping[str, str], named: Iterable[str]) -> None:
    for variable in named:
        if not re.fullmatch(r"\w+", variable, re.ASCII):
            raise InputError(
                "--upstream takes the name of a variable, not a URL or a value.",
                "Have the harness read the URL from a variable, and name that: --upstream LLM_BASE_URL",
            )
        if not _is_url(environ.get(variable, "")):
            problem = "holds no http:// or https:// URL" if environ.get(variable) else "is not set"
            raise InputError(
                f"{variable}, which --upstream names, {problem}.",
                "Set it to the model server's base URL, in your shell or in .env. "
                "After `init`, the name is in run.upstreams in .harness-evolver/config.json.",
            )


def endpoint_keys(upstreams: Iterable[Upstream]) -> dict[str, str]:
    """By variable."""
    endpoints = [upstream for upstream in upstreams if isinstance(upstream, Endpoint)]
    return {name: key for endpoint in endpoints for name, key in endpoint.own_keys.items()}


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text.strip())
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname)


def _key_variables(url_variable: str) -> tuple[str, ...]:
    """GROQ_BASE_URL goes with GROQ_API_KEY."""
    stem = _URL_ENDING.sub("", url_variable).rstrip("_")
    if not stem:
        return ("API_KEY",)
    return tuple(f"{stem}_{ending}" for ending in _KEY_ENDINGS)


def _endpoint(
    variable: str, provider: str, key_variables: Sequence[str], environ: Mapping[str, str]
) -> Endpoint:
    url, login = split_login(environ[variable].strip())
    parts = urlsplit(url)
    root = _API_PATH.sub("", parts.path, count=1)
    api_path = parts.path.removeprefix(root)
    if parts.query:
        api_path += f"?{parts.query}"
    own_keys = _own_keys(key_variables, environ)
    credentials = _credentials(own_keys, environ)
    keys = {*own_keys.values(), *(value.removeprefix("Bearer ") for value in credentials.values())}
    if login:
        credentials["authorization"] = basic_login(login)
    return Endpoint(
        provider=provider,
        url=f"{parts.scheme}://{parts.netloc}{root}",
        credentials=credentials,
        keys=tuple(sorted(keys)),
        key_variables=tuple(own_keys) or (variable,),
        url_variable=variable,
        api_path=api_path,
        own_keys=own_keys,
    )


def _own_keys(key_variables: Sequence[str], environ: Mapping[str, str]) -> dict[str, str]:
    """With every other variable that holds one of them."""
    values = {name: value.strip() for name, value in environ.items() if name not in WITHHELD}
    keys = {name: values[name] for name in key_variables if values.get(name)}
    secrets = set(filter(could_be_secret, keys.values()))
    return keys | {name: value for name, value in values.items() if value in secrets and name.isidentifier()}


def _credentials(own_keys: Mapping[str, str], environ: Mapping[str, str]) -> dict[str, str]:
    """For a request that brings the token from a provider's key variable."""
    credentials = {}
    for header, variable in _PROVIDER_KEYS.items():
        key = next(iter(own_keys.values()), environ.get(variable, "").strip())
        if key:
            credentials[header] = header_value(header, key)
    return credentials
