import asyncio
import json
import socket
import ssl

import pytest
import trustme

from cuelight_judge.chat import ChatClient
from tests.support.raw_upstream import Wire, raw_upstream

HELLO = json.dumps({"choices": [{"message": {"content": "Hello."}, "finish_reason": "stop"}]}).encode()


def greet(wire):
    wire.reply(HELLO)


def post(base_url, timeout=60, ca_file=None):
    async def call():
        client = ChatClient(base_url, "sk-secret", timeout, ca_file)
        try:
            return await client.post(b"{}")
        finally:
            await client.close()

    return asyncio.run(call())


def test_the_base_urls_query_stays_a_query():
    with raw_upstream(greet) as server:
        assert post(f"{server.origin}/my%20model/?api-version=1").answer.text == "Hello."
    assert server.seen[0].target == "/my%20model/chat/completions?api-version=1"


def test_a_redirect_takes_the_dialog_nowhere():
    with (
        raw_upstream(greet) as other,
        raw_upstream(lambda wire: wire.reply(b"", 307, [("location", other.origin)])) as server,
    ):
        reply = post(server.origin)
    assert (reply.status, reply.answer.error, other.seen) == (307, "bad_request", [])


def test_a_private_authority_is_trusted_only_when_named(tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with raw_upstream(greet, tls) as server:
        assert "CERTIFICATE_VERIFY_FAILED" in post(server.origin).answer.error_message
        assert post(server.origin, ca_file=tmp_path / "ca.pem").answer.text == "Hello."


def test_the_environments_proxy_is_used_unless_no_proxy_names_the_host(monkeypatch):
    with raw_upstream(greet) as server, raw_upstream(greet) as proxy:
        monkeypatch.setenv("http_proxy", proxy.origin)
        for no_proxy in ("", "127.0.0.1"):
            monkeypatch.setenv("no_proxy", no_proxy)
            post(server.origin)
    assert [seen.target for seen in proxy.seen + server.seen] == [
        f"{server.origin}/chat/completions",
        "/chat/completions",
    ]


def test_a_proxy_that_tunnels_never_sees_the_key(monkeypatch):
    with raw_upstream(lambda wire: wire.reply(b"", 403)) as proxy:
        monkeypatch.setenv("https_proxy", proxy.origin)
        monkeypatch.setenv("no_proxy", "")
        assert "the proxy answered 403" in post("https://127.0.0.1:1").answer.error_message
    [connect] = proxy.seen
    assert "sk-secret" not in str(connect.headers)


def break_off(wire):
    wire.start(200, [("content-length", "99")])
    wire.hang_up()


@pytest.mark.parametrize(
    ("answer", "timeout", "cause"),
    [
        (Wire.wait_for_hang_up, 0.05, "timeout"),
        (break_off, 60, "unreachable"),
        (lambda wire: wire.reply(b'{"error": {"message": "Bad key sk-secret"}}'), 60, "in_band"),
        (lambda wire: wire.reply(b"<html>Sign in</html>"), 60, "unreadable"),
    ],
)
def test_a_failure_names_its_cause_and_no_key(answer, timeout, cause):
    with raw_upstream(answer) as server:
        failed = post(f"{server.origin}?key=sk-in-query", timeout).answer
    assert failed.error == cause
    assert "sk-" not in failed.error_message


def test_a_closed_port_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        origin = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert post(origin).answer.error_message.startswith(f"cannot reach {origin}: ")
