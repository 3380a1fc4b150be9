"""Watches the config, and the files that it names, for changes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from operator import attrgetter
from pathlib import Path

from cuelight_cli.role import Role
from cuelight_cli.supervision.preflight import preflight
from cuelight_core.config import Config
from cuelight_core.config.walk import settings_in
from cuelight_core.errors import UserError
from cuelight_core.routing.plan import Patch

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_SETTLE_SECONDS = 0.2  # So that a file is not taken while an editor is halfway through saving it.
_FIXED_AT_START = (
    *("proxy.host", "proxy.port", "proxy.workers", "admin.host", "admin.port"),
    *("storage.data_dir", "control.url"),
)
_WRITTEN_BY_US = ("storage.data_dir", "regressions.path")


async def changes(
    file: Path, load: Callable[[], Config], role: Role, running: Config
) -> AsyncIterator[Config]:
    """Each new valid config. An invalid one is reported once, and the old one stays."""
    watch = _Watch([file])
    in_use, reported = (running, _patches(running)), ""
    while True:
        await watch.next_change()
        try:
            config = load()
            watch.files = [file, *_named_files(config)]
            _refuse_fixed_keys(config, running)
            preflight(config, role)
        except UserError as error:
            if str(error) != reported:
                log.error("the changed config is refused, and the old one stays: %s", error)
            reported = str(error)
            continue
        reported = ""
        if (saved := (config, _patches(config))) != in_use:
            in_use = saved
            yield config


class _Watch:
    """Compares contents, which holds on any file system and however a file is replaced."""

    def __init__(self, files: list[Path]) -> None:
        self.files = files
        self._seen: list[bytes | None] = []

    async def next_change(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if (contents := _contents(self.files)) != self._seen:
                await asyncio.sleep(_SETTLE_SECONDS)
                if contents == _contents(self.files):
                    self._seen = contents
                    return


def _contents(files: Iterable[Path]) -> list[bytes | None]:
    def read(file: Path) -> bytes | None:
        with suppress(OSError), file.open("rb", buffering=0) as opened:
            return opened.read()
        return None

    return list(map(read, files))


def _named_files(config: Config) -> list[Path]:
    return [
        value for key, value in settings_in(config) if isinstance(value, Path) and key not in _WRITTEN_BY_US
    ]


def _refuse_fixed_keys(config: Config, running: Config) -> None:
    for key in _FIXED_AT_START:
        if attrgetter(key)(config) != attrgetter(key)(running):
            raise UserError(f"a change to {key} needs a restart")


def _patches(config: Config) -> list[Patch]:
    # A sidecar of a fleet need not have the prompt files: its patches come from control.
    with suppress(UserError):
        return [config.patch(name) for name in config.candidates]
    return []
