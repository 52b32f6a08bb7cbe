"""The `http` check: starts a version's server and expects an answer."""

import http.client
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from urllib.parse import quote

from evolver.config import HttpCheck
from evolver.errors import OutsideError
from evolver.sandbox.box import Process

_HOST = "127.0.0.1"
_POLL_SEC = 0.05
_MAX_BODY_BYTES = 1_000_000
_SHOWN_CHARACTERS = 500

_one_server = threading.Lock()


@contextmanager
def reserved_port(name: str, check: HttpCheck) -> Iterator[int]:
    """Gives a server its port. Servers take turns, so that none can answer for another."""
    with _one_server:
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((_HOST, check.port or 0))
            except OSError as error:
                raise OutsideError(
                    f"The check {name} cannot have port {check.port}: {error.strerror}.",
                    f"Free the port, or leave checks.{name}.port out and let the server listen on $PORT.",
                ) from None
            port = probe.getsockname()[1]
        yield port


def wrong_answer(server: Process, port: int, check: HttpCheck) -> str | None:
    """Asks until the answer is right. The sandbox ends the server at the check's time-out."""
    path = "/" + quote(check.path.removeprefix("/"), safe="/?&=%+,:;@", errors="replace")
    problem = f"Nothing answered GET {path}."
    while not server.done.done():
        with suppress(OSError, http.client.HTTPException):
            status, body = _get(port, path, check.timeout_sec)
            if status != check.status:
                problem = f"GET {path} gave status {status}, not {check.status}: {body[:_SHOWN_CHARACTERS]}"
            elif check.contains and check.contains not in body:
                problem = f"The answer to GET {path} lacks {check.contains!r}: {body[:_SHOWN_CHARACTERS]}"
            else:
                return None
            # These two are how a server says that it is still starting.
            if status not in (502, 503):
                break
        with suppress(TimeoutError):
            server.wait(_POLL_SEC)
    return problem


def _get(port: int, path: str, timeout: float) -> tuple[int, str]:
    """Sends a GET straight to loopback, with no proxy and no redirect."""
    with closing(http.client.HTTPConnection(_HOST, port, timeout=timeout)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read(_MAX_BODY_BYTES).decode(errors="replace")
