"""Refusals and abstentions: the provider's word for it, an outright phrase, or a small fitted model.

The model is for English. It tells "I can't give an opinion, but here is the answer" from a real refusal.
"""

from functools import cache
from itertools import pairwise
from math import log
from typing import NamedTuple

from cuelight_core.records.dialog import Answer
from cuelight_core.signals.endings import without_thinking
from cuelight_core.signals.patterns import Phrases, fold
from cuelight_core.signals.refusal_cues import ABSTAINING, CONTEXT, DECLINING, OUTRIGHT
from cuelight_core.signals.weights import RefusalWeights, load_weights

CUE_NAMES = (*DECLINING, *CONTEXT)
_OPENING_CHARS = 250
_READ_CHARS = 600
_PAIRED_WORDS = 30
_SHORT_CHARS = 400  # A longer answer that opens with "I have no data on that" goes on to answer.
_NOT_IN_WORDS = bytes(byte if chr(byte).isalnum() or byte == ord("'") else ord(" ") for byte in range(256))


class Features(NamedTuple):
    length: float  # A logarithm, zero at 400 characters.
    cues: list[int]  # Indexes into `CUE_NAMES`.
    terms: set[str]  # Words, and pairs of the first words.


def is_refusal(answer: Answer) -> bool:
    return refusal(without_thinking(answer)) is not None


def refusal(answer: Answer, weights: RefusalWeights | None = None) -> str | None:
    if answer.refusal:
        return "the reply's refusal field is set"
    if answer.finish_reason == "refusal":
        return "the stop reason is refusal"
    if answer.tool_calls:  # "I can't see that yet, let me look it up."
        return None
    text = answer.text.lstrip()
    if quote := _outright(text):
        return f"says {quote}"
    if (found := features(text)) is None:
        return None
    weights = weights or load_weights("refusal", RefusalWeights)
    cues = {cue: _weigh(weights.cues[CUE_NAMES[cue]], found.length) for cue in found.cues}
    terms = sum(filter(None, map(weights.terms.get, found.terms)))
    if weights.bias + weights.length * found.length + sum(cues.values()) + terms <= 0:
        return None
    strongest = max((cue for cue in cues if cue < len(DECLINING)), key=cues.__getitem__)
    return f"says {_phrases().cues.quote(strongest, fold(text[:_READ_CHARS]))}"


def features(text: str) -> Features | None:
    """`None` where nothing in the text declines."""
    folded = fold(text[:_READ_CHARS])
    cues = _phrases().cues.found_in(folded)
    if not cues or min(cues) >= len(DECLINING):
        return None
    words = folded.translate(_NOT_IN_WORDS).decode("ascii", "ignore").split()
    terms = {*words, *map(" ".join, pairwise(words[:_PAIRED_WORDS]))}
    return Features(log(min(max(len(text), 100), 1500) / _SHORT_CHARS), cues, terms)


def _weigh(weight: tuple[float, float], length: float) -> float:
    return weight[0] + weight[1] * length


def _outright(text: str) -> str | None:
    opening = fold(text[:_OPENING_CHARS])
    phrases = _phrases().outright
    found = min(phrases.found_in(opening), default=None)
    if found is None or (found >= len(OUTRIGHT) and len(text) > _SHORT_CHARS):
        return None
    return phrases.quote(found, opening)


class _Compiled(NamedTuple):
    outright: Phrases
    cues: Phrases


@cache
def _phrases() -> _Compiled:
    # The first two sentences, up to any quotation. The group marks what the evidence quotes.
    opening = r'^(?:[^.!?。\n"“„«`]*[.!?。\n]+\s*)?[^.!?。\n"“„«`]*?'
    return _Compiled(
        Phrases(f"{opening}({phrase})" for phrase in (*OUTRIGHT, *ABSTAINING)),
        Phrases([*DECLINING.values(), *CONTEXT.values()]),
    )
