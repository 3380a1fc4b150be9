"""How rules are written and run."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import re2

from cuelight_core.privacy.stand_ins import StandIns


class Swap(NamedTuple):
    start: int
    end: int
    stand_in: str


Check = Callable[[re.Match[str], StandIns], Swap | None]


class Rule(NamedTuple):
    hint: str
    """An RE2 pattern that any text with a match also matches. All hints are tried in one fast pass."""
    pattern: str
    """Must run in linear time: each repeat is bounded, or possessive behind a guard on where it starts."""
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


class Scanner:
    def __init__(self, rules: Sequence[Rule], stand_ins: StandIns) -> None:
        self._stand_ins = stand_ins
        # In ASCII mode a word ends where Chinese text begins, which has no spaces to end it.
        self._rules = [(re.compile(rule.pattern, re.ASCII), rule.check) for rule in rules]
        self._hints = re2.Set.SearchSet()
        for rule in rules:
            self._hints.Add(rule.hint)
        self._hints.Add("")
        self._hints.Compile()

    def scan(self, budget: Budget, text: str) -> list[Swap]:
        # RE2 reports running out of memory as no match, which the empty hint makes known.
        hinted = sorted(self._hints.Match(text.encode(errors="replace")) or range(len(self._rules) + 1))[:-1]
        return disjoint(swap for index in hinted for swap in self._run(budget, *self._rules[index], text))

    def _run(self, budget: Budget, pattern: re.Pattern[str], check: Check, text: str) -> Iterator[Swap]:
        position = 0
        while match := pattern.search(text, position):
            budget.spend()
            if swap := check(match, self._stand_ins):
                yield swap
            position = swap.end if swap else match.start() + 1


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
