"""Adds each new failure to the store, and from there to the file."""

import logging
import threading
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from cuelight_core.cases import Case, CaseFile
from cuelight_core.cases.table import Heading, Sighting, StoredCase, oldest_first, read_headings, read_stored
from cuelight_core.clock import start_of_day_ms
from cuelight_core.config import Config
from cuelight_core.errors import UserError
from cuelight_core.records.sample import Sample, SampleReason
from cuelight_core.records.score import Score
from cuelight_core.store import Store
from cuelight_judge.checks import Checker
from cuelight_judge.feed.expectation import write_case
from cuelight_judge.feed.failure import find_failure
from cuelight_judge.feed.likeness import KnownFailures, Likeness
from cuelight_judge.feed.metrics import FAILURES, UNWRITTEN, Fate

log = logging.getLogger(__name__)

_MAX_CASE_CHARACTERS = 1_000_000
# A row can become visible some time after the moment that it is stamped with.
_INSERT_LAG_MS = 60_000


class Feed:
    def __init__(self, config: Config, store: Store) -> None:
        self._config, self._store = config.regressions, store
        self._checker = Checker(config.signals)
        self._lock = threading.Lock()
        self._forget()

    def consider(self, judged: Sequence[tuple[Sample, Score | None]]) -> None:
        """Blocks. Safe to call again with the same samples, and from several threads."""
        failed = [
            (sample, write_case(sample, failure, self._checker))
            for sample, score in judged
            if (self._config.feed or sample.reason is SampleReason.LABEL)
            and (failure := find_failure(sample, score))
        ]
        if not (failed or self._unwritten):
            return
        with self._lock:
            try:
                self._catch_up()
                self._admit(failed)
            except BaseException:
                self._forget()  # Memory may now hold cases that the store does not.
                raise
            self._write_file()

    def _forget(self) -> None:
        self._known = KnownFailures(self._config.similarity)
        self._file = CaseFile(self._config.path, self._known.add)
        self._stored: set[str] = set()
        self._added_by_day: Counter[tuple[int, str]] = Counter()
        self._unwritten: set[str] = set()
        self._read_to_ms = 0
        self._file_works = True

    def _catch_up(self) -> None:
        """Learn what people and other workers have added."""
        try:
            self._file.refresh()
        except OSError as error:
            log.debug("cannot read %s: %s", self._file.path, error)  # Writing it will fail, and say so.
        headings = read_headings(self._store, self._read_to_ms - _INSERT_LAG_MS)
        self._read_to_ms = max([self._read_to_ms, *(row.stored_at_ms for row in headings)])
        arrivals = [row for row in headings if row.id not in self._stored]
        for heading in arrivals:
            self._count(heading)
        # The file has shown most of them already, unless someone has edited or deleted their lines.
        for row in read_stored(self._store, {row.id for row in arrivals} - self._known.case_ids):
            self._known.add(row.case)

    def _count(self, row: StoredCase | Heading) -> None:
        self._stored.add(row.id)
        self._added_by_day[start_of_day_ms(row.at_ms), row.category] += 1
        self._unwritten.add(row.id)

    def _admit(self, failed: Sequence[tuple[Sample, Case]]) -> None:
        added, sightings, fates = [], [], []
        for sample, case in failed:
            likeness, reviewed = Likeness.of(case), sample.reason is SampleReason.LABEL
            repeated = self._known.find(likeness, exactly=reviewed)
            row = StoredCase.of(replace(case, id=repeated or likeness.case_id), sample.at_ms)
            so_far = self._added_by_day[start_of_day_ms(row.at_ms), row.category]
            if repeated:
                fate = Fate.REPEAT
            elif len(row.line) > _MAX_CASE_CHARACTERS:
                fate = Fate.TOO_LARGE
            elif so_far >= self._config.daily_cap and not reviewed:
                fate = Fate.CAPPED
            else:
                fate = Fate.ADDED
                added.append(row)
                self._count(row)
                self._known.add(row.case)
            if fate in (Fate.ADDED, Fate.REPEAT):
                sightings.append(
                    Sighting(id=row.id, exchange=sample.exchange, at_ms=row.at_ms, user=row.user)
                )
            fates.append(fate)
        self._store.insert("cases", added)
        self._store.insert("case_sightings", sightings)
        for fate in fates:
            FAILURES.labels(fate).inc()

    def _write_file(self) -> None:
        """A file that cannot be written holds nothing up: the store has the cases, and they follow later."""
        try:
            self._unwritten -= self._file.ever_added()
            if self._unwritten:
                # Read back, since a case may have been dismissed or erased while it waited.
                rows = sorted(read_stored(self._store, self._unwritten), key=oldest_first)
                self._file.append(row.case for row in rows if not row.dismissed)
                self._unwritten.clear()
            self._file_works = True
        except (UserError, OSError) as error:
            if self._file_works:
                log.warning("%s; new cases stay in the store, where `cuelight cases sync` finds them", error)
            self._file_works = False
        UNWRITTEN.set(len(self._unwritten))
