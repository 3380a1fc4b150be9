"""How rules are written and run."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import re2

from cuelight_core.privacy.stand_ins import StandIns

# A long text is read stretch by stretch, so that one hint does not set a slow pattern on all of it.
_STRETCH_CHARS = 4096
_REACH_CHARS = 1024
_SPACE = re.compile(r"[ \n]")


class Swap(NamedTuple):
    start: int
    end: int
    stand_in: str


Check = Callable[[re.Match[str], StandIns], Swap | None]


class Rule(NamedTuple):
    hint: str
    """An RE2 pattern that any text with a match also matches. Hints are tried first, in a fast pass."""
    pattern: str
    """Must run in linear time: each repeat is bounded, or possessive behind a guard on where it starts.

    A match must still match, and hold its hint, if the text ends `_REACH_CHARS` after its first space.
    """
    check: Check
    """Turns a match into a swap, or finds it to be something harmless."""


class OverBudget(Exception):
    pass


class Budget:
    """Keeps one hostile or huge prompt from holding up the recorder. A check takes 5 to 100 microseconds."""

    checks = 20_000

    def spend(self) -> None:
        self.checks -= 1
        if self.checks < 0:
            raise OverBudget


class _Stretch(NamedTuple):
    """Matches that begin between `start` and `end` show before `horizon`. All three lie at spaces."""

    start: int
    end: int
    horizon: int


class _Hints:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self._count = len(rules)
        self._together = re2.Set.SearchSet()
        for rule in rules:
            self._together.Add(rule.hint)
        self._together.Add("")
        self._together.Compile()

    def found_in(self, text: bytes) -> Iterable[int]:
        # RE2 reports running out of memory as no match, which the empty hint makes known.
        found = self._together.Match(text) or range(self._count + 1)
        return sorted(found)[:-1] if len(found) > 1 else ()


class Scanner:
    def __init__(self, families: Sequence[Sequence[Rule]], stand_ins: StandIns) -> None:
        """Each family's hints get a pass of their own: one automaton for all has too many states to keep."""
        self._stand_ins = stand_ins
        self._hints = [_Hints(rules) for rules in families]
        # In ASCII mode a word ends where Chinese text begins, which has no spaces to end it.
        self._rules = [[(re.compile(r.pattern, re.ASCII), r.check) for r in rules] for rules in families]

    def scan(self, budget: Budget, text: str) -> list[Swap]:
        hinted: dict[tuple[int, int], list[_Stretch]] = {}
        for stretch in _stretches(text):
            encoded = text[stretch.start : stretch.horizon].encode(errors="replace")
            for family, hints in enumerate(self._hints):
                for rule in hints.found_in(encoded):
                    hinted.setdefault((family, rule), []).append(stretch)
        swaps: list[Swap] = []
        for (family, rule), stretches in sorted(hinted.items()):
            swaps += self._run(budget, *self._rules[family][rule], text, stretches)
        return disjoint(swaps) if swaps else []

    def _run(
        self, budget: Budget, pattern: re.Pattern[str], check: Check, text: str, stretches: list[_Stretch]
    ) -> Iterator[Swap]:
        position = 0
        for start, end, horizon in stretches:
            position = max(position, start)
            while (found := pattern.search(text, position, horizon)) and found.start() < end:
                budget.spend()
                match = pattern.match(text, found.start())  # It may run on past the horizon.
                if swap := match and check(match, self._stand_ins):
                    yield swap
                position = swap.end if swap else found.start() + 1


def _stretches(text: str) -> list[_Stretch]:
    if len(text) <= _STRETCH_CHARS:
        return [_Stretch(0, len(text), len(text))]

    def space_from(place: int) -> int:
        return space.start() if (space := _SPACE.search(text, place)) else len(text)

    stretches, end = [], 0
    while end < len(text):
        start, end = end, space_from(end + _STRETCH_CHARS)
        stretches.append(_Stretch(start, end, space_from(end + _REACH_CHARS)))
    return stretches


def disjoint(swaps: Iterable[Swap]) -> list[Swap]:
    """Of swaps that overlap, the first to start wins, then the longest, then the first given."""
    kept: list[Swap] = []
    for swap in sorted(swaps, key=lambda swap: (swap.start, -swap.end)):
        if not kept or swap.start >= kept[-1].end:
            kept.append(swap)
    return kept


def apply(swaps: Iterable[Swap], text: str) -> str:
    pieces: list[str] = []
    position = 0
    for start, end, stand_in in swaps:
        pieces += (text[position:start], stand_in)
        position = end
    return "".join((*pieces, text[position:]))


def cue(words: str, reach: int = 24) -> Callable[[re.Match[str]], bool]:
    """Tests whether one of `words` comes shortly before a match, with no other number in between."""
    pattern = re.compile(rf"(?<![a-zа-я])(?:{words})[^0-9]{{0,{reach}}}\Z")

    def precedes(match: re.Match[str]) -> bool:
        return bool(pattern.search(match.string[max(match.start() - reach - 24, 0) : match.start()].lower()))

    return precedes
