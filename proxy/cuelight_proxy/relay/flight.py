"""One client request, from its route to the last byte of its reply."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from time import perf_counter

import aiohttp

from cuelight_core.records.dialog import Api
from cuelight_core.records.exchange import Arm, Cause
from cuelight_proxy.relay.events import UsageFilter
from cuelight_proxy.relay.headers import STOPPED_DOWN, end_to_end
from cuelight_proxy.relay.leg import Leg
from cuelight_proxy.relay.mending import pass_on
from cuelight_proxy.relay.mirror import Shadows
from cuelight_proxy.relay.pool import TRANSPORT_ERRORS, Pool, cause_of, unanswered
from cuelight_proxy.relay.refusals import Refusal
from cuelight_proxy.relay.reply import Reply
from cuelight_proxy.relay.request import Request
from cuelight_proxy.relay.route import Route
from cuelight_proxy.relay.steering import Steering
from cuelight_proxy.relay.tap import Allowance

CLIENT_LEFT_STATUS = 499  # nginx's name for it.


@dataclass(frozen=True)
class Base:
    """What all of a relay's flights share."""

    pool: Pool
    steering: Steering
    shadows: Shadows
    allowance: Allowance
    max_body_bytes: int
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)


class Flight:
    __slots__ = ("_base", "_reply", "_request", "_route", "_stop", "_task", "_usage_filter", "leg")

    def __init__(self, base: Base, request: Request, route: Route, reply: Reply) -> None:
        self._base = base
        self._request = request
        self._route = route
        self._reply = reply
        self._task = asyncio.current_task(base.loop)
        self._stop: Refusal | None = None
        self._usage_filter: UsageFilter | None = None
        self.leg = Leg(request, route.candidate or route.baseline, base.allowance)

    def stop(self, reason: Refusal) -> None:
        """Ends the flight from outside, closing its upstream call."""
        if self._task and not self._stop:
            self._stop = reason
            self._task.cancel()

    async def fly(self) -> None:
        """Never raises for what a client or an upstream does: `leg` says how it went."""
        route = self._route
        try:
            opening = None
            if route.candidate and route.deadline_seconds:
                opening = await self._try_candidate(route.deadline_seconds)
            await self._relay(*(opening or (await self._forward(), b"")))
        except asyncio.CancelledError:  # Also how aiohttp says that the client has gone.
            await self._end(self._stop)
        except TRANSPORT_ERRORS as error:
            await self._end(self._stop or unanswered(error, self.leg.call.endpoint.origin))
        finally:
            self._task = None
            self.leg.close()
        self._tell_breaker()

    async def _forward(self, as_copy: bool = False) -> aiohttp.ClientResponse:
        request, leg = self._request, self.leg
        upload = self._upload() if request.api is Api.OTHER and request.incoming.body_exists else None
        response = await leg.open(self._base.pool, as_copy, upload)
        if response.status == 429:
            self._base.shadows.rate_limited(leg.call.endpoint.origin, response.headers.get("retry-after", ""))
        return response

    async def _upload(self) -> AsyncIterator[bytes]:
        """A body that no arm needs to read is passed on as it comes."""
        try:
            async for chunk in self._request.stream(self._base.max_body_bytes):
                self.leg.heard = perf_counter()
                yield chunk
        except Refusal as reason:
            self.stop(reason)
            raise

    async def _try_candidate(self, deadline_seconds: float) -> tuple[aiohttp.ClientResponse, bytes] | None:
        """Its reply and first chunk. If it fails before that, `None`, and the baseline's leg is next."""
        leg = self.leg
        try:
            async with asyncio.timeout(deadline_seconds):
                response = await self._forward(as_copy=True)
                first = b"" if leg.failure else await response.content.readany()
        except TRANSPORT_ERRORS as error:
            leg.error = cause_of(error)
        else:
            leg.took(first)
            if not leg.failure:
                if first and not (response.content.at_eof() and leg.finished is False):
                    return response, first
                leg.error = Cause.BROKEN_REPLY
        self._fall_back()
        return None

    def _fall_back(self) -> None:
        failed, stamp = self.leg, self._route.stamp
        failed.close()
        self._tell_breaker()
        stamp.arm, stamp.fallback = Arm.BASELINE, failed.failure or ""
        self.leg = Leg(self._request, self._route.baseline, self._base.allowance)
        self.leg.started = failed.started  # The client has waited for both.

    async def _relay(self, response: aiohttp.ClientResponse, chunk: bytes) -> None:
        leg, reply, content = self.leg, self._reply, response.content
        headers = end_to_end(response.headers, STOPPED_DOWN)
        if leg.call.hides_usage and leg.streamed and not leg.encoding:
            self._usage_filter = UsageFilter()
            headers.popall("content-length", None)
        await reply.start(leg.status, response.reason, headers, self._route.stamp.arm)
        if not chunk:
            leg.took(chunk := content.read_nowait())

        # This goes round again only after a slow client has held the stream up.
        while not content.at_eof():
            await reply.send(self._shown(chunk))
            leg.took(chunk := await pass_on(content, self._deliver))

        if leg.finished is False:
            leg.error = Cause.BROKEN_REPLY
        await (reply.send if leg.error else reply.finish)(self._shown(chunk, last=True))

    def _deliver(self, chunk: bytes) -> bool:
        """The hot path: it runs once per streamed event."""
        self.leg.took(chunk)
        return self._reply.push(self._shown(chunk) if self._usage_filter else chunk)

    def _shown(self, chunk: bytes, last: bool = False) -> bytes:
        return self._usage_filter.feed(chunk, last) if self._usage_filter else chunk

    async def _end(self, refusal: Refusal | None) -> None:
        self._task = None
        leg, reply = self.leg, self._reply
        if refusal is None or self._request.client_left or (self._stop and reply.unread):
            # SDKs hang up on the last event, without waiting for the end of the body.
            leg.error = None if leg.finished else Cause.CLIENT_LEFT
            leg.status = leg.status if reply.started else CLIENT_LEFT_STATUS
        else:
            leg.error = refusal.cause
            if reply.started:
                reply.send_headers()
            else:
                leg.status = refusal.status
                await reply.refuse(refusal, self._route.stamp.arm)

    def _tell_breaker(self) -> None:
        steering, stamp, leg = self._base.steering, self._route.stamp, self.leg
        if steering.watches(stamp) and ((failure := leg.failure) or not leg.error):
            steering.note(stamp, on_candidate=stamp.arm is Arm.CANDIDATE, failed=failure is not None)
