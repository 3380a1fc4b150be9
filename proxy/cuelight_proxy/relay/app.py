"""The relay's ASGI application: admit, route, fly, record."""

import asyncio
from time import perf_counter
from typing import NoReturn

from msgspec import DecodeError, json

from cuelight_core.records.dialog import Api
from cuelight_core.records.exchange import Arm, Cause, cause_of_status
from cuelight_core.records.feedback import FeedbackRequest
from cuelight_core.routing.plan import Stamp
from cuelight_proxy.capture import Body, Capture, CapturedFeedback
from cuelight_proxy.relay.admit import Door
from cuelight_proxy.relay.asgi import Receive, Scope, Send
from cuelight_proxy.relay.backlog import Backlog
from cuelight_proxy.relay.flight import CLIENT_LEFT_STATUS, Base, Flight, our_headers
from cuelight_proxy.relay.leg import open_pool, trusted_certificates
from cuelight_proxy.relay.mirror import Shadows
from cuelight_proxy.relay.refusals import Refusal, foreign_caller, no_answer, overloaded, send_json
from cuelight_proxy.relay.request import ClientLeft, Request
from cuelight_proxy.relay.settings import RelaySettings
from cuelight_proxy.relay.steering import Steering
from cuelight_proxy.relay.tap import Allowance
from cuelight_proxy.relay.websocket import as_denial, relay_websocket, upgrade_or_decline

_OWN_PATHS = "/v1/cuelight/"
_SHADOW_DRAIN_SECONDS = 2
_decode_feedback = json.Decoder(FeedbackRequest).decode


class Relay:
    def __init__(self, settings: RelaySettings, steering: Steering, backlog: Backlog) -> None:
        limits, upstream = settings.proxy, settings.upstream
        tls = trusted_certificates(upstream)
        allowance = Allowance(limits.max_capture_bytes, limits.max_backlog_bytes)
        shadows = Shadows(open_pool(upstream, tls), limits.shadow_concurrency, allowance, backlog)
        self._base = Base(open_pool(upstream, tls), steering, shadows, allowance, limits.max_body_bytes)
        self._websockets = open_pool(upstream, tls, upgrade_or_decline)
        self._silence_seconds = upstream.silence_seconds
        self._backlog = backlog
        self._flights: set[Flight] = set()
        self.door = Door(limits)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        is_http = scope["type"] == "http"
        own = is_http and request.path.startswith(_OWN_PATHS)
        try:
            await (
                self._answer(request, receive, send) if own else self._admit(request, is_http, receive, send)
            )
        except Refusal as refusal:
            await refusal.send(send if is_http else as_denial(send), our_headers(request, Arm.BASELINE))
            self._record_bare(request, refusal.status, refusal.cause)
        except ClientLeft:
            self._record_bare(request, CLIENT_LEFT_STATUS, Cause.CLIENT_LEFT)

    def _record_bare(self, request: Request, status: int, cause: Cause | None) -> None:
        """For a request that took no leg."""
        if not (request.internal or request.path.startswith(_OWN_PATHS)):
            identity = (request.id, request.at_ms, request.api, request.labels)
            bodies = (Body(size=request.size), Body())
            self._backlog.add(Capture(*identity, Stamp(), *bodies, status=status, error=cause))

    async def _admit(self, request: Request, is_http: bool, receive: Receive, send: Send) -> None:
        door, upstream, limit = self.door, self._base.steering.upstream, self._base.max_body_bytes
        may_spend_keys = door.identify(request)
        if upstream.key_env and not may_spend_keys:
            raise foreign_caller()
        size = request.declared_size
        door.enter(size)
        try:
            if request.api is not Api.OTHER:
                await request.read(receive, limit)
            if is_http:
                await self._fly(request, may_spend_keys, receive, send)
            else:
                status = await relay_websocket(self._websockets, upstream, request, limit, receive, send)
                self._record_bare(request, status, cause_of_status(status))
        finally:
            door.leave(size)

    async def _fly(self, request: Request, may_spend_keys: bool, receive: Receive, send: Send) -> None:
        base = self._base
        route = base.steering.route(request, may_spend_keys)
        shadow = base.shadows.start(request, route, route.shadow, self.door.busy) if route.shadow else None
        flight = Flight(base, request, route, receive, send)
        self._flights.add(flight)
        try:
            await flight.fly()
        finally:
            self._flights.discard(flight)
            if not request.internal:
                capture = flight.leg.capture(request.id, route.stamp, base.allowance.each)
                self._backlog.add(capture)
                if shadow and not shadow.cancelled():
                    shadow.set_result(capture)

    async def _answer(self, request: Request, receive: Receive, send: Send) -> None:
        """The calls that are cuelight's own."""
        match request.method, request.path.removeprefix(_OWN_PATHS):
            case "GET", "healthz":
                await send_json(send, 200, {"status": "ok"}, [])
            case "POST", "feedback":
                self.door.identify(request)
                await request.read(receive, self._base.allowance.each)
                self._take_feedback(request)
                await send_json(send, 200, {"accepted": True}, [])
            case _:
                raise Refusal(404, "not_found", f"{_OWN_PATHS} has only POST feedback and GET healthz")

    def _take_feedback(self, request: Request) -> None:
        try:
            feedback = CapturedFeedback(
                request.id, request.at_ms, request.labels, _decode_feedback(request.body)
            )
        except (DecodeError, UnicodeError, RecursionError) as error:
            raise Refusal(400, "invalid_feedback", f"the feedback is not valid: {error}") from error
        if not self._backlog.offer(feedback, request.size):
            raise overloaded()

    async def end_silent_flights(self) -> NoReturn:
        """One sweep a second costs far less than a timer that every streamed event resets."""
        while True:
            await asyncio.sleep(1)
            since = perf_counter() - self._silence_seconds
            for flight in [flight for flight in self._flights if flight.leg.heard < since]:
                detail = f"silent for {self._silence_seconds:g} s"
                flight.stop(no_answer(Cause.TIMEOUT, flight.leg.call.endpoint.origin, detail))

    def end_flights(self) -> None:
        for flight in self._flights:
            flight.stop(Refusal(503, "shutting_down", "this proxy is shutting down; try again"))

    async def close(self) -> None:
        await self._base.shadows.close(_SHADOW_DRAIN_SECONDS)
        await self._base.pool.close()
        await self._websockets.close()
