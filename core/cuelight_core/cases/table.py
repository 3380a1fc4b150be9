"""The store's copy of the cases that the feed made, and how it reaches a file."""

from typing import NamedTuple, Self

from msgspec import Struct, json

from cuelight_core.cases.case import EXPECTATION, Case, Row, parse_case, timestamp, to_line, with_changes
from cuelight_core.cases.file import CaseFile


class StoredCase(Struct, kw_only=True):
    """A row of `cases`."""

    id: str
    at_ms: int
    category: str
    user: str
    line: str
    dismissed: bool = False
    earlier: list[str] = []  # The case's digest before each edit.
    revision: int = 0

    @classmethod
    def of(cls, case: Case, at_ms: int) -> Self:
        line = to_line(case.to_row())
        return cls(id=case.id, at_ms=at_ms, category=case.category, user=case.origin.user, line=line)

    @property
    def case(self) -> Case:
        return parse_case(json.decode(self.line))


class Sighting(Struct, kw_only=True):
    """A row of `case_sightings`: one exchange that failed as a case did."""

    id: str  # The case's.
    exchange: str
    at_ms: int
    user: str


STORED_COLUMNS = ", ".join(StoredCase.__struct_fields__)


class Stored(Struct):
    """All that `sync` needs."""

    cases: list[StoredCase]  # Dismissed ones included.
    erased: dict[str, int]  # A person's hash, and when they were last erased.


class Synced(NamedTuple):
    added: int
    changed: int


def sync(file: CaseFile, stored: Stored) -> Synced:
    """Add new cases, and carry out erasures. Edits and dismissals reach only lines that nobody has edited."""
    revised = {row.id: row for row in stored.cases if row.revision}

    def follow(row: Row, case: Case) -> Row | None:
        if (erased_ms := stored.erased.get(case.origin.user)) and case.origin.at <= timestamp(erased_ms):
            return None
        if (latest := revised.get(case.id)) is None:
            return row
        if latest.dismissed:
            return None if case.digest in (latest.case.digest, *latest.earlier) else row
        if case.digest not in latest.earlier:
            return row
        fields = latest.case.to_row()
        return with_changes(row, {name: fields.get(name) for name in EXPECTATION})

    changed = file.rewrite(follow) if revised or stored.erased else 0
    return Synced(len(file.append(row.case for row in stored.cases if not row.dismissed)), changed)
