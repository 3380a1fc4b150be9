"""An OTLP/HTTP receiver on a real socket."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, received = self.rfile.read(int(self.headers["content-length"])), self.server
        received.raw += body
        received.headers = self.headers
        if self.path == "/v1/traces":
            for sent in ExportTraceServiceRequest.FromString(body).resource_spans:
                received.resource = attributes(sent.resource)
                received.spans += [span for scope in sent.scope_spans for span in scope.spans]
        elif self.path == "/v1/logs":
            for sent in ExportLogsServiceRequest.FromString(body).resource_logs:
                received.events += [event for scope in sent.scope_logs for event in scope.log_records]
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def otlp_receiver():
    """Yields an object with `url`, and the `spans`, `events` and `raw` bytes that have arrived."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.spans, server.events, server.raw = [], [], b""
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def attributes(item):
    return {pair.key: _value(pair.value) for pair in item.attributes}


def _value(value):
    kind = value.WhichOneof("value")
    return (
        [_value(each) for each in value.array_value.values] if kind == "array_value" else getattr(value, kind)
    )
