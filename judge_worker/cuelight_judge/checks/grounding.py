"""Whether an answer keeps to its sources."""

import re
from collections.abc import Sequence
from decimal import Decimal

from cuelight_core.cases.case import Document
from cuelight_judge.checks.numbers import numbers_in
from cuelight_judge.checks.text import contains, fold

_CITATION = re.compile(r"\[([^\[\]\n]{1,200})\]")
_NUMBERED_CITATION = re.compile(r"\[\^?\d+(?:[,; ]+\d+)*\]")
_NAME = re.compile(r"[\w./:#?=&%-]{1,200}")
_LIST_MARKER = re.compile(r"^ *\d+[.)] ", re.MULTILINE)


def documents(sources: Sequence[str | Document]) -> list[Document]:
    """A bare string is a source's text or, if it is one word such as `faq.md`, its name."""
    return [source if isinstance(source, Document) else _document(source) for source in sources]


def _document(source: str) -> Document:
    return Document(id=source) if _NAME.fullmatch(source) else Document(text=source)


def citation_problem(text: str, sources: Sequence[Document]) -> str | None:
    if not sources:
        return None if _CITATION.search(text) else "cites nothing"
    names = [str(source.id) for source in sources if source.id != ""]
    labels = {*names, *(str(position) for position in range(1, len(sources) + 1))}
    numbered = re.findall(r"\d+", " ".join(_NUMBERED_CITATION.findall(text)))
    if invented := [number for number in numbered if number not in labels]:
        return f"cites [{invented[0]}], which is not among the sources"
    # A name such as "2" or "a" turns up in any text, so it counts only in brackets.
    bracketed = {label.strip() for label in _CITATION.findall(text)}
    named = any(contains(fold(text), name) for name in names if len(name) > 3)
    return None if numbered or named or bracketed & labels else "cites none of the sources"


def unsupported_number(text: str, sources: Sequence[Document], asked: str) -> str | None:
    known = {
        abs(number)
        for part in (asked, *(f"{source.id}\n{source.text}" for source in sources))
        for number in numbers_in(part)
    }
    claims = _LIST_MARKER.sub("", _NUMBERED_CITATION.sub("", text))
    for number in numbers_in(claims):
        if abs(number) not in known:
            shown = Decimal(number.numerator) / number.denominator
            return f"gives {shown:.12g}, which is in neither the sources nor the input"
    return None
