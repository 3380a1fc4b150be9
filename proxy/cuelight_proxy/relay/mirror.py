"""Shadow calls: on a pool of their own, under a cap, and never in a client's way."""

import asyncio
import time

from msgspec import structs

from cuelight_core.records.exchange import Arm, Cause
from cuelight_core.records.ids import mint_id
from cuelight_core.routing.plan import Mirror
from cuelight_core.tasks import spawn
from cuelight_proxy.capture import Capture
from cuelight_proxy.relay.backlog import Backlog
from cuelight_proxy.relay.leg import Leg
from cuelight_proxy.relay.pool import TRANSPORT_ERRORS, Pool, cause_of
from cuelight_proxy.relay.request import Request
from cuelight_proxy.relay.route import Call, Route
from cuelight_proxy.relay.tap import Allowance

_WHOLE_CALL_SECONDS = 600  # The SDKs' own timeout.
_DEFAULT_PAUSE_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 300


class Shadows:
    def __init__(self, pool: Pool, concurrency: int, allowance: Allowance, backlog: Backlog) -> None:
        self._pool = pool
        self._concurrency = concurrency
        self._allowance = allowance
        self._backlog = backlog
        self._in_flight: set[asyncio.Task[None]] = set()
        self._paused_until: dict[str, float] = {}

    def rate_limited(self, origin: str, retry_after: str) -> None:
        """A 429 on any call: what is left of that origin's rate limit is for production."""
        seconds = int(retry_after) if retry_after.isdecimal() else _DEFAULT_PAUSE_SECONDS
        self._paused_until[origin] = time.monotonic() + min(seconds, _LONGEST_PAUSE_SECONDS)

    def start(self, request: Request, route: Route, call: Call, busy: bool) -> asyncio.Future[Capture] | None:
        """Sends the shadow unless something holds it. The caller sets the future to the live capture."""
        if busy or self._backlog.strained:
            route.stamp.mirror = Mirror.OVERLOAD
        elif self._paused_until.get(call.endpoint.origin, 0) > time.monotonic():
            route.stamp.mirror = Mirror.RATE_LIMITED
        elif len(self._in_flight) >= self._concurrency:
            route.stamp.mirror = Mirror.CONCURRENCY
        else:
            live: asyncio.Future[Capture] = asyncio.get_running_loop().create_future()
            task = spawn(self._mirror(request, route, call, live), "shadow")
            self._in_flight.add(task)
            task.add_done_callback(self._in_flight.discard)
            return live
        return None

    async def _mirror(
        self, request: Request, route: Route, call: Call, live: asyncio.Future[Capture]
    ) -> None:
        leg = Leg(request, call, self._allowance)
        try:
            await self._ask(leg, route.deadline_seconds)
        except TRANSPORT_ERRORS as error:
            leg.error = cause_of(error)
        finally:
            leg.close()
        stamp = structs.replace(route.stamp, arm=Arm.CANDIDATE, assigned_arm=Arm.CANDIDATE, mirror="")
        capture = leg.capture(mint_id(request.at_ms), stamp)
        capture.mirrored = await live
        self._backlog.add(capture)

    async def _ask(self, leg: Leg, deadline_seconds: float | None) -> None:
        loop = asyncio.get_running_loop()
        give_up_at = loop.time() + _WHOLE_CALL_SECONDS
        async with asyncio.timeout(deadline_seconds) as deadline:
            response = await leg.open(self._pool, as_copy=True)
            if leg.status == 429:
                self.rate_limited(leg.call.endpoint.origin, response.headers.get("retry-after", ""))
            async for chunk in response.content.iter_any():
                leg.took(chunk)
                if deadline.when() != give_up_at:
                    deadline.reschedule(give_up_at)
        if leg.finished is False:
            leg.error = Cause.BROKEN_REPLY

    async def close(self, seconds: float) -> None:
        if self._in_flight:
            _, unfinished = await asyncio.wait(self._in_flight, timeout=seconds)
            for task in unfinished:
                task.cancel()
                self._backlog.drop("shadow_open_at_shutdown", 1)
        await self._pool.session.close()
