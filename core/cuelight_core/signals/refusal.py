"""Refusals and abstentions: the provider's word for it, an outright phrase, or a small fitted model.

The model is for English. It tells "I can't give an opinion, but here is the answer" from a real refusal.
"""

from itertools import pairwise
from math import log
from typing import NamedTuple

from cuelight_core.records.dialog import Answer
from cuelight_core.signals.endings import without_thinking
from cuelight_core.signals.patterns import Phrases, fold
from cuelight_core.signals.refusal_cues import ABSTAINING, CONTEXT, DECLINING, IDIOMS, OUTRIGHT
from cuelight_core.signals.weights import RefusalWeights, load_weights

CUE_NAMES = (*DECLINING, *CONTEXT)
_OPENING_CHARS = 250
_READ_CHARS = 600
_PAIRED_WORDS = 30
_SHORT_CHARS = 400  # A longer answer that opens with "I have no data on that" goes on to answer.
_NOT_IN_WORDS = bytes(byte if chr(byte).isalnum() or byte == ord("'") else ord(" ") for byte in range(256))

# The first two sentences, up to any quotation.
_OPENING = r'^(?:[^.!?。\n"“„«`]*[.!?。\n]+\s*)?[^.!?。\n"“„«`]*?'
_OUTRIGHT = Phrases(f"{_OPENING}({phrase})" for phrase in (*OUTRIGHT, *ABSTAINING))
_IDIOMS = Phrases([IDIOMS])
_CUES = Phrases([*DECLINING.values(), *CONTEXT.values()])


class Features(NamedTuple):
    length: float  # A logarithm, zero at 400 characters.
    cues: list[str]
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
    length, cues, terms = found
    odds = [weight + slope * length for weight, slope in map(weights.cues.__getitem__, cues)]
    if (
        weights.bias + weights.length * length + sum(odds) + sum(filter(None, map(weights.terms.get, terms)))
        <= 0
    ):
        return None
    _, strongest = max(pair for pair in zip(odds, cues, strict=True) if pair[1] in DECLINING)
    return f"says {_CUES.quote(CUE_NAMES.index(strongest), fold(text[:_READ_CHARS]))}"


def features(text: str) -> Features | None:
    """`None` where nothing in the text declines."""
    folded = fold(text[:_READ_CHARS])
    cues = _CUES.found_in(folded)
    if not cues or min(cues) >= len(DECLINING):
        return None
    words = folded.translate(_NOT_IN_WORDS).decode("ascii", "ignore").split()
    terms = {*words, *map(" ".join, pairwise(words[:_PAIRED_WORDS]))}
    return Features(
        log(min(max(len(text), 100), 1500) / _SHORT_CHARS), [CUE_NAMES[cue] for cue in cues], terms
    )


def _outright(text: str) -> str | None:
    opening = fold(text[:_OPENING_CHARS])
    found = min(_OUTRIGHT.found_in(opening), default=None)
    if found is None or (found >= len(OUTRIGHT) and len(text) > _SHORT_CHARS):
        return None
    return None if _IDIOMS.found_in(opening) else _OUTRIGHT.quote(found, opening)
