import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import trustme

from tests.proxy.relay.wire import CHAT
from tests.support.raw_upstream import raw_upstream


@pytest.fixture
def secure(cleanup, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    server = cleanup.enter_context(raw_upstream(tls=tls))
    server.ca_file = str(tmp_path / "ca.pem")
    authority.cert_pem.write_to_path(server.ca_file)
    return server


def test_an_https_upstream_must_be_trusted(start_relay, secure):
    refused = start_relay(upstream__base_url=secure.origin).chat()
    assert refused.status_code == 502
    assert "upstream.ca_file" in refused.json()["error"]["message"]
    assert secure.seen == []

    assert start_relay(upstream__base_url=secure.origin, upstream__ca_file=secure.ca_file).chat().is_success


def test_a_slow_client_gets_the_end_of_a_reply_that_ends_by_closing(start_relay, secure):
    """The fault needs the upstream to end just as the buffers fill, so a range of sizes is tried."""
    sizes = range(2_500_000, 5_500_000, 100_000)

    def answer(wire):
        wire.close_connection = True
        wire.start(200, [("connection", "close")])
        for _ in range(int(wire.seen.body) // 50_000):
            wire.wfile.write(b"x" * 50_000)
            time.sleep(0.002)

    def received(size):
        with relay.http.stream("POST", CHAT, content=str(size)) as response:
            time.sleep(1.5)
            return len(response.read())

    secure.answer = answer
    relay = start_relay(upstream__base_url=secure.origin, upstream__ca_file=secure.ca_file)
    with ThreadPoolExecutor(len(sizes)) as clients:
        assert list(clients.map(received, sizes)) == list(sizes)


def test_https_proxy_and_no_proxy_are_honoured(start_relay, secure, cleanup):
    def pipe(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    def tunnel(wire):
        wire.close_connection = True
        with socket.create_connection(("127.0.0.1", secure.server_port)) as far:
            wire.start(200)
            threading.Thread(target=pipe, args=(far, wire.connection), daemon=True).start()
            pipe(wire.connection, far)

    proxy = cleanup.enter_context(raw_upstream(tunnel))
    env = {"https_proxy": proxy.origin.replace("//", "//me:pw@"), "SSL_CERT_FILE": secure.ca_file}

    assert start_relay(env | {"no_proxy": "127.0.0.1"}, upstream__base_url=secure.origin).chat().is_success
    assert proxy.seen == []

    assert start_relay(env | {"no_proxy": ""}, upstream__base_url=secure.origin).chat().is_success
    [connect] = proxy.seen
    assert (connect.method, connect.headers["proxy-authorization"]) == ("CONNECT", "Basic bWU6cHc=")
    assert "proxy-authorization" not in secure.seen[-1].headers


def test_a_plain_http_proxy_gets_the_whole_url_and_its_credentials(start_relay, upstream, cleanup):
    proxy = cleanup.enter_context(raw_upstream())
    relay = start_relay({"http_proxy": proxy.origin.replace("//", "//me:pw@"), "no_proxy": ""})

    assert relay.chat().is_success
    assert relay.chat().is_success

    seen = [(each.target, each.headers["proxy-authorization"]) for each in proxy.seen]
    assert seen == [(upstream.origin + CHAT, "Basic bWU6cHc=")] * 2
