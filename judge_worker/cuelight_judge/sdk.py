"""The `openai` client, as the judge and the eval runner both need it."""

import ssl
from pathlib import Path
from typing import Any

import openai

from cuelight_core.textfile import reading
from cuelight_core.tls import trusting_also

# Makes a relay forward the call without recording, mirroring or sampling it.
INTERNAL_HEADER = "x-cuelight-internal"

_PLAIN_HEADERS = frozenset(
    {"host", "accept", "accept-encoding", "connection", "content-length", "content-type", "user-agent"}
)


def open_client(
    base_url: str, api_key: str | None, *, timeout: float, max_retries: int = 0, ca_file: Path | None = None
) -> openai.AsyncOpenAI:
    """A client that sends `api_key` and no other credential, to `base_url` and nowhere else."""

    async def send_only_our_headers(request: Any) -> None:
        # The SDK adds an organisation, a project and any header at all from OPENAI_* variables.
        for name in list(request.headers):
            if name not in _PLAIN_HEADERS and not name.startswith("x-stainless-"):
                del request.headers[name]
        request.headers[INTERNAL_HEADER] = "1"
        if api_key:
            request.headers["authorization"] = f"Bearer {api_key}"

    return openai.AsyncOpenAI(
        base_url=base_url,
        api_key="set by the hook",
        timeout=timeout,
        max_retries=max_retries,
        http_client=openai.DefaultAsyncHttpxClient(
            verify=_trusting(ca_file) if ca_file else True,
            follow_redirects=False,
            event_hooks={"request": [send_only_our_headers]},
        ),
    )


def _trusting(ca_file: Path) -> ssl.SSLContext:
    with reading(ca_file):
        return trusting_also(ca_file)
