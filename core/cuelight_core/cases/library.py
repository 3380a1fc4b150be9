"""The cases of a running service, as the console and the admin API see them: its file and its store.

Where both hold a case the file wins, since people edit it. A line that they deleted hides the store's copy.
"""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from cuelight_core.cases.case import EXPECTATION, Case, parse_case, to_line, with_changes
from cuelight_core.cases.file import CaseFile
from cuelight_core.cases.table import STORED_COLUMNS, Stored, StoredCase
from cuelight_core.cases.vetting import vet
from cuelight_core.errors import UserError
from cuelight_core.privacy.erased import Erasure
from cuelight_core.store import Store


class Seen(Struct):
    """In the traffic that is still stored."""

    id: str
    times: int = 0
    last_ms: int | None = None


class Entry(NamedTuple):
    case: Case
    seen: Seen


class Library:
    def __init__(self, store: Store, path: Path) -> None:
        self._store, self._path = store, path
        self._lock = threading.Lock()

    def stored(self) -> Stored:
        erasures = self._store.select(Erasure, "SELECT erased_user, at_ms FROM erasures ORDER BY at_ms")
        return Stored(self._stored_beside(self._in_file()), {row.erased_user: row.at_ms for row in erasures})

    def entries(self) -> list[Entry]:
        """The most often seen first, then the newest."""
        sightings = "SELECT id, count() AS times, max(at_ms) AS last_ms FROM case_sightings FINAL GROUP BY id"
        seen = {row.id: row for row in self._store.select(Seen, sightings)}
        entries = [Entry(case, seen.get(case.id) or Seen(case.id)) for case in self._cases().values()]
        return sorted(entries, key=lambda entry: (entry.seen.times, entry.case.origin.at), reverse=True)

    def edit(self, case_id: str, changes: Mapping[str, Any]) -> Case | None:
        """Set fields of the expectation, or remove those that are `None`. `None` if there is no such case."""
        if others := changes.keys() - {*EXPECTATION}:
            raise UserError(
                f"{min(others)!r} is no part of an expectation, which has: {', '.join(EXPECTATION)}"
            )
        with self._lock:
            if (current := self._cases().get(case_id)) is None:
                return None
            try:
                edited = parse_case(with_changes(current.to_row(), changes))
                vet(edited)
            except (ValueError, RecursionError) as error:
                raise UserError(f"the expectation is not valid: {error}") from error
            if row := self._row(case_id):
                earlier = {*row.earlier, row.case.digest} - {edited.digest}
                self._revise(row, line=to_line(edited.to_row()), earlier=sorted(earlier))
            CaseFile(self._path).rewrite(
                lambda line, case: with_changes(line, changes) if case.id == case_id else line
            )
        return edited

    def dismiss(self, case_id: str) -> bool:
        """Remove a case for good. False if there is no such case."""
        with self._lock:
            if row := self._row(case_id):
                self._revise(row, dismissed=True)
            removed = CaseFile(self._path).rewrite(lambda line, case: None if case.id == case_id else line)
        return bool(row or removed)

    def _cases(self) -> dict[str, Case]:
        in_file = self._in_file()
        stored = (row for row in self._stored_beside(in_file) if not row.dismissed and row.id not in in_file)
        return in_file | {row.id: row.case for row in stored}

    def _stored_beside(self, in_file: Mapping[str, Case]) -> list[StoredCase]:
        deleted = CaseFile(self._path).ever_added() - in_file.keys()
        rows = self._store.select(StoredCase, f"SELECT {STORED_COLUMNS} FROM cases FINAL ORDER BY at_ms, id")
        return [row for row in rows if row.dismissed or row.id not in deleted]

    def _in_file(self) -> dict[str, Case]:
        cases: dict[str, Case] = {}
        CaseFile(self._path, lambda case: cases.setdefault(case.id, case)).refresh()
        return cases

    def _row(self, case_id: str) -> StoredCase | None:
        sql = f"SELECT {STORED_COLUMNS} FROM cases FINAL WHERE id = {{id:String}}"
        return next(iter(self._store.select(StoredCase, sql, id=case_id)), None)

    def _revise(self, row: StoredCase, **changes: Any) -> None:
        self._store.insert("cases", [replace(row, revision=row.revision + 1, **changes)])
