"""A relay process, as the supervisor starts it."""

import asyncio
import gc
import logging
import socket
from pathlib import Path

import uvicorn
import uvloop
from msgspec import json

from cuelight_core.child import Server, orders
from cuelight_core.logs import log_as
from cuelight_core.tasks import spawn
from cuelight_proxy.link import load_plan
from cuelight_proxy.relay.app import Relay
from cuelight_proxy.relay.backlog import Backlog, Courier
from cuelight_proxy.relay.settings import FLUSH_SECONDS, ProxySettings, RelaySettings
from cuelight_proxy.relay.steering import Steering

log = logging.getLogger("cuelight_proxy.relay")

_LAST_WORDS_SECONDS = 0.5  # For the 503s, before connections that are still open are cut.


def _server(relay: Relay, settings: ProxySettings) -> Server:
    # Returning early is how an ASGI app breaks a connection off, and the record already says why.
    logging.getLogger("uvicorn.error").addFilter(lambda record: "without completing" not in str(record.msg))
    config = uvicorn.Config(
        relay,
        interface="asgi3",
        http="httptools",
        ws="websockets-sansio",
        ws_max_size=settings.max_body_bytes,
        ws_per_message_deflate=False,
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        backlog=settings.max_open_requests,
        timeout_keep_alive=settings.idle_seconds,
    )
    return Server(config)


async def main() -> None:
    supervisor = orders()
    settings = json.decode(await anext(supervisor), type=RelaySettings)
    log_as(f"relay {settings.number}")
    steering = Steering(settings.upstream, load_plan(Path(settings.data_dir)))
    backlog = Backlog(settings.proxy.max_backlog_bytes)
    relay = Relay(settings, steering, backlog)
    courier = Courier(settings, backlog, steering.follow, lambda: relay.door.open_requests)
    server = _server(relay, settings.proxy)

    async def stop_when_told() -> None:
        async for _ in supervisor:  # A newer relay has taken over; open requests may take their time.
            server.should_exit = True
        server.should_exit = True
        await asyncio.sleep(settings.proxy.drain_seconds)
        relay.end_flights()
        for connection in server.server_state.connections:
            asyncio.get_running_loop().call_later(_LAST_WORDS_SECONDS, connection.transport.abort)

    spawn(stop_when_told(), "await the supervisor")
    spawn(courier.run(), "courier")
    spawn(relay.end_silent_flights(), "end silent flights")
    # Requests leave few cycles behind, and each collection is a pause for every open stream.
    gc.freeze()
    gc.set_threshold(20_000)
    await server.serve([socket.socket(fileno=settings.listener_fd)])
    await relay.close()
    try:
        await asyncio.wait_for(courier.flush(), FLUSH_SECONDS)
    except TimeoutError:
        log.error("the recorder did not take the last records within %d s; they are lost", FLUSH_SECONDS)


uvloop.run(main())
