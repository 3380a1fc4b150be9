r"""Lets rules see through escapes such as `\n`, `\u0040` and `%40`, and changes only what they find."""

import re
from bisect import bisect_left
from collections.abc import Callable

from cuelight_core.privacy.rules import Swap, apply

# JSON inside JSON doubles its backslashes, so any number of them begins an escape.
BACKSLASH = re.compile(r"\\(?<!\\\\)\\*+(?:u([0-9a-fA-F]{4})|[nrtbf/])")
PERCENT = re.compile(r"%([0-7][0-9a-fA-F])")
EITHER = re.compile(f"{BACKSLASH.pattern}|{PERCENT.pattern}")

_LETTERS = {"n": "\n", "r": "\r", "t": "\t", "b": "\f", "f": "\f", "/": "/"}
# An escaped quote or backslash must not pass for one that ends a JSON string.
_DEFUSED = {'"': "'", "\\": "/"}


def swap_through(escape: re.Pattern[str], scan: Callable[[str], list[Swap]], text: str) -> str:
    plain = escape.sub(_unescape, text)
    swaps = [swap for swap in scan(plain) if swap.stand_in != plain[swap.start : swap.end]]
    if not swaps:
        return text
    places: list[int] = []  # Of each escape, in `plain`.
    shifts = [0]  # How much longer `text` is, after that many escapes.
    for match in escape.finditer(text):
        places.append(match.start() - shifts[-1])
        shifts.append(shifts[-1] + len(match[0]) - 1)

    def in_text(place: int) -> int:
        return place + shifts[bisect_left(places, place)]

    return apply((Swap(in_text(start), in_text(end), stand_in) for start, end, stand_in in swaps), text)


def _unescape(match: re.Match[str]) -> str:
    character = chr(int(match[match.lastindex], 16)) if match.lastindex else _LETTERS[match[0][-1]]
    return _DEFUSED.get(character, character)
