import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from cuelight_cli.scripted import Reply
from tests.support.command import cuelight
from tests.support.raw_upstream import raw_upstream
from tests.support.sidecar import FREE_PORTS
from tests.support.waiting import eventually


@pytest.fixture
def config(model):
    return f'upstream.base_url = "{model(lambda call: Reply("Fine."))}"\n'


@pytest.fixture
def held(cleanup):
    """An upstream whose streams stay open until `release` is set."""

    def answer(wire):
        wire.start_stream()
        wire.chunk(b'data: {"choices": [{"delta": {"content": "Hi"}}]}\n\n')
        upstream.release.wait()
        wire.chunk(b"data: [DONE]\n\n")
        wire.chunk(b"")

    upstream = cleanup.enter_context(raw_upstream(answer))
    upstream.release = threading.Event()
    cleanup.callback(upstream.release.set)
    return upstream


def stored(sidecar):
    try:
        return sidecar.api("summary")["exchanges"]
    except httpx.TransportError:  # The connection was to a process that has gone.
        return None


def test_killed_children_are_replaced_and_no_record_is_lost(serve, config):
    sidecar = serve(config + "proxy.workers = 2")
    [background] = sidecar.children("background")
    background.suspend()  # So that it dies with batches that it has not acknowledged.
    responses = [sidecar.chat() for _ in range(50)]
    background.kill()
    responses += [sidecar.chat() for _ in range(50)]
    assert all(response.is_success for response in responses)
    eventually(lambda: stored(sidecar) == 100)

    relays = sidecar.children("relay")
    for relay in relays:
        relay.kill()
    psutil.wait_procs(relays)
    assert sidecar.record(sidecar.chat())["status"] == 200
    assert (len(relays), stored(sidecar)) == (2, 101)


def test_sigterm_fails_readiness_finishes_streams_and_flushes_records(serve, held):
    sidecar = serve(f'upstream.base_url = "{held.origin}"')
    with ThreadPoolExecutor() as pool:
        stream = pool.submit(sidecar.chat, stream=True)
        eventually(lambda: held.seen)
        sidecar.process.terminate()
        eventually(lambda: sidecar.admin.get("/readyz").status_code == 503)
        assert sidecar.admin.get("/healthz").is_success
        held.release.set()

    assert stream.result().text.endswith("[DONE]\n\n")
    assert sidecar.process.wait() == 0
    assert "Traceback" not in sidecar.output
    assert sidecar.start().record(stream.result())["error"] is None


def test_a_killed_supervisor_leaves_no_child_and_no_temporary_file(serve, config, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    sidecar = serve(config, {"TMPDIR": str(temporary)})
    children = psutil.Process(sidecar.process.pid).children()
    sidecar.process.kill()
    assert len(children) == 2
    eventually(lambda: all(not child.is_running() or child.status() == "zombie" for child in children))
    assert not list(temporary.iterdir())


def test_a_reload_drops_no_stream_and_an_invalid_file_is_refused(serve, held, config):
    sidecar = serve(f'upstream.base_url = "{held.origin}"')
    [old_relay] = sidecar.children("relay")
    with ThreadPoolExecutor() as pool:
        stream = pool.submit(sidecar.chat, stream=True)
        eventually(lambda: held.seen)
        sidecar.config_file.write_text(config)
        eventually(lambda: "reloaded" in sidecar.output)
        eventually(lambda: not any(c.status == "LISTEN" for c in old_relay.net_connections()))
        assert "Fine." in sidecar.chat().text
        held.release.set()
    assert stream.result().text.endswith("[DONE]\n\n")
    eventually(lambda: stored(sidecar) == 2)

    sidecar.config_file.write_text(config + "rollout.candidat = 'x'")
    eventually(lambda: "did you mean candidate?" in sidecar.output)
    assert "Fine." in sidecar.chat().text


def test_a_refused_config_is_taken_once_the_file_that_it_names_appears(serve, config):
    sidecar = serve(config)
    sidecar.config_file.write_text(config + 'candidates.a.system_prompt_file = "a.txt"')
    eventually(lambda: "a.txt" in sidecar.output)
    for reloads, prompt in enumerate(("Be brief.", "Be quick."), 1):
        (sidecar.folder / "a.txt").write_text(prompt)
        eventually(lambda: sidecar.output.count("reloaded") == reloads)  # noqa: B023
    assert sidecar.output.count("is refused") == 1


def test_the_admin_port_serves_only_local_callers_or_the_token(serve, config):
    local = serve(config)
    for foreign in ({"origin": "https://site.example"}, {"host": "rebound.example"}):
        assert local.admin.post("/api/rollout/pause", headers=foreign).status_code == 403
        assert local.admin.get("/api/summary", headers=foreign).status_code == 403
        assert local.admin.get("/metrics", headers=foreign).is_success
    assert (local.folder / ".cuelight").stat().st_mode & 0o077 == 0
    assert "/api/rollout" in local.admin.get("/openapi.json").json()["paths"]

    guarded = serve(
        config + 'admin.token_env = "CUELIGHT_ADMIN_TOKEN"', {"CUELIGHT_ADMIN_TOKEN": "t0ken"}, "guarded"
    )
    assert guarded.admin.get("/api/summary").is_success
    assert httpx.get(f"{guarded.admin_url}/api/summary").status_code == 401
    assert httpx.get(f"{guarded.admin_url}/readyz").is_success

    second = cuelight("serve", cwd=local.folder, env=FREE_PORTS)
    assert (second.returncode, "another cuelight" in second.stderr) == (2, True)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("", "--upstream"),
        ('upstream.base_url = "localhost:9"', "http://"),
        ('upstream = { base_url = "http://127.0.0.1:9", api_key_env = "UNSET" }', "UNSET"),
        ('upstream.base_url = "http://127.0.0.1:9"\nadmin.host = "0.0.0.0"', "admin.token_env"),
        (
            'upstream.base_url = "http://127.0.0.1:9"\nproxy.host = "::"\ncandidates.a.api_key_env = "HOME"',
            "proxy.client_keys_env",
        ),
        (
            'upstream.base_url = "http://127.0.0.1:9"\ncandidates.a.system_prompt_file = "gone.txt"',
            "gone.txt",
        ),
        (
            'upstream.base_url = "http://127.0.0.1:9"\nrollout.webhooks = [{ url_env = "UNSET" }]',
            "rollout.webhooks.0.url_env",
        ),
        (
            'upstream.base_url = "http://127.0.0.1:9"\njudge = { model = "j", rubric_file = "gone.toml" }',
            "gone.toml",
        ),
    ],
)
def test_an_unsafe_or_broken_config_is_refused_with_its_reason(tmp_path, settings, complaint):
    (tmp_path / "cuelight.toml").write_text(settings)
    result = cuelight("serve", cwd=tmp_path, env=FREE_PORTS)
    assert (result.returncode, complaint in result.stderr) == (2, True), result.stderr


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = cuelight("serve", "--upstream", "http://127.0.0.1:9", "--port", port, cwd=tmp_path)
    assert (result.returncode, f"127.0.0.1:{port}" in result.stderr) == (2, True)
