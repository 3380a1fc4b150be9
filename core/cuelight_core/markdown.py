"""Markdown in which other people's text stays text."""

import re
from collections.abc import Iterable, Sequence

from cuelight_core.terminal import one_line


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def code(text: str, limit: int = 2000) -> str:
    """In a code span, text loads no image, mentions nobody and opens no tag."""
    # Renderers disagree on whether a backslash before a table's escaped bar frees the bar.
    line = one_line(text, limit).replace("\\|", "\\ |")
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line else line and f"`{line}`"
