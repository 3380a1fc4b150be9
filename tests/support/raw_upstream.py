"""An upstream that shows exactly what it got, and writes exactly the bytes that a test gives it."""

import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Seen:
    method: str
    target: str
    headers: dict
    body: bytes


class Wire(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self._serve
        raise AttributeError(name)

    def log_message(self, *_):
        pass

    def _serve(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        with suppress(ConnectionError, ValueError):
            self.seen = Seen(self.command, self.path, headers, self._read_body())
            self.server.seen.append(self.seen)
            self.server.answer(self)

    def _read_body(self):
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            chunks.append(chunk)
        return b"".join(chunks)

    def start(self, status=200, headers=()):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()

    def reply(self, body=b"{}", status=200, headers=(("content-type", "application/json"),)):
        self.start(status, [*headers, ("content-length", str(len(body)))])
        if self.command != "HEAD":
            self.wfile.write(body)

    def start_stream(self):
        self.start(200, [("content-type", "text/event-stream"), ("transfer-encoding", "chunked")])

    def chunk(self, data):
        """An empty chunk ends the body."""
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)

    def wait_for_hang_up(self):
        self.close_connection = True
        with suppress(ConnectionError):
            self.connection.recv(1)
        self.server.hung_up.set()


@contextmanager
def raw_upstream(answer=Wire.reply, tls=None):
    """Yields a server with `origin`, `seen`, `hung_up`, and an `answer` that the test may replace."""
    ThreadingHTTPServer.request_queue_size = 256
    with ThreadingHTTPServer(("127.0.0.1", 0), Wire) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.origin = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.answer, server.seen, server.hung_up = answer, [], threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
