"""One call to one arm. Live and shadow calls both go through here, so both are timed by the same code."""

from collections.abc import AsyncIterator
from time import perf_counter

import aiohttp

from cuelight_core.records.dialog import Api
from cuelight_core.records.exchange import Cause, cause_of_status
from cuelight_core.routing.plan import Stamp
from cuelight_core.wire import inflate
from cuelight_core.wire.cut import END_BYTES
from cuelight_proxy.capture import ARRIVAL, Body, Capture
from cuelight_proxy.relay.events import ends_in_error, stream_finished
from cuelight_proxy.relay.headers import as_text, without
from cuelight_proxy.relay.pool import Pool
from cuelight_proxy.relay.request import Request
from cuelight_proxy.relay.route import Call
from cuelight_proxy.relay.tap import Allowance, Tap, excerpt, without_media

_ARRIVALS_BYTES = 1024 * ARRIVAL.size
# Anything shorter is a placeholder, such as "none" or "anything", that prose may well contain.
_SHORTEST_KEY, _SHORTEST_WORD_KEY = 8, 16
_NOBODYS_FAULT = (Cause.CLIENT_LEFT, Cause.REFUSED)


class Leg:
    __slots__ = (
        *("_arrivals", "_request", "_response", "_tap", "call", "streamed", "encoding"),
        *("error", "heard", "started", "status"),
    )

    def __init__(self, request: Request, call: Call, allowance: Allowance) -> None:
        self._request = request
        self._tap = Tap(allowance)
        self._arrivals = bytearray()
        self._response: aiohttp.ClientResponse | None = None
        self.call = call
        self.started = self.heard = perf_counter()
        self.status = 0
        self.streamed = False
        self.encoding = ""
        self.error: Cause | None = None

    async def open(
        self, pool: Pool, as_copy: bool, upload: AsyncIterator[bytes] | None = None
    ) -> aiohttp.ClientResponse:
        """`as_copy` is for a call that the baseline may get too."""
        request, call = self._request, self.call
        endpoint = call.endpoint
        headers = endpoint.headers_for(request)
        if as_copy:  # Under one idempotency key, the two would be one call.
            headers = without(headers, "idempotency-key")
        if call.hides_usage:  # A chunk cannot be taken out of a compressed stream.
            headers = without(headers, "accept-encoding")
        url, body = endpoint.url_for(request), upload or call.body
        self._response = response = await pool.send(request.method, url, headers, body, endpoint.proxy)
        self.heard = perf_counter()
        self.status = response.status
        self.streamed = response.headers.get("content-type", "").startswith("text/event-stream")
        self.encoding = as_text(response.headers.get("content-encoding", ""))
        return response

    def took(self, chunk: bytes) -> None:
        self.heard = now = perf_counter()
        size = self._tap.add(chunk)
        if self.streamed and chunk and len(self._arrivals) < _ARRIVALS_BYTES:
            self._arrivals += ARRIVAL.pack(size, now - self.started)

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

    def capture(self, exchange_id: str, stamp: Stamp) -> Capture:
        request, call = self._request, self.call
        if request.api is Api.OTHER:
            sent, received = Body(size=request.size), Body(size=self._tap.add(b""))
        else:
            encoding = as_text(request.named.get("content-encoding", ""))
            asked = call.body if encoding else without_media(call.body)
            sent = excerpt(Body(asked, len(asked), encoding), self._tap.allowance.each)
            received = self._tap.body(self.encoding)
            if self.encoding and self.status >= 400:  # Or a key in it would be out of sight.
                message = inflate(received.data, self.encoding, END_BYTES)
                received = Body(message, len(message))
            # A provider's error can echo the key, and so can a prompt.
            for key in (*request.keys, *request.keys_in_query, call.endpoint.key):
                if len(key) >= (_SHORTEST_WORD_KEY if key.isalpha() else _SHORTEST_KEY):
                    _blank_out(key.encode(), sent, received)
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
            bytes(self._arrivals),
        )


def _blank_out(key: bytes, *bodies: Body) -> None:
    blank = b"*" * len(key)  # The same length, so that sizes and arrival offsets still hold.
    for body in bodies:
        body.data, body.tail = body.data.replace(key, blank), body.tail.replace(key, blank)
