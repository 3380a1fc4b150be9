"""WebSockets, such as the Realtime API's: messages pass to and from the upstream, and are never read."""

import asyncio
from contextlib import suppress
from typing import Any

import aiohttp
from aiohttp import WSCloseCode, WSMsgType

from cuelight_core.tasks import spawn
from cuelight_proxy.relay.asgi import RawHeaders, Receive, Send
from cuelight_proxy.relay.endpoint import Endpoint
from cuelight_proxy.relay.leg import TRANSPORT_ERRORS, end_to_end_headers, unanswered
from cuelight_proxy.relay.request import Request

_HANDSHAKE = "sec-websocket-"  # Each side has a handshake of its own.
_RESERVED_CODES = (0, 1005, 1006)  # They describe a close, and may not be sent in one.


class Declined(Exception):
    """The upstream answered the handshake with an ordinary reply."""

    def __init__(self, status: int, headers: RawHeaders, body: bytes) -> None:
        self.status, self.headers, self.body = status, headers, body


async def upgrade_or_decline(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Left alone, aiohttp would drop an error's body, and follow a redirect with the caller's key."""
    response = await send(request)
    if response.status != 101:
        raise Declined(response.status, end_to_end_headers(response), await response.read())
    return response


def as_denial(send: Send) -> Send:
    """Sends an HTTP reply in place of the handshake."""

    async def deny(message: dict[str, Any]) -> None:
        await send(message | {"type": f"websocket.{message['type']}"})

    return deny


async def relay_websocket(
    pool: aiohttp.ClientSession,
    endpoint: Endpoint,
    request: Request,
    limit: int,
    receive: Receive,
    send: Send,
) -> int:
    """Returns the status of the handshake, once either side has closed."""
    offered = request.named.get(f"{_HANDSHAKE}protocol", "").replace(",", " ").split()
    headers = [header for header in endpoint.headers_for(request) if not header[0].startswith(_HANDSHAKE)]
    await receive()
    try:
        upstream = await pool.ws_connect(
            endpoint.url_for(request),
            headers=headers,
            protocols=offered,
            proxy=endpoint.proxy,
            max_msg_size=limit,
        )
    except Declined as reply:
        await as_denial(send)(
            {"type": "http.response.start", "status": reply.status, "headers": reply.headers}
        )
        await as_denial(send)({"type": "http.response.body", "body": reply.body})
        return reply.status
    except TRANSPORT_ERRORS as error:
        raise unanswered(error, endpoint) from None
    async with upstream:
        await send({"type": "websocket.accept", "subprotocol": upstream.protocol})
        upward = spawn(_pass_up(receive, upstream), "websocket")
        try:
            with suppress(OSError):
                await _pass_down(upstream, send)
            await asyncio.wait([upward])
        finally:
            upward.cancel()
    return 101


async def _pass_up(receive: Receive, upstream: aiohttp.ClientWebSocketResponse) -> None:
    with suppress(*TRANSPORT_ERRORS):
        while (message := await receive())["type"] == "websocket.receive":
            text = message.get("text")
            await (upstream.send_bytes(message["bytes"]) if text is None else upstream.send_str(text))
        await upstream.close(code=_sendable(message["code"], WSCloseCode.GOING_AWAY))


async def _pass_down(upstream: aiohttp.ClientWebSocketResponse, send: Send) -> None:
    while (message := await upstream.receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
        await send(
            {"type": "websocket.send", "text" if message.type is WSMsgType.TEXT else "bytes": message.data}
        )
    if message.type is WSMsgType.CLOSE:
        await send(
            {
                "type": "websocket.close",
                "code": _sendable(message.data, WSCloseCode.OK),
                "reason": message.extra,
            }
        )
    elif message.type is not WSMsgType.CLOSING:  # Which would mean that the client closed first.
        await send({"type": "websocket.close", "code": WSCloseCode.INTERNAL_ERROR})


def _sendable(code: int, otherwise: int) -> int:
    return otherwise if code in _RESERVED_CODES else code
