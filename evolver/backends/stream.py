"""Follows an agent's events to their end, and ends an agent that will not stop."""

import contextlib
import re
import threading
import time
from collections.abc import Callable, Iterable

from pydantic_core import from_json

from evolver.backends.agent import Agent, Request
from evolver.backends.home import Home
from evolver.backends.transcript import Transcript
from evolver.sandbox.box import Finished, Process
from evolver.types.agents import AgentStop

GRACE_SEC = 3.0
"""How long an agent may take to exit, after its final event or an interrupt."""
TICK_SEC = 0.1
SHORTEST_SECRET = 20

_ESCAPE = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)


def read_line(agent: Agent, line: bytes, transcript: Transcript, secrets: Iterable[str] = ()) -> None:
    """A line that is no event, or no event that the agent knows, is ignored."""
    for secret in secrets:
        if len(secret) >= SHORTEST_SECRET:
            line = line.replace(secret.encode(errors="replace"), b"[masked]")
    # A CLI that cuts a long result can leave half of a surrogate pair, which no file could store.
    line = _ESCAPE.sub(lambda found: found[1] or rb"\ufffd", line)
    with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError):
        agent.read(from_json(line.decode(errors="replace"), allow_inf_nan=False), transcript)


class Follower:
    """One thread reads events, while another watches the clock and the login."""

    def __init__(self, agent: Agent, request: Request, home: Home, hopeless: Callable[[], bool]) -> None:
        self.transcript = Transcript()
        self.ended_for: AgentStop | None = None
        """Why evolver ended the agent, if it did."""
        self._agent = agent
        self._request = request
        self._home = home
        self._hopeless = hopeless
        self._over = threading.Event()

    def follow(self, process: Process, secrets: Iterable[str]) -> Finished:
        known = {*secrets, *self._home.secrets()}
        watchdog = threading.Thread(target=self._watch, args=(process,), daemon=True)
        watchdog.start()
        try:
            for line in process.lines():
                known.update(self._home.secrets())
                read_line(self._agent, line, self.transcript, known)
                if self._request.watch:
                    self._request.watch(self.transcript)
                if self._past_turn_limit():
                    self.ended_for = "max_turns"
                    process.kill()
                    break
            return process.wait()
        finally:
            self._over.set()
            watchdog.join()
            self._home.carry_back()

    def _past_turn_limit(self) -> bool:
        """Not every CLI has a limit of its own."""
        return self._request.max_turns is not None and self.transcript.replies > self._request.max_turns

    def _watch(self, process: Process) -> None:
        interrupt, last_alive = self._request.interrupt, time.monotonic()
        while not self._over.wait(TICK_SEC):
            self._home.carry_back()
            if interrupt and interrupt.is_set() and not (self.ended_for or self.transcript.stop):
                self.ended_for = "interrupted"
                process.interrupt()
            if not (self.ended_for or self.transcript.stop or self._hopeless()):
                last_alive = time.monotonic()
            elif time.monotonic() - last_alive > GRACE_SEC:
                process.kill()
                return
