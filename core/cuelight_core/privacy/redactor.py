"""Redacts a string, and every string of a dialog."""

from typing import Any, TypeVar

from msgspec import json
from msgspec.structs import replace

from cuelight_core.config.privacy import PrivacyConfig
from cuelight_core.privacy import addresses, credentials, numbers
from cuelight_core.privacy.escapes import BACKSLASH, PERCENT, swap_through
from cuelight_core.privacy.rules import Scanner
from cuelight_core.privacy.stand_ins import StandIns
from cuelight_core.records.dialog import Answer, Dialog, Message, Prompt, Tool, ToolCall

Document = TypeVar("Document", bound=dict[str, Any] | None)

_MEMORY_CHARACTERS = 8_000_000
_ENTRY_CHARACTERS = 100  # What an entry costs beside its text.


class Redactor:
    """Safe to share between threads."""

    def __init__(self, config: PrivacyConfig, secret: bytes) -> None:
        personal = (*addresses.RULES, *numbers.RULES) if config.redact else ()
        self._scanner = Scanner((*credentials.RULES, *personal), StandIns(secret))
        # Each turn repeats the system prompt and the history. Keyed by hash, so that no raw text is held.
        self._seen: dict[tuple[int, int], str] = {}
        self._room = _MEMORY_CHARACTERS

    def text(self, text: str) -> str:
        key = hash(text), len(text)
        if (known := self._seen.get(key)) is not None:
            return known or text
        redacted = self._redact(text)
        changed = "" if redacted == text else redacted
        self._room -= len(changed) + _ENTRY_CHARACTERS
        if self._room < 0:
            self._seen, self._room = {}, _MEMORY_CHARACTERS
        else:
            self._seen[key] = changed
        return redacted

    def dialog(self, dialog: Dialog) -> Dialog:
        return Dialog(dialog.api, self._prompt(dialog.prompt), self.answer(dialog.answer))

    def answer(self, answer: Answer) -> Answer:
        return replace(
            answer,
            text=self.text(answer.text),
            tool_calls=self._calls(answer.tool_calls),
            refusal=self.text(answer.refusal),
            finish_reason=answer.finish_reason and self.text(answer.finish_reason),
            model=self.text(answer.model),
            error_message=self.text(answer.error_message),
        )

    def _prompt(self, prompt: Prompt) -> Prompt:
        text = self.text
        return replace(
            prompt,
            model=text(prompt.model),
            messages=[
                Message(text(m.role), text(m.content), self._calls(m.tool_calls), text(m.tool_call_id))
                for m in prompt.messages
            ],
            tools=[
                Tool(text(t.name), text(t.description), self._document(t.parameters)) for t in prompt.tools
            ],
            response_format=self._document(prompt.response_format),
            params=self._document(prompt.params),
        )

    def _calls(self, calls: list[ToolCall]) -> list[ToolCall]:
        return [ToolCall(self.text(c.name), self.text(c.arguments), self.text(c.id)) for c in calls]

    def _document(self, document: Document) -> Document:
        if not document:
            return document
        encoded = json.encode(document).decode()
        redacted = self.text(encoded)
        return document if redacted == encoded else json.decode(redacted)

    def _redact(self, text: str) -> str:
        text = swap_through(BACKSLASH, self._scanner.scan, text)
        if PERCENT.search(text):
            text = swap_through(PERCENT, self._scanner.scan, text)
        return text
