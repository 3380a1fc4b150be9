"""One call to one arm. Live and shadow calls both go through here, so both are timed by the same code."""

import ssl
from collections.abc import AsyncIterator
from time import perf_counter

import aiohttp

from cuelight_core.records.dialog import Api
from cuelight_core.records.exchange import Cause, cause_of_status
from cuelight_core.routing.plan import Stamp
from cuelight_proxy.capture import Body, Capture
from cuelight_proxy.relay.asgi import RawHeaders
from cuelight_proxy.relay.endpoint import Endpoint, Headers
from cuelight_proxy.relay.events import ends_in_error, stream_finished
from cuelight_proxy.relay.refusals import Refusal, no_answer
from cuelight_proxy.relay.request import HOP_BY_HOP, Request
from cuelight_proxy.relay.route import Call
from cuelight_proxy.relay.settings import UpstreamSettings
from cuelight_proxy.relay.tap import Allowance, Tap, excerpt

TRANSPORT_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)  # Timeouts included.

_NOT_RELAYED = HOP_BY_HOP | {b"x-cuelight-id", b"x-cuelight-arm"}
_TIMED_CHUNKS = 1024
# Under the 5 s after which uvicorn and Node close an idle connection: a POST on a dead one cannot be retried.
_IDLE_CONNECTION_SECONDS = 4
_SHORTEST_KEY = 8
_NOBODYS_FAULT = (Cause.CLIENT_LEFT, Cause.REFUSED)


def trusted_certificates(settings: UpstreamSettings) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if settings.ca_file:
        context.load_verify_locations(settings.ca_file)
    return context


def open_pool(
    settings: UpstreamSettings, tls: ssl.SSLContext, *middlewares: aiohttp.ClientMiddlewareType
) -> aiohttp.ClientSession:
    """A client that adds nothing, keeps nothing, decodes nothing and queues nobody."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_CONNECTION_SECONDS, ssl=tls),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
        auto_decompress=False,
        timeout=aiohttp.ClientTimeout(total=None, connect=settings.connect_seconds),
        max_field_size=64 * 1024,
        middlewares=middlewares,
    )


def cause_of(error: BaseException) -> Cause:
    if isinstance(
        error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError | aiohttp.ClientHttpProxyError
    ):
        return Cause.UNREACHABLE
    return Cause.TIMEOUT if isinstance(error, TimeoutError) else Cause.BROKEN_REPLY


def end_to_end_headers(response: aiohttp.ClientResponse, resized: bool = False) -> RawHeaders:
    stopped = _NOT_RELAYED
    if (connection := response.headers.get("connection", "keep-alive").lower()) != "keep-alive":
        stopped = stopped.union(name.strip().encode(errors="replace") for name in connection.split(","))
    if resized:
        stopped = stopped | {b"content-length"}
    return [header for header in response.raw_headers if header[0].lower() not in stopped]


def unanswered(error: BaseException, endpoint: Endpoint) -> Refusal:
    return no_answer(cause_of(error), endpoint.origin, _describe(error))


def _describe(error: BaseException) -> str:
    """Without the URL, whose query can hold a key."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not trusted ({error.certificate_error}); see upstream.ca_file"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    return getattr(error, "strerror", None) or type(error).__name__


class Leg:
    __slots__ = (
        *("_arrivals", "_request", "_response", "_tap", "call", "content_type", "encoding"),
        *("error", "heard", "started", "status"),
    )

    def __init__(self, request: Request, call: Call, allowance: Allowance) -> None:
        self._request = request
        self._tap = Tap(allowance)
        self._arrivals: list[tuple[int, float]] = []
        self._response: aiohttp.ClientResponse | None = None
        self.call = call
        self.started = self.heard = perf_counter()
        self.status = 0
        self.content_type = self.encoding = ""
        self.error: Cause | None = None

    async def open(
        self, pool: aiohttp.ClientSession, headers: Headers, upload: AsyncIterator[bytes] | None = None
    ) -> aiohttp.ClientResponse:
        endpoint = self.call.endpoint
        self._response = response = await pool.request(
            self._request.method,
            endpoint.url_for(self._request),
            headers=headers,
            data=upload or self.call.body or None,
            allow_redirects=False,
            proxy=endpoint.proxy,
        )
        self.heard = perf_counter()
        self.status = response.status
        self.content_type = response.headers.get("content-type", "")
        self.encoding = response.headers.get("content-encoding", "")
        return response

    def took(self, chunk: bytes) -> None:
        self.heard = now = perf_counter()
        size = self._tap.add(chunk)
        if len(self._arrivals) < _TIMED_CHUNKS:
            self._arrivals.append((size, (now - self.started) * 1000))

    @property
    def streamed(self) -> bool:
        return self.content_type.startswith("text/event-stream")

    @property
    def finished(self) -> bool | None:
        """Whether a stream has had its last event. `None` where the relay cannot tell."""
        if self.streamed and self.status == 200 and not self.encoding and not self._tap.cut:
            return (
                stream_finished(self._request.api, self._tap.data)
                if self._request.api is not Api.OTHER
                else None
            )
        return None

    @property
    def failure(self) -> Cause | None:
        """What the arm did wrong, as far as the relay can see."""
        if self.error:
            return None if self.error in _NOBODYS_FAULT else self.error
        return cause_of_status(self.status) or (Cause.IN_BAND if ends_in_error(self._tap.data) else None)

    def close(self) -> None:
        """Returns the connection to the pool if the reply was read to its end, and closes it otherwise."""
        self._tap.release()
        if self._response is not None:
            self._response.release()

    def capture(self, exchange_id: str, stamp: Stamp, limit: int) -> Capture:
        request, call = self._request, self.call
        if request.api is Api.OTHER:
            sent, received = Body(size=request.size), Body(size=self._tap.add(b""))
        else:
            encoding = request.named.get("content-encoding", "")
            sent = excerpt(Body(call.body, len(call.body), encoding), limit)
            received = self._tap.body(self.encoding)
            # A provider's error can echo the key, and so can a prompt.
            for key in (*request.keys, call.endpoint.key):
                if len(key) >= _SHORTEST_KEY:
                    _blank_out(key.encode(), sent)
                    _blank_out(key.encode(), received)
        return Capture(
            exchange_id,
            request.at_ms,
            request.api,
            request.labels,
            stamp,
            sent,
            received,
            call.endpoint.base.host or "",
            call.endpoint.url_for(request).raw_path if call.requested_model else request.path,
            call.requested_model,
            self.status,
            self.error,
            (perf_counter() - self.started) * 1000,
            self._arrivals if self.streamed else [],
        )


def _blank_out(key: bytes, body: Body) -> None:
    # The same length, so that sizes and arrival offsets still hold.
    body.data = body.data.replace(key, b"*" * len(key))
    body.tail = body.tail.replace(key, b"*" * len(key))
