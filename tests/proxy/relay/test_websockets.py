import pytest
from aiohttp import web
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from cuelight_cli.scripted import serving
from tests.support.waiting import eventually

KEY = {"authorization": "Bearer sk-caller"}


@pytest.fixture
def realtime(start_relay, cleanup):
    close_codes = []

    async def echo(request):
        if request.headers.get("authorization") != KEY["authorization"]:
            return web.Response(status=401, text="Sign in.")
        socket = web.WebSocketResponse(protocols=["realtime"])
        await socket.prepare(request)
        async for message in socket:
            if message.data == "bye":
                await socket.close(code=4001, message=b"as asked")
            else:
                await socket.send_frame(
                    message.data.encode() if message.type == 1 else message.data, message.type
                )
        close_codes.append(socket.close_code)
        return socket

    app = web.Application()
    app.router.add_get("/v1/realtime", echo)
    relay = start_relay(upstream__base_url=cleanup.enter_context(serving(app)) + "/v1")
    return relay, f"ws://127.0.0.1:{relay.port}/v1/realtime?model=m", close_codes


def test_messages_and_closes_pass_both_ways(realtime):
    relay, url, close_codes = realtime
    with connect(url, additional_headers=KEY, subprotocols=["other", "realtime"]) as socket:
        for message in ("Zoë", b"\x00\xff" * 100_000):
            socket.send(message)
            assert socket.recv() == message
        assert socket.subprotocol == "realtime"
        socket.close(4002)
    eventually(lambda: close_codes == [4002])

    with connect(url, additional_headers=KEY) as socket:
        socket.send("bye")
        with pytest.raises(ConnectionClosed, match=r"4001.*as asked"):
            socket.recv()
    eventually(lambda: [capture.status for capture in relay.captures] == [101, 101])


def test_a_declined_handshake_reaches_the_client(realtime):
    _, url, _ = realtime
    with pytest.raises(InvalidStatus) as raised:
        connect(url)
    assert (raised.value.response.status_code, raised.value.response.body) == (401, b"Sign in.")
