"""Brings control's hashing secret to a sidecar, so that one user has one hash across the fleet."""

import asyncio
import logging
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx

from cuelight_core.config.root import Config
from cuelight_core.errors import UserError
from cuelight_core.fleet import SECRET_PATH, check_reply, client_options

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5


async def fetch_secret(config: Config) -> bytes:
    """Control's secret; while it does not answer, the copy from last time; with no copy, wait for it.

    A secret of its own would be worse than waiting: what is hashed with it could never be erased.
    """
    copy = config.storage.private_dir() / "fleet-secret"
    problem = ""
    async with httpx.AsyncClient(timeout=3, **client_options(config.control)) as control:
        while True:
            try:
                reply = await control.get(SECRET_PATH)
                check_reply(reply)
            except (httpx.HTTPError, UserError) as error:
                if kept := _read(copy):
                    return kept
                if problem != (problem := str(error) or type(error).__name__):
                    log.warning(
                        "recording waits for the hashing secret from %s: %s", config.control.url, problem
                    )
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                _keep(copy, reply.content)
                return reply.content


def _read(copy: Path) -> bytes | None:
    return copy.read_bytes() if copy.exists() else None


def _keep(copy: Path, secret: bytes) -> None:
    # A temporary file is private from its first byte. A full disk costs only the copy.
    with suppress(OSError), tempfile.NamedTemporaryFile(dir=copy.parent, delete=False) as draft:
        draft.write(secret)
        draft.flush()
        Path(draft.name).replace(copy)
