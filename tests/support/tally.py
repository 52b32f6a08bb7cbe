"""Counts, from outside, how often confined processes really ran. They can write nowhere that lasts."""

import socketserver
import threading
from collections import Counter


class Tally:
    def __init__(self):
        self.seen = []
        self._held_from = None
        self._released = threading.Event()
        tally = self

        class Handler(socketserver.StreamRequestHandler):
            def handle(self):
                if line := self.rfile.readline().decode().strip():
                    tally.seen.append(line)
                    if tally._held_from and len(tally.seen) >= tally._held_from:
                        tally._released.wait(120)

        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
        self._server.daemon_threads = True

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release()
        self._server.shutdown()
        self._server.server_close()

    @property
    def host(self):
        """What to allow, for a harness or a build to report here."""
        return "{}:{}".format(*self._server.server_address)

    def call(self, expression):
        """One line of Python that reports the text of `expression`, and waits for the answer."""
        address = self._server.server_address
        return (
            f"import socket; s = socket.create_connection({address}); "
            f"s.sendall(({expression} + chr(10)).encode()); s.recv(1); s.close()"
        )

    def hold_from(self, count):
        """Keeps this caller and all later ones waiting until `release`."""
        self._held_from = count

    def release(self):
        self._released.set()

    @property
    def twice(self):
        return [name for name, count in Counter(self.seen).items() for _ in range(count - 1)]
