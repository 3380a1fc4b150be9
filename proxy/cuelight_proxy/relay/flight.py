"""One client request, from its route to the last byte of its reply."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import aiohttp

from cuelight_core.records.dialog import Api
from cuelight_core.records.exchange import Arm, Cause
from cuelight_proxy.relay.asgi import RawHeaders, Receive, Send
from cuelight_proxy.relay.endpoint import Headers
from cuelight_proxy.relay.events import UsageFilter
from cuelight_proxy.relay.leg import TRANSPORT_ERRORS, Leg, cause_of, end_to_end_headers, unanswered
from cuelight_proxy.relay.mirror import Shadows
from cuelight_proxy.relay.refusals import Refusal
from cuelight_proxy.relay.request import ClientLeft, Request
from cuelight_proxy.relay.route import Route
from cuelight_proxy.relay.steering import Steering
from cuelight_proxy.relay.tap import Allowance

CLIENT_LEFT_STATUS = 499  # nginx's name for it.

_ARM_HEADERS = {arm: (b"x-cuelight-arm", arm.encode()) for arm in Arm}


def our_headers(request: Request, arm: Arm) -> RawHeaders:
    return [(b"x-cuelight-id", request.id.encode()), _ARM_HEADERS[arm]]


@dataclass(frozen=True)
class Base:
    """What all of a relay's flights share."""

    pool: aiohttp.ClientSession
    steering: Steering
    shadows: Shadows
    allowance: Allowance
    max_body_bytes: int


class Flight:
    __slots__ = (
        "_base",
        "_receive",
        "_replying",
        "_request",
        "_route",
        "_send",
        "_stop",
        "_task",
        "_watch",
        "leg",
    )

    def __init__(self, base: Base, request: Request, route: Route, receive: Receive, send: Send) -> None:
        self._base = base
        self._request = request
        self._route = route
        self._receive = receive
        self._send = send
        self._task = asyncio.current_task()
        self._watch: asyncio.Task[None] | None = None
        self._stop: Refusal | ClientLeft | None = None
        self._replying = False
        self.leg = Leg(request, route.candidate or route.baseline, base.allowance)

    def stop(self, reason: Refusal | ClientLeft) -> None:
        """Ends the flight from outside, closing its upstream call."""
        if self._task:
            self._stop = reason
            self._task.cancel()
            self._task = None

    async def fly(self) -> None:
        """Never raises for what a client or an upstream does: `leg` says how it went."""
        try:
            await self._forward()
        except asyncio.CancelledError:
            if self._stop is None:
                raise
            await self._end(self._stop)
        except TRANSPORT_ERRORS as error:
            await self._end(unanswered(error, self.leg.call.endpoint))
        finally:
            self._task = None
            self.leg.close()
        self._tell_breaker()

    async def _forward(self) -> None:
        request, route = self._request, self._route
        upload = self._upload() if request.api is Api.OTHER and request.has_body else None
        if upload is None:
            self._watch_client()
        if route.candidate and route.deadline_seconds:
            if opening := await self._try_candidate(route.deadline_seconds):
                return await self._relay(*opening)
            self._fall_back()
        headers = self._headers(self.leg.call.endpoint.headers_for(request))
        return await self._relay(await self._open(headers, upload), b"")

    async def _open(
        self, headers: Headers, upload: AsyncIterator[bytes] | None = None
    ) -> aiohttp.ClientResponse:
        response = await self.leg.open(self._base.pool, headers, upload)
        if response.status == 429:
            self._base.shadows.rate_limited(
                self.leg.call.endpoint.origin, response.headers.get("retry-after", "")
            )
        return response

    def _headers(self, headers: Headers) -> Headers:
        if self.leg.call.hides_usage:  # A chunk cannot be taken out of a compressed stream.
            return [header for header in headers if header[0] != "accept-encoding"]
        if self._request.api is Api.OTHER and self._request.declared_size:
            return [*headers, ("content-length", str(self._request.declared_size))]
        return headers

    async def _try_candidate(self, deadline_seconds: float) -> tuple[aiohttp.ClientResponse, bytes] | None:
        """The reply and its first chunk, or `None` if it failed while the baseline can still step in."""
        leg = self.leg
        try:
            async with asyncio.timeout(deadline_seconds):
                response = await self._open(self._headers(leg.call.endpoint.headers_for_copy(self._request)))
                if leg.failure:
                    return None
                first = await response.content.readany()
        except TRANSPORT_ERRORS as error:
            leg.error = cause_of(error)
            return None
        leg.took(first)
        if not first or (response.content.at_eof() and leg.finished is False):
            leg.error = Cause.BROKEN_REPLY
        return None if leg.failure else (response, first)

    def _fall_back(self) -> None:
        failed, stamp = self.leg, self._route.stamp
        failed.close()
        self._tell_breaker()
        stamp.arm, stamp.fallback = Arm.BASELINE, failed.failure or ""
        self.leg = Leg(self._request, self._route.baseline, self._base.allowance)
        self.leg.started = failed.started  # The client has waited for both.

    async def _relay(self, response: aiohttp.ClientResponse, chunk: bytes) -> None:
        leg, send, content = self.leg, self._send, response.content
        hide = UsageFilter() if leg.call.hides_usage and leg.streamed and not leg.encoding else None
        headers = end_to_end_headers(response, resized=hide is not None)
        headers += our_headers(self._request, self._route.stamp.arm)
        self._replying = True
        await send({"type": "http.response.start", "status": leg.status, "headers": headers})

        # The hot loop: everything here runs once per streamed event.
        message: dict[str, Any] = {"type": "http.response.body", "more_body": True}
        while not content.at_eof():
            if chunk:
                message["body"] = hide.feed(chunk, last=False) if hide else chunk
                await send(message)
            chunk = await content.readany()
            leg.took(chunk)

        # A stream that stops short must not look whole to the client, so its connection is broken off.
        if leg.finished is False:
            leg.error = Cause.BROKEN_REPLY
        message["body"] = hide.feed(chunk, last=True) if hide else chunk
        message["more_body"] = leg.error is not None
        await send(message)

    async def _end(self, reason: Refusal | ClientLeft) -> None:
        self._task = None
        leg = self.leg
        if isinstance(reason, ClientLeft):
            # SDKs hang up on the last event, without waiting for the end of the body.
            leg.error = None if leg.finished else Cause.CLIENT_LEFT
            leg.status = leg.status if self._replying else CLIENT_LEFT_STATUS
        else:
            leg.error = reason.cause
            if not self._replying:
                leg.status = reason.status
                await reason.send(self._send, our_headers(self._request, self._route.stamp.arm))

    def _tell_breaker(self) -> None:
        steering, stamp, leg = self._base.steering, self._route.stamp, self.leg
        if steering.watches(stamp) and (leg.failure or not leg.error):
            steering.note(stamp, on_candidate=stamp.arm is Arm.CANDIDATE, failed=leg.failure is not None)

    async def _upload(self) -> AsyncIterator[bytes]:
        """A body that no arm needs to read is passed on as it comes."""
        try:
            async for chunk in self._request.stream(self._receive, self._base.max_body_bytes):
                self.leg.heard = perf_counter()
                yield chunk
        except (Refusal, ClientLeft) as reason:
            self.stop(reason)
            raise
        self._watch_client()

    def _watch_client(self) -> None:
        # Not `spawn`: the flight retains it, and it ends by itself when the reply or the connection does.
        self._watch = asyncio.get_running_loop().create_task(self._await_disconnect())

    async def _await_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.stop(ClientLeft())
