"""Watches the config, and the prompt files that it names, for changes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

from cuelight_core.config import Config
from cuelight_core.errors import UserError
from cuelight_core.routing.plan import Patch

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_FIXED_AT_START = (
    *("proxy.host", "proxy.port", "proxy.workers", "admin.host", "admin.port"),
    *("storage.data_dir", "control.url"),
)


class _Reading(NamedTuple):
    config: Config
    patches: list[Patch]


def _read(load: Callable[[], Config], running: Config) -> _Reading | str:
    """The config with its prompts, or what is wrong with it."""
    try:
        config = load()
    except UserError as error:
        return str(error)
    if fixed := [key for key in _FIXED_AT_START if attrgetter(key)(config) != attrgetter(key)(running)]:
        return f"a change to {fixed[0]} needs a restart"
    return _Reading(config, _patches(config))


def _patches(config: Config) -> list[Patch]:
    # A sidecar of a fleet need not have the prompt files: its patches come from control.
    with suppress(UserError):
        return [config.patch(name) for name in config.candidates]
    return []


async def changes(load: Callable[[], Config], running: Config) -> AsyncIterator[Config]:
    """Each new valid config. An invalid one is reported once, and the old one stays."""
    in_use = _Reading(running, _patches(running))
    reported = previous = _read(load, running)
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        reading = _read(load, running)
        # Twice the same, so that a file is not taken while an editor is halfway through saving it.
        if reading == previous:
            if isinstance(reading, _Reading) and reading != in_use:
                in_use = reading
                yield reading.config
            elif isinstance(reading, str) and reading != reported:
                log.error("the changed config is refused, and the old one stays: %s", reading)
            reported = reading
        previous = reading
