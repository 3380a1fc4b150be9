"""Where each case of a file lies, so that a page of a large set costs no more than its own lines."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from cuelight_core.cases.case import Case
from cuelight_core.cases.growing import lines_of
from cuelight_core.cases.rows import parse_line

Span = tuple[int, int]  # A line's offset and length.


class Listing(NamedTuple):
    """What a list is filtered and sorted by."""

    category: str
    at: str
    span: Span | None = None  # `None` where only the store holds the case.


class CaseIndex:
    """Thread-safe. It reads the file anew only after a change."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._latest: tuple[object, dict[str, Listing]] = None, {}

    def listings(self) -> dict[str, Listing]:
        """By id. Of lines that share one, the first."""
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            status = os.fstat(file.fileno())
            if (version := (status.st_ino, status.st_size, status.st_ctime_ns)) != self._latest[0]:
                self._latest = version, _list(file)
            return self._latest[1]
        return {}

    def read(self, spans: Mapping[str, Span]) -> Iterator[Case]:
        """A case whose line has moved since it was listed is left out."""
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            for case_id, (offset, length) in spans.items():
                file.seek(offset)
                if (parsed := parse_line(file.read(length))) and parsed[1].id == case_id:
                    yield parsed[1]


def _list(file: BinaryIO) -> dict[str, Listing]:
    listings: dict[str, Listing] = {}
    lines = lines_of(file)
    offset = file.tell()
    for line in lines:
        if parsed := parse_line(line):
            _, case = parsed
            listings.setdefault(case.id, Listing(case.category, case.origin.at, (offset, len(line))))
        offset += len(line)
    return listings
