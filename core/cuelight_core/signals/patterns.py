"""Matching in linear time, with RE2: users' patterns, and the built-in phrases."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property
from typing import cast

import re2

_MAX_PATTERN_CHARS = 10_000
_MAX_QUOTE_CHARS = 60
_WORD = re.compile(r"[^\W_]+")
_WORDS_ONLY = bytes(byte if chr(byte).isalnum() else ord(" ") for byte in range(256))


def _options() -> re2.Options:
    options = re2.Options()
    options.log_errors = False
    options.max_mem = 2 << 20
    return options


def compile_pattern(text: str) -> re.Pattern[str]:
    """A user's pattern, with the methods of `re`'s. Raises `ValueError`, which says what is wrong."""
    if len(text) > _MAX_PATTERN_CHARS:
        raise ValueError(f"a pattern may have at most {_MAX_PATTERN_CHARS:,} characters")
    try:
        return cast("re.Pattern[str]", re2.compile(text, _options()))
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValueError(
            f"not a valid pattern ({reason}); the syntax is RE2's, without look-around or back-references"
        ) from None


def lowered(text: str) -> str:
    """In lower case, with one way to write an accent, an apostrophe and a space."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", text).lower().replace("’", "'").replace("\xa0", " ").replace("ё", "е")


def fold(text: str) -> bytes:
    """Text as `Phrases` read it."""
    return lowered(text).encode(errors="replace")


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
    """Built-in patterns for folded text. One pass finds their literals, and only those patterns then run.

    As one automaton they have too many states: on text not seen before, that was ten times as slow.
    People often type without accents, so those are optional; write none inside a character class.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns = list(patterns)

    @cached_property
    def _filter(self) -> re2.Filter:
        compiled = re2.Filter()
        for pattern in self._patterns:
            compiled.Add(_accents_optional(pattern).encode(), _options())
        compiled.Compile()
        return compiled

    def found_in(self, folded: bytes) -> list[int]:
        """The indexes of the patterns that match."""
        return self._filter.Match(folded) or []

    def quote(self, index: int, folded: bytes) -> str:
        """What a pattern that was found matched, or its group if it has one."""
        match = self._filter.re(index).search(folded)
        words = match[match.re.groups].decode(errors="ignore").strip(" .,!?:;\n")
        return f'"{words[-_MAX_QUOTE_CHARS:]}"'

    def first_quote(self, folded: bytes) -> str | None:
        found = self.found_in(folded)
        return self.quote(min(found), folded) if found else None
