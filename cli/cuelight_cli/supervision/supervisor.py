"""Runs a role: its background process and, for `serve`, the relays."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from cuelight_cli.role import Briefing, Role
from cuelight_cli.supervision.child import Child
from cuelight_cli.supervision.ports import listen, url_of
from cuelight_cli.supervision.preflight import preflight
from cuelight_cli.supervision.relays import Relays
from cuelight_cli.supervision.reload import changes
from cuelight_core.config import Config, load_config
from cuelight_core.config.load import find_config
from cuelight_core.errors import UserError
from cuelight_core.logs import log_as
from cuelight_core.switchboard import open_line
from cuelight_core.tasks import spawn
from cuelight_proxy.relay.settings import FLUSH_SECONDS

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
        self._relays = None
        if role is Role.SERVE:
            listener = resources.enter_context(listen(config.proxy.host, config.proxy.port, "proxy"))
            self._relays = Relays(listener, resources.enter_context(closing(open_line())))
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

        fds = [self._admin.fileno()]
        if self._relays:
            self._relays.start(self._config)
            fds.append(self._relays.line.answering.fileno())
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
        if self._relays:
            upstream = self._config.require_upstream().base_url.partition("?")[0]
            base_url = f"{url_of(self._relays.listener)}/v1"
            lines.append(f"  proxy  {base_url}  (your app's base_url; forwards to {upstream})")
        lines.append(f"  admin  {url_of(self._admin)}  (console, API and /metrics)")
        return "\n".join(lines)

    def _briefing(self) -> Briefing:
        told, line_fd = self._config.model_dump(mode="json"), None
        if self._relays:
            told["proxy"]["port"] = self._relays.listener.getsockname()[1]  # The config may say 0.
            line_fd = self._relays.line.answering.fileno()
        return Briefing(self._role, told, self._admin.fileno(), line_fd)

    async def _follow(self, saved: AsyncIterator[Config]) -> None:
        async for config in saved:
            before, self._config = self._config, config
            self._background.send_order()
            if self._relays and (before.upstream, before.proxy) != (config.upstream, config.proxy):
                self._relays.start(config)
            log.info("reloaded the config")

    async def _stop(self) -> None:
        seconds = self._config.proxy.drain_seconds + FLUSH_SECONDS + _EXIT_SECONDS
        # The background process stays until the last relay has handed over its records.
        stops = [self._background.stop(seconds + _EXIT_SECONDS)]
        if self._relays:
            log.info("stopping: open requests have %g s to finish", self._config.proxy.drain_seconds)
            self._relays.listener.close()
            stops += (relay.stop(seconds) for relay in self._relays.children)
        await asyncio.gather(*stops)

    async def _kill_when_pressed(self, signals: asyncio.Queue[None]) -> None:
        await signals.get()
        for child in (self._background, *(self._relays.children if self._relays else ())):
            child.kill()


def _claim(data_dir: Path, resources: ExitStack) -> None:
    try:
        resources.enter_context(FileLock(data_dir / "lock", timeout=0))
    except Timeout:
        raise UserError(f"another cuelight is using {data_dir}; give this one its own --data-dir") from None
