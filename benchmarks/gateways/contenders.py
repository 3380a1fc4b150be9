"""How each gateway starts. Peers run with their telemetry off, and cuelight with its defaults."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from benchmarks.gateways.mock import HANGING_PATH
from benchmarks.gateways.workloads import MODEL
from tests.support.installed import TOOLS
from tests.support.service import free_port
from tests.support.waiting import eventually


@dataclass(frozen=True)
class Place:
    folder: Path
    upstream: str
    ca_file: Path
    core: int

    def write(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name

    def launch(self, *command: object, **env: str) -> subprocess.Popen:
        with (self.folder / "output.log").open("w") as output:
            return subprocess.Popen(
                ["taskset", "--cpu-list", str(self.core), *map(str, command)],
                cwd=self.folder,
                env=os.environ | {"SSL_CERT_FILE": str(self.ca_file)} | env,
                stdout=output,
                stderr=subprocess.STDOUT,
                process_group=0,
            )


@dataclass
class Gateway:
    process: subprocess.Popen
    base_url: str
    models: tuple[str, str] = (MODEL, MODEL)  # What a client asks for: to chat, and to embed.
    admin_url: str | None = None

    def processes(self, marked: str = "") -> list[psutil.Process]:
        top = psutil.Process(self.process.pid)
        return [each for each in (top, *top.children(recursive=True)) if marked in " ".join(each.cmdline())]

    def cpu_seconds(self, marked: str = "") -> float:
        # Linux's id for a process's CPU clock. /proc counts only in hundredths of a second.
        return sum(time.clock_gettime(~each.pid << 3 | 2) for each in self.processes(marked))

    def megabytes(self, marked: str = "") -> float:
        return sum(each.memory_info().rss for each in self.processes(marked)) / 1e6

    def await_url(self, url: str) -> "Gateway":
        def answers() -> bool | None:
            assert self.process.poll() is None, "the gateway exited; see its output.log"
            with suppress(httpx.TransportError):
                return not httpx.get(url, timeout=60).is_server_error

        eventually(answers, 120)
        return self

    def stop(self) -> None:
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def nginx(place: Place) -> Gateway:
    port, (scheme, address) = free_port(), place.upstream.replace("localhost", "127.0.0.1").split("://")
    config = f"""
        daemon off; master_process off; pid nginx.pid; error_log stderr;
        events {{ worker_connections 16384; }}
        http {{
            access_log off; keepalive_requests 100000000;
            client_max_body_size 64m; client_body_buffer_size 16m;
            client_body_temp_path body; proxy_temp_path proxy;
            upstream mock {{ server {address}; keepalive 4096; keepalive_requests 100000000; }}
            server {{
                listen 127.0.0.1:{port} backlog=4096;
                location = /up {{ return 200; }}
                location / {{
                    proxy_pass {scheme}://mock; proxy_http_version 1.1; proxy_set_header Connection "";
                    proxy_buffering off;
                }}
            }}
        }}"""
    process = place.launch("nginx", "-p", place.folder, "-c", place.write("nginx.conf", config))
    return Gateway(process, f"http://127.0.0.1:{port}/v1").await_url(f"http://127.0.0.1:{port}/up")


_RUN_TENSORZERO = """
import pathlib, signal
from tensorzero.tensorzero import _start_http_gateway
none = dict.fromkeys(["clickhouse_url", "postgres_url", "valkey_url"])
gateway = _start_http_gateway(config_file="tensorzero.toml", async_setup=False, **none)
pathlib.Path("url").write_text(gateway.base_url)
signal.pause()
"""


def tensorzero(place: Place) -> Gateway:
    target = f'model_name = "{MODEL}", api_base = "{place.upstream}/v1/"'
    provider = f'{{ type = "openai", {target}, api_key_location = "none" }}'
    config = f"""
        gateway = {{ disable_pseudonymous_usage_analytics = true, observability.enabled = false }}
        object_storage.type = "disabled"
        models.mock = {{ routing = ["mock"], providers.mock = {provider} }}
        embedding_models.mock = {{ routing = ["mock"], providers.mock = {provider} }}
    """
    place.write("tensorzero.toml", config)
    process = place.launch(TOOLS / "tensorzero/bin/python", "-c", _RUN_TENSORZERO, RUST_LOG="error")
    told = place.folder / "url"
    url = eventually(lambda: told.exists() and told.read_text())
    return Gateway(
        process, url.rstrip("/"), ("tensorzero::model_name::mock", "tensorzero::embedding_model_name::mock")
    )


def litellm(place: Place) -> Gateway:
    port, target = (
        free_port(),
        {"model": f"openai/{MODEL}", "api_base": f"{place.upstream}/v1", "api_key": "none"},
    )
    config = {"model_list": [{"model_name": MODEL, "litellm_params": target}]}
    config["general_settings"] = {"master_key": "sk-benchmark-0123456789"}
    process = place.launch(
        *(TOOLS / "litellm/bin/litellm", "--config", place.write("litellm.yaml", json.dumps(config))),
        *("--host", "127.0.0.1", "--port", port, "--telemetry", "False"),
        LITELLM_LOCAL_MODEL_COST_MAP="True",
        LITELLM_LOG="ERROR",
    )
    return Gateway(process, f"http://127.0.0.1:{port}/v1").await_url(
        f"http://127.0.0.1:{port}/health/liveliness"
    )


def cuelight(settings: str = "") -> Callable[[Place], Gateway]:
    def start(place: Place) -> Gateway:
        place.write("cuelight.toml", settings.replace("UPSTREAM", place.upstream))
        port, admin_port = free_port(), free_port()
        options = ("--upstream", f"{place.upstream}/v1", "--port", port, "--admin-port", admin_port)
        process = place.launch(sys.executable, "-m", "cuelight_cli", "serve", *options)
        admin_url = f"http://127.0.0.1:{admin_port}"
        return Gateway(process, f"http://127.0.0.1:{port}/v1", admin_url=admin_url).await_url(
            f"{admin_url}/readyz"
        )

    return start


def _shadow(rate: float, path: str = "") -> str:
    return f"""
        candidates.new = {{ model = "gpt-4o-mini", base_url = "UPSTREAM{path}/v1" }}
        [rollout]
        candidate = "new"
        shadow_rate = {rate}
        shadow_daily_budget_usd = 1e6
        plain_deadline_seconds = 3600
    """


GATEWAYS = {
    "nginx": nginx,
    "TensorZero": tensorzero,
    "LiteLLM": litellm,
    "cuelight": cuelight(),
    "cuelight, 2 workers": cuelight("proxy.workers = 2"),
    "cuelight, shadow 10%": cuelight(_shadow(0.1)),
    "cuelight, shadow 100%": cuelight(_shadow(1)),
    "cuelight, shadow hangs": cuelight(_shadow(1, HANGING_PATH)),
}
