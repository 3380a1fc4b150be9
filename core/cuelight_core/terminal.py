"""Other people's text, made fit for a terminal or a line of a report."""

import unicodedata
from collections.abc import Sequence

_JOINERS = "\u200c\u200d"  # Persian, Indic scripts and emoji are spelt with them.


def printable(line: str) -> str:
    """With nothing that a terminal would obey or that XML forbids."""
    return line if line.isprintable() else "".join(map(_shown, line))


def _shown(character: str) -> str:
    if character.isprintable() or character in _JOINERS:
        return character
    return " " if unicodedata.category(character) == "Zs" else "\ufffd"


def one_line(text: str, limit: int = 2000) -> str:
    line = " ".join(text.split())
    return printable(line[:limit]) + "…" * (len(line) > limit)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
