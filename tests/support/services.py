"""Stand-ins on loopback for the services that an app calls. Each records what reaches it."""

import socket
import socketserver
import threading


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.connections += 1
        self.request.settimeout(30)
        data = self.request.recv(65536)
        self.server.received.append(data)
        if data.startswith(b"CONNECT"):
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            self.server.received.append(self.request.recv(65536))
        self.request.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok")
        if data.startswith((b"POST", b"DELETE")):  # Closing on an unread body would reset the connection.
            self.request.shutdown(socket.SHUT_WR)
            while self.request.recv(65536):
                pass


class Service(socketserver.ThreadingTCPServer):
    """Answers "ok" to any HTTP request, also as a proxy. With `path`, it listens on a Unix socket."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, host="127.0.0.1", path=None):
        if path:
            self.address_family = socket.AF_UNIX
        super().__init__(str(path) if path else (host, 0), _Handler)
        self.connections, self.received = 0, []
        self.port = None if path else self.server_address[1]
        self.host = str(path) if path else f"{host}:{self.port}"
        self.url = f"http://{self.host}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, client_address):
        """A client may hang up at any time."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class NameServer(socketserver.UDPServer):
    """Answers questions for IPv4 addresses on port 53. A value of `names` may be a function."""

    def __init__(self, names):
        super().__init__(("127.0.0.1", 53), None)
        self.names = names
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request, client):
        packet, channel = request
        end = packet.index(b"\0", 12) + 5
        labels, rest = [], packet[12 : end - 5]
        while rest:
            labels.append(rest[1 : 1 + rest[0]].decode())
            rest = rest[1 + rest[0] :]
        address = self.names.get(".".join(labels))
        if callable(address):
            address = address()
        answer = b""
        if address and packet[end - 4 : end - 2] == b"\0\1":
            answer = b"\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4" + socket.inet_aton(address)
        flags = b"\x81\x80" if address else b"\x81\x83"
        counts = bytes([0, 1, 0, bool(answer), 0, 0, 0, 0])
        channel.sendto(packet[:2] + flags + counts + packet[12:end] + answer, client)
