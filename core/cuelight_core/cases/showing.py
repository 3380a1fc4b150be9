"""Cases and answers in a report."""

from collections.abc import Sequence


def one_line(text: str, limit: int = 2000) -> str:
    """With nothing that a terminal would obey or that XML forbids."""
    line = " ".join(text.split())
    shown = "".join(character if character.isprintable() else "\ufffd" for character in line[:limit])
    return shown + "…" * (len(line) > limit)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
