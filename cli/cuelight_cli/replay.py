"""Turns logged dialogs back into the requests that produced them, and sends those."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec
from rich.console import Console
from rich.progress import Progress

from cuelight_core.errors import UserError
from cuelight_core.tabular import read_rows, structured

_REQUEST_FIELDS = ("model", "tools", "tool_choice", "response_format")
_NESTED_FIELDS = ("messages", "tools", "response_format")
_TIMEOUT = aiohttp.ClientTimeout(total=None, connect=10, sock_read=600)


class LoggedDialog(msgspec.Struct):
    messages: list[dict[str, Any]]
    id: str | int = ""
    tag: str | None = None
    user: str | int | None = None
    model: str | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: Any = None
    response_format: dict[str, Any] | None = None

    @property
    def asks(self) -> list[int]:
        """For each request that the app made, the number of messages in it."""
        roles = [message.get("role") for message in self.messages]
        answers = [index for index, role in enumerate(roles) if index and role == "assistant"]
        return answers or ([len(roles)] if roles else [])

    @property
    def headers(self) -> dict[str, str]:
        labels = {"conversation": self.id, "tag": self.tag, "user": self.user}
        return {f"x-cuelight-{name}": _one_line(str(value)) for name, value in labels.items() if value}


def _one_line(text: str) -> str:
    return text if text.isprintable() else quote(text)


def read_dialogs(file: Path) -> Iterator[LoggedDialog]:
    for number, row in read_rows(file, LoggedDialog.__struct_fields__):
        fields = {name: structured(value) if name in _NESTED_FIELDS else value for name, value in row.items()}
        try:
            dialog = msgspec.convert(fields, LoggedDialog)
        except msgspec.ValidationError as error:
            raise UserError(f"{file}, line {number}: {error}") from error
        for message in dialog.messages:
            if not isinstance(message.get("role"), str):
                raise UserError(f'{file}, line {number}: a message has no "role"')
            message["role"] = message["role"].strip().lower()
        dialog.id = str(dialog.id) or f"{file.name}:{number}"
        yield dialog


@dataclass
class Tally:
    dialogs: int = 0
    answered: int = 0
    failures: Counter[str] = field(default_factory=Counter)
    first_failure: str = ""

    def fail(self, kind: str, detail: object) -> None:
        self.failures[kind] += 1
        self.first_failure = self.first_failure or f"{kind}: {str(detail)[:300]!r}"

    def as_json(self) -> dict[str, object]:
        failed = self.failures.total()
        counts = {"dialogs": self.dialogs, "requests": self.answered + failed, "failed": failed}
        return {**counts, "failures": self.failures}

    def __str__(self) -> str:
        failed = self.failures.total()
        summary = (
            f"Sent {self.answered + failed:,} requests from {self.dialogs:,} dialogs; {failed:,} failed."
        )
        return summary + "".join(f"\n  {kind}: {count:,}" for kind, count in self.failures.most_common())


@dataclass(frozen=True)
class Sender:
    base_url: str
    api_key: str | None
    fields: dict[str, Any]
    system_prompt: str | None = None
    turns: int | None = None

    def requests(self, dialog: LoggedDialog) -> Iterator[dict[str, Any]]:
        own = {name: value for name in _REQUEST_FIELDS if (value := getattr(dialog, name))}
        opening = [{"role": "system", "content": self.system_prompt}] if self.system_prompt else []
        for length in dialog.asks[: self.turns]:
            yield self.fields | own | {"messages": opening + dialog.messages[:length]}

    async def send(self, dialogs: Iterable[LoggedDialog], concurrency: int, total: int) -> Tally:
        tally, waiting = Tally(), iter(dialogs)
        headers = {"content-type": "application/json"}
        if self.api_key:
            headers["authorization"] = f"Bearer {self.api_key}"
        console = Console(stderr=True)
        progress = Progress(console=console, transient=True, disable=not console.is_terminal)
        bar = progress.add_task("Replaying", total=total)

        async def take_turns(http: aiohttp.ClientSession) -> None:
            for dialog in waiting:
                tally.dialogs += 1
                for body in self.requests(dialog):
                    await self._post(http, body, dialog.headers, tally)
                    progress.advance(bar)

        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(connector=connector, headers=headers, timeout=_TIMEOUT) as http:
            with progress:
                await asyncio.gather(*(take_turns(http) for _ in range(concurrency)))
        return tally

    async def _post(
        self, http: aiohttp.ClientSession, body: dict[str, Any], headers: dict[str, str], tally: Tally
    ) -> None:
        url = f"{self.base_url.rstrip('/')}/chat/completions"
        try:
            async with http.post(url, data=msgspec.json.encode(body), headers=headers) as response:
                reply = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            tally.fail(type(error).__name__, error)
        else:
            if response.status == 200:
                tally.answered += 1
            else:
                tally.fail(f"status {response.status}", reply.decode(errors="replace"))
