"""Runs a role: its background process and, for `serve`, the relays."""

import asyncio
import logging
import signal
import socket
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from cuelight_cli.role import Briefing, Role
from cuelight_cli.supervision.child import Child
from cuelight_cli.supervision.ports import listen, url_of
from cuelight_cli.supervision.preflight import preflight
from cuelight_cli.supervision.reload import changes
from cuelight_core.config import Config, load_config
from cuelight_core.config.load import find_config
from cuelight_core.errors import UserError
from cuelight_core.logs import log_as
from cuelight_core.switchboard import open_line
from cuelight_core.tasks import spawn
from cuelight_proxy.relay.settings import FLUSH_SECONDS, RelaySettings

log = logging.getLogger(__name__)

_EXIT_SECONDS = 10  # Beyond a child's own deadlines.


def supervise(role: Role, file: Path | None, options: Mapping[str, object]) -> None:
    file = find_config(file)
    load = partial(load_config, file, options)
    config = load()
    preflight(config, role)
    # A pipe, such as `--config <(...)`, can be read only once.
    saved = changes(file, load, role, config) if file and file.is_file() else None
    log_as("supervisor")
    with ExitStack() as resources:
        asyncio.run(Supervisor(role, config, resources).run(saved))


class Supervisor:
    def __init__(self, role: Role, config: Config, resources: ExitStack) -> None:
        self._role = role
        self._config = config
        self._relays: list[Child] = []
        self._retired: list[Child] = []
        self._proxy = self._link = self._line = None
        if role is Role.SERVE:
            self._proxy = resources.enter_context(listen(config.proxy.host, config.proxy.port, "proxy"))
            self._line = resources.enter_context(closing(open_line()))
            # Not in the data folder: a socket's path must be short.
            folder = resources.enter_context(tempfile.TemporaryDirectory(prefix="cuelight-"))
            self._link = resources.enter_context(
                socket.create_server(f"{folder}/link", family=socket.AF_UNIX)
            )
        self._admin = resources.enter_context(listen(config.admin.host, config.admin.port, "admin"))
        if role is not Role.JUDGE:
            _claim(config.storage.private_dir(), resources)

    async def run(self, saved: AsyncIterator[Config] | None) -> None:
        signals: asyncio.Queue[None] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, signals.put_nowait, None)
        loop.add_signal_handler(
            signal.SIGHUP, log.info, "the config is watched, and needs no signal to reload"
        )

        self._relays = self._start_relays()
        fds = [
            listener.fileno()
            for listener in (self._admin, self._link, self._line and self._line.answering)
            if listener
        ]
        self._background = Child("the background process", "cuelight_cli.background", fds, self._briefing)
        print(self._banner(), flush=True)
        watching = spawn(self._follow(saved), "watch the config") if saved else None

        await signals.get()
        if watching:
            watching.cancel()
        spawn(self._kill_when_pressed(signals), "await a second interrupt")
        await self._stop()

    def _banner(self) -> str:
        lines = [f"cuelight {self._role}"]
        if self._proxy:
            upstream = self._config.require_upstream().base_url.partition("?")[0]
            lines.append(f"  proxy  {url_of(self._proxy)}/v1  (your app's base_url; forwards to {upstream})")
        lines.append(f"  admin  {url_of(self._admin)}  (console, API and /metrics)")
        return "\n".join(lines)

    def _briefing(self) -> Briefing:
        told = self._config.model_dump(mode="json")
        if self._proxy:
            told["proxy"]["port"] = self._proxy.getsockname()[1]  # The config may say 0.
        return Briefing(
            self._role,
            told,
            self._admin.fileno(),
            self._link.fileno() if self._link else None,
            self._line.answering.fileno() if self._line else None,
        )

    def _start_relays(self) -> list[Child]:
        if not (self._proxy and self._link and self._line):
            return []
        fd = self._proxy.fileno()
        settings = self._config.model_dump(mode="json", include={"upstream", "proxy"}) | {
            "listener_fd": fd,
            "link_path": self._link.getsockname(),
            "line_fd": self._line.calling.fileno(),
            "data_dir": str(self._config.storage.data_dir),
        }
        return [
            Child(
                f"relay {number}",
                "cuelight_proxy.relay",
                [fd, self._line.calling.fileno()],
                partial(msgspec.convert, settings | {"number": number}, RelaySettings),
            )
            for number in range(self._config.proxy.workers)
        ]

    async def _follow(self, saved: AsyncIterator[Config]) -> None:
        async for config in saved:
            before, self._config = self._config, config
            self._background.send_order()
            if (before.upstream, before.proxy) != (config.upstream, config.proxy):
                # New connections wait in the port's backlog for the new relays. The old finish their streams.
                for relay in self._relays:
                    relay.retire()
                self._retired = [*(old for old in self._retired if not old.has_ended), *self._relays]
                self._relays = self._start_relays()
            log.info("reloaded the config")

    async def _stop(self) -> None:
        log.info("stopping: open requests have %g s to finish", self._config.proxy.drain_seconds)
        if self._proxy:
            self._proxy.close()
        seconds = self._config.proxy.drain_seconds + FLUSH_SECONDS + _EXIT_SECONDS
        # The background process stays until the last relay has handed over its records.
        relays = (relay.stop(seconds) for relay in (*self._relays, *self._retired))
        await asyncio.gather(*relays, self._background.stop(seconds + _EXIT_SECONDS))

    async def _kill_when_pressed(self, signals: asyncio.Queue[None]) -> None:
        await signals.get()
        for child in (*self._relays, *self._retired, self._background):
            child.kill()


def _claim(data_dir: Path, resources: ExitStack) -> None:
    try:
        resources.enter_context(FileLock(data_dir / "lock", timeout=0))
    except Timeout:
        raise UserError(f"another cuelight is using {data_dir}; give this one its own --data-dir") from None
