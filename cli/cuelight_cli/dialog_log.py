"""Reads a log of dialogs for `analyze`: JSON lines of `{"id", "messages"}` in the chat completions form."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from cuelight_core.errors import UserError
from cuelight_core.records.dialog import Answer, Prompt
from cuelight_core.tabular import read_rows, structured
from cuelight_core.wire import messages_from_chat, tools_from_chat

_ROLES = ("system", "developer", "user", "human", "assistant", "ai", "model", "tool", "function")


class _Turn(msgspec.Struct):
    """The API's own parser forgives any mistake, so what would silently change a result is checked here."""

    role: str
    content: str | list[dict[str, Any] | str] | dict[str, Any] | None = None
    tool_calls: list[dict[str, Any]] | None = None
    refusal: str | None = None
    finish_reason: str | None = None

    def __post_init__(self) -> None:
        if self.role.lower() not in _ROLES:
            raise ValueError(f"role must be one of {', '.join(_ROLES)}")
        if isinstance(self.content, list) and any(
            isinstance(part, dict) and part.get("type") in ("tool_use", "tool_result")
            for part in self.content
        ):
            raise ValueError("tool calls must be in the chat completions form, not Anthropic's")


class _Line(msgspec.Struct):
    messages: list[_Turn]
    tools: list[dict[str, Any]] | None = None
    tool_choice: Any = None
    response_format: dict[str, Any] | None = None


class LoggedDialog(NamedTuple):
    line: int
    id: Any
    log: Prompt
    answers: dict[int, Answer]


def read_log(path: Path) -> Iterator[LoggedDialog]:
    for number, row in read_rows(path, ("id", *_Line.__struct_fields__)):
        fields = {name: structured(row[name]) for name in _Line.__struct_fields__ if name in row}
        try:
            line = msgspec.convert(fields, _Line)
        except msgspec.ValidationError as error:
            raise UserError(f"{path}, line {number}: {error}") from error
        log = Prompt(
            messages=messages_from_chat(fields["messages"]),
            tools=tools_from_chat(line.tools),
            response_format=line.response_format,
            params={"tool_choice": line.tool_choice},
        )
        answers = {
            index: Answer(refusal=turn.refusal or "", finish_reason=turn.finish_reason)
            for index, turn in enumerate(line.messages)
            if turn.refusal or turn.finish_reason
        }
        yield LoggedDialog(number, row.get("id", number), log, answers)
