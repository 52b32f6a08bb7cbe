"""What is known of the requests to one model, to tell a fault of one request from an outage.

A control is another request that was sent after a failure, and answered. A request is to blame once its
failures and controls have alternated often enough. An outage that has just ended cannot look like that.
"""

import asyncio
import math
import time
from dataclasses import dataclass

from evolver.gateway.faults import Suspicion
from evolver.gateway.routes import ApiCall

_PLAIN_TRIES: dict[Suspicion, int] = {"refusal": 0, "error": 2, "overload": 4}
"""Failures that are only tried again, since most such faults pass."""
_CONTROLS: dict[Suspicion, int] = {"refusal": 2, "error": 5, "overload": 8}
_SHAKY_SEC = 60.0
"""For this long after a fault has passed by itself, an error needs as much evidence as an overload."""


@dataclass
class _Suspect:
    failures: int = 0
    controls: int = 0
    controlled_at: float = -math.inf


class Blame:
    """For one upstream, key, route and model. Requests go by their digests. Lives on the event loop."""

    def __init__(self) -> None:
        self.smallest: ApiCall | None = None
        """The smallest answered request that is harmless to send again."""
        self.canary_turn = asyncio.Lock()
        self._smallest_size = 0
        self._suspects: dict[str, _Suspect] = {}
        self._failed_at: dict[str, float] = {}
        self._answered = -math.inf
        """When the newest answered request was sent."""
        self._recovered_at = -math.inf
        self._canary = (-math.inf, False)
        """When the last one was sent, and whether it was answered."""

    @property
    def has_suspects(self) -> bool:
        return bool(self._suspects)

    def is_suspect(self, request: str) -> bool:
        return request in self._suspects

    def answered(self, sent_at: float) -> None:
        self._answered = max(self._answered, sent_at)

    def is_smallest(self, size: int) -> bool:
        return self.smallest is None or size < self._smallest_size

    def keep_smallest(self, call: ApiCall, size: int) -> None:
        self.smallest, self._smallest_size = call, size

    def recovered(self, request: str) -> None:
        self._failed_at.pop(request, None)
        if self._suspects.pop(request, None):
            self._recovered_at = time.monotonic()

    def failed(self, request: str) -> None:
        self._failed_at[request] = time.monotonic()
        self._suspects.setdefault(request, _Suspect()).failures += 1

    def wants_control(self, request: str, suspicion: Suspicion) -> bool:
        return self._suspects[request].failures > _PLAIN_TRIES[suspicion]

    def others_answered(self, request: str, since: float) -> bool:
        """Only if no other failed: where many fail at random, some are always answered."""
        others_failed = any(at > since for other, at in self._failed_at.items() if other != request)
        return self._answered > since and not others_failed

    def canary_since(self, since: float) -> bool | None:
        """Whether it was answered. None if there was none."""
        sent_at, answered = self._canary
        return answered if sent_at > since else None

    def canary_ended(self, sent_at: float, *, answered: bool) -> None:
        self._canary = (sent_at, answered)
        if not answered:
            self.smallest = None

    def control_failed(self, request: str) -> None:
        if suspect := self._suspects.get(request):
            suspect.controls = 0

    def convicts(self, request: str, suspicion: Suspicion, sent_at: float) -> bool:
        """Counts a control for the failed attempt that was sent at `sent_at`."""
        suspect, now = self._suspects.get(request), time.monotonic()
        if suspect is None:  # An identical request was answered meanwhile.
            return False
        if sent_at > suspect.controlled_at:  # Identical requests that fail together count once.
            suspect.controls += 1
            suspect.controlled_at = now
        if suspicion == "error" and now < self._recovered_at + _SHAKY_SEC:
            suspicion = "overload"
        return suspect.controls >= _CONTROLS[suspicion]
