"""Matching in linear time, with RE2: users' patterns, and the built-in phrases."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any, cast

import re2

_MAX_PATTERN_CHARS = 10_000
_MAX_QUOTE_CHARS = 60
_WORD = re.compile(r"[^\W_]+")
_WORDS_ONLY = bytes(byte if chr(byte).isalnum() else ord(" ") for byte in range(256))


def _options(max_bytes: int) -> re2.Options:
    options = re2.Options()
    options.log_errors = False
    options.max_mem = max_bytes
    return options


def compile_pattern(text: str) -> re.Pattern[str]:
    """A user's pattern, with the methods of `re`'s. Raises `ValueError`, which says what is wrong."""
    if len(text) > _MAX_PATTERN_CHARS:
        raise ValueError(f"a pattern may have at most {_MAX_PATTERN_CHARS:,} characters")
    try:
        return cast("re.Pattern[str]", re2.compile(text, _options(2 << 20)))
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValueError(
            f"not a valid pattern ({reason}); the syntax is RE2's, without look-around or back-references"
        ) from None


def fold(text: str) -> bytes:
    """Text as `Phrases` read it: in lower case, with one kind of apostrophe."""
    return text.lower().replace("’", "'").replace("ё", "е").encode(errors="replace")


def ends(text: str, chars: int) -> str:
    """A long text without its middle."""
    return text if len(text) <= 2 * chars else f"{text[:chars]} ... {text[-chars:]}"


def split_words(text: str) -> list[str]:
    if text.isascii():  # The same result, several times as fast.
        return text.encode().translate(_WORDS_ONLY).decode().split()
    return _WORD.findall(text)


def _accents_optional(pattern: str) -> str:
    def either(letter: re.Match[str]) -> str:
        return f"[{letter[0]}{unicodedata.normalize('NFD', letter[0])[0]}]"

    return re.sub("[à-ž]", either, pattern)


class Phrases:
    """Built-in patterns, all tried in one pass over folded text.

    People often type without accents, so those are optional; write none inside a character class.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self._options = _options(16 << 20)
        self._patterns = [_accents_optional(pattern).encode() for pattern in patterns]
        self._compiled: dict[int, Any] = {}
        self._set = re2.Set.SearchSet(self._options)
        for pattern in self._patterns:
            self._set.Add(pattern)
        self._set.Compile()

    def found_in(self, folded: bytes) -> list[int]:
        """The indexes of the patterns that match, in no order."""
        return self._set.Match(folded) or []

    def quote(self, index: int, folded: bytes) -> str:
        """What a pattern that was found matched, or its group if it has one."""
        if index not in self._compiled:
            self._compiled[index] = re2.compile(self._patterns[index], self._options)
        match = self._compiled[index].search(folded)
        words = match[match.re.groups].decode(errors="ignore").strip(" .,!?:;\n")
        return f'"{words[-_MAX_QUOTE_CHARS:]}"'

    def first_quote(self, folded: bytes) -> str | None:
        found = self.found_in(folded)
        return self.quote(min(found), folded) if found else None
