"""Does the user ask the same thing again? A small fitted model weighs how two turns overlap."""

import re
from functools import lru_cache
from math import log1p
from operator import add, mul
from typing import NamedTuple

from rapidfuzz.distance import LCSseq, Postfix, Prefix

from cuelight_core.signals import rephrase_words as lexicon
from cuelight_core.signals.patterns import Phrases, ends, fold, lowered, split_words
from cuelight_core.signals.weights import RephraseWeights, load_weights

_MAX_CHARS = 300
_STEM_CHARS = 5
# A number, or a capital inside a sentence. To match the first character before looking behind is faster.
_NAME = re.compile(r"[A-ZА-ЯÀ-Þ0-9](?:(?<=\d)\d*|(?<=[\w,] .)\w+)")
_MEDIA = re.compile(r"\[(?:image|audio|video|file)\]")
_HAN = re.compile("[\u4e00-\u9fff]")
_HAN_RUN = re.compile("[\u4e00-\u9fff]+|[a-z0-9]+")
_HAN_FILLER = re.compile(lexicon.CHINESE_FILLERS)
_SENTENCE_ENDS = ("\n", ". ", "? ", "! ", ": ", "。", "？", "：")
_SEVERAL_PARTS = re.compile(r"[\n：]|[:.] ")
_FILLERS = frozenset(lexicon.FILLERS.split())
_PRONOUNS = frozenset(lexicon.PRONOUNS.split())
_POINTERS = _PRONOUNS | {"the", "a", "an", "s"}
_KINDS = {word: kind for kind, words in lexicon.QUESTION_KINDS.items() for word in words.split()}
_SYNONYMS = {word: line.split()[0] for line in lexicon.SYNONYMS.splitlines() for word in line.split()}
_MARKERS = Phrases([*lexicon.COMPLAINTS, *lexicon.MOVES_ON])


class Overlap(NamedTuple):
    """What the model weighs. Terms are the stems of words that carry meaning."""

    kept: float  # The share of the first turn's terms that the second has.
    old: float  # The share of the second turn's terms that the first had.
    dropped: float  # These two are logarithms of counts of terms.
    added: float  # Names are left out: to add one only spells the question out.
    none_dropped: float
    words_kept: float  # The share of the first turn's words, but for pronouns, that recur in their order.
    letters_old: float  # The share of the second turn's letters that the first had in their order.
    same_opening: float
    same_number: float  # A quantity. A longer number is an id, which follow-ups repeat too.
    spelt_out: float  # A pronoun has gone.
    other_kind: float  # One turn wants a person, say, and the other a time.
    one_kind: float  # Only one of the turns says what kind of answer it wants.
    swapped: float  # One frame around another term, as in "a poem on cats", "a poem on dogs".
    only_names: float  # The turns share a subject, but ask different things about it.
    chinese: float  # Chinese terms are pairs of characters, which overlap differently.
    chinese_shared: float


def rephrase(first: str, second: str, weights: RephraseWeights | None = None) -> str | None:
    folded = fold(second[:_MAX_CHARS])
    marker = min(_MARKERS.found_in(folded), default=None)
    if marker is not None:
        return f"says {_MARKERS.quote(marker, folded)}" if marker < len(lexicon.COMPLAINTS) else None
    # The same words about another picture are another question.
    if _MEDIA.search(ends(second, _MAX_CHARS)):
        return None
    overlap = compare(first, second)
    # A question may be all small words ("What time is it?"), but so is "yes" or "go on".
    if first == second and (overlap or (second.endswith("?") and second.count(" ") > 1)):
        return "repeats the turn before"
    if overlap is None:
        return None
    weights = weights or load_weights("rephrase", RephraseWeights)
    if weights.bias + sum(map(mul, weights.overlap.values(), overlap)) <= 0:
        return None
    return f"asks again, with {overlap.kept:.0%} of the key words of the turn before"


def compare(first: str, second: str) -> Overlap | None:
    """`None` where the second turn is plainly no rephrasing."""
    if first != second and (len(second) > _MAX_CHARS or _SEVERAL_PARTS.search(second)):
        first, second = _questions(first, second)
    first, second = first[:_MAX_CHARS], second[:_MAX_CHARS]
    chinese = not second.isascii() and _HAN.search(second) is not None
    read = _read_chinese if chinese else _read
    before, after = read(lowered(first)), read(lowered(second))
    shared = before.terms & after.terms
    if len(shared) <= len(before.terms) / 4:
        return None
    dropped, added = before.terms - shared, after.terms - shared
    names_before, names_after = _names(first), _names(second)
    if names_before & dropped and names_after & added:
        return None  # The same question about another name or number is a new question.
    kinds_before, kinds_after = _kinds(before), _kinds(after)
    words = [word for word in before.words if word not in _POINTERS]
    opening = Prefix.similarity(before.text, after.text)
    frame = (opening + Postfix.similarity(before.text, after.text)) / max(len(first), len(second))
    return Overlap(
        kept=len(shared) / len(before.terms),
        old=len(shared) / len(after.terms),
        dropped=log1p(len(dropped)),
        added=log1p(len(added - names_after)),
        none_dropped=not dropped,
        words_kept=LCSseq.similarity(words, after.words) / max(len(words), 1),
        letters_old=LCSseq.similarity(before.text, after.text) / len(after.text),
        same_opening=opening / len(before.text),
        same_number=any(term.isdigit() and len(term) < 4 for term in shared),
        spelt_out=bool(_PRONOUNS.intersection(before.words).difference(after.words)),
        other_kind=bool(kinds_before and kinds_after and kinds_before.isdisjoint(kinds_after)),
        one_kind=bool(kinds_before) != bool(kinds_after),
        swapped=bool(dropped and added) and frame > 0.6,
        only_names=bool(dropped) and shared <= names_before | names_after,
        chinese=chinese,
        chinese_shared=chinese * log1p(len(shared)),
    )


class _Turn(NamedTuple):
    text: str
    words: list[str]
    terms: set[str]


@lru_cache(maxsize=20_000)
def _term(word: str) -> str:
    """Empty for a word that carries no meaning."""
    return "" if word in _FILLERS else _SYNONYMS.get(word) or word[:_STEM_CHARS].removesuffix("s")


def _read(text: str) -> _Turn:
    words = split_words(text)
    return _Turn(text, words, set(filter(None, map(_term, words))))


def _read_chinese(text: str) -> _Turn:
    for word, usual in lexicon.CHINESE_SYNONYMS.items():
        text = text.replace(word, usual)
    words: list[str] = []
    for run in _HAN_RUN.findall(_HAN_FILLER.sub(" ", text)):
        words += [run] if run.isascii() or len(run) == 1 else map(add, run, run[1:])
    return _Turn(text, words, set(words))


def _kinds(turn: _Turn) -> set[str]:
    return {_KINDS[word] for word in _KINDS.keys() & turn.words}


def _names(text: str) -> set[str]:
    return set(map(_term, map(str.lower, _NAME.findall(text))))


def _questions(first: str, second: str) -> tuple[str, str]:
    """What two long turns ask, without the template, code or retrieved text that an app sends with both."""
    opening = first[: Prefix.similarity(first, second)]
    start = max(opening.rfind(end) + len(end) if end in opening else 0 for end in _SENTENCE_ENDS)
    closing = first[max(start, len(first) - Postfix.similarity(first, second)) :]
    tail = max(len(closing) - closing.find(end) if end in closing else 0 for end in _SENTENCE_ENDS)
    own = first[start : len(first) - tail], second[start : len(second) - tail]
    if all(own):
        first, second = own
    return _last_question(first), _last_question(second)


def _last_question(text: str) -> str:
    """The question that a long text ends or opens with, if it does."""
    if len(text) <= _MAX_CHARS:
        return text
    for part in (text[-_MAX_CHARS:], text[:_MAX_CHARS]):
        if (mark := max(part.rfind("?"), part.rfind("？"))) > 0:
            return part[max(part.rfind(end, 0, mark) for end in _SENTENCE_ENDS) + 1 : mark]
    return ""
