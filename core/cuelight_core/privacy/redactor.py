"""Redacts a string, or every string of a dialog."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from cuelight_core.config.privacy import PrivacyConfig
from cuelight_core.privacy import addresses, credentials, media, numbers
from cuelight_core.privacy.escapes import BACKSLASH, EITHER, PERCENT, swap_through
from cuelight_core.privacy.rules import Budget, OverBudget, Rule, Scanner
from cuelight_core.privacy.stand_ins import StandIns
from cuelight_core.privacy.walk import edit_answer, edit_prompt
from cuelight_core.records.dialog import Answer, Dialog

# JSON, so that it can take the place of any string.
WITHHELD = '{"withheld": "too many possible identifiers to redact"}'

_MAX_ROUNDS = 4
_MEMORY_CHARACTERS = 8_000_000
_ENTRY_CHARACTERS = 160  # What an entry costs beside its text.


class Redactor:
    """Safe to share between threads."""

    def __init__(self, config: PrivacyConfig, secret: bytes) -> None:
        self._stand_ins = stand_ins = StandIns(secret)
        families: list[Sequence[Rule]] = [credentials.RULES, media.RULES]
        if config.redact:
            families = [(*credentials.RULES, *addresses.RULES), media.RULES, numbers.RULES]
        self._scanner = Scanner(families, stand_ins)
        self._own = None
        if config.redact and (config.patterns or config.presidio):
            from cuelight_core.privacy.own import OwnRecognisers

            self._own = OwnRecognisers(config, self._scanner, stand_ins)
        # Each turn repeats the system prompt and the history. Keyed by hash, so that no raw text is held.
        self._seen: dict[tuple[int, int], str] = {}
        self._room = _MEMORY_CHARACTERS

    def text(self, text: str) -> str:
        return self._text(Budget(), text)

    def answer(self, answer: Answer) -> Answer:
        message = credentials.swap_query_values(answer.error_message, self._stand_ins)
        return edit_answer(replace(answer, error_message=message), partial(self._text, Budget()))

    def dialog(self, dialog: Dialog) -> Dialog:
        prompt = edit_prompt(dialog.prompt, partial(self._text, Budget()))
        return Dialog(dialog.api, prompt, self.answer(dialog.answer))

    def _text(self, budget: Budget, text: str) -> str:
        key = hash(text), len(text)
        if (known := self._seen.get(key)) is not None:
            return known or text
        try:
            redacted = self._redact(budget, text)
        except OverBudget:
            return WITHHELD
        changed = "" if redacted == text else redacted
        self._room -= len(changed) + _ENTRY_CHARACTERS
        if self._room < 0:
            self._seen, self._room = {}, _MEMORY_CHARACTERS
        else:
            self._seen[key] = changed
        return redacted

    def _redact(self, budget: Budget, text: str) -> str:
        scan = partial(self._scanner.scan, budget)
        # A stand-in can uncover a neighbour that its original overlapped. A second round seldom finds one.
        for _ in range(_MAX_ROUNDS):
            redacted = swap_through(EITHER, scan, text) if PERCENT.search(text) else text
            # Also as it stands, since a percent sign may just as well come before a number.
            redacted = swap_through(BACKSLASH, scan, redacted)
            if redacted == text:
                break
            text = redacted
        return self._own.redact(budget, text) if self._own else text
