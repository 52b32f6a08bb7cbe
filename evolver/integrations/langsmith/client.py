"""The user's LangSmith account, and a client for it that starts no thread and prints nothing."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from evolver.config import LangSmithConfig

if TYPE_CHECKING:
    from langsmith import Client

_HOSTED = "https://api.smith.langchain.com"
_TIMEOUT_MS = (5_000, 30_000)
_CAUSES = {
    "LangSmithAuthError": "it refused the key",
    "LangSmithConnectionError": "there is no connection",
    "LangSmithRateLimitError": "its rate limit is reached",
    "LangSmithRequestTimeout": "it timed out",
    "ReadTimeout": "it timed out",
}


@dataclass(frozen=True)
class Account:
    key: str = field(repr=False)
    endpoint: str
    workspace: str | None

    def env(self) -> dict[str, str]:
        env = {"LANGSMITH_API_KEY": self.key, "LANGSMITH_ENDPOINT": self.endpoint}
        if self.workspace:
            env["LANGSMITH_WORKSPACE_ID"] = self.workspace
        return env

    def client(self, on_error: Callable[[Exception], None] | None = None) -> "Client":
        """`on_error` hears of failed uploads, which the SDK does not raise."""
        from langsmith import Client

        logger = logging.getLogger("langsmith")
        if not logger.handlers:
            logger.addHandler(logging.NullHandler())
        return Client(
            self.endpoint,
            api_key=self.key,
            workspace_id=self.workspace,
            timeout_ms=_TIMEOUT_MS,
            auto_batch_tracing=False,
            omit_traced_runtime_info=True,
            tracing_mode="langsmith",
            tracing_error_callback=on_error,
        )


def find_account(config: LangSmithConfig, environ: Mapping[str, str]) -> Account | None:
    def setting(name: str) -> str:
        return (environ.get(f"LANGSMITH_{name}") or environ.get(f"LANGCHAIN_{name}", "")).strip()

    key = environ.get(config.api_key_env, "").strip() or setting("API_KEY")
    return Account(key, setting("ENDPOINT") or _HOSTED, setting("WORKSPACE_ID") or None) if key else None


def cause_of(error: BaseException) -> str:
    """A few words. The SDK's own messages run to a screen, and quote part of the key."""
    if known := _CAUSES.get(type(error).__name__):
        return known
    cause: BaseException | None = error
    while cause:
        if status := getattr(getattr(cause, "response", None), "status_code", None):
            return f"it answered {status}"
        cause = cause.__cause__ or cause.__context__
    return "its answer could not be read"
