"""The queue of a single machine: the worker reads samples straight from the outbox."""

import logging
import sqlite3
import time
from collections.abc import Collection, Hashable, Iterable
from contextlib import suppress

from cuelight_core.clock import now_ms
from cuelight_core.queue import metrics
from cuelight_core.queue.base import BURY_AFTER, CRASHED_WORKERS, SUSPECT_AFTER, DeadLetter, Delivery
from cuelight_core.queue.message import Unreadable, decode_sample
from cuelight_core.queue.outbox import Outbox

log = logging.getLogger(__name__)


class EmbeddedQueue:
    def __init__(self, outbox: Outbox) -> None:
        self._file = outbox.file
        self._changed = outbox.samples_changed  # Also guards the fields below.
        self._held: dict[Hashable, bool] = {}  # To whether it is a suspect, and so held alone.
        self._closed = False
        metrics.QUEUE_LAG.set_function(lambda: lag if (lag := self.lag()) is not None else float("nan"))

    def poll(self, limit: int, wait_seconds: float) -> list[Delivery]:
        deadline = time.monotonic() + wait_seconds
        with self._changed:
            while not self._closed:
                # The outbox reports a full or corrupt file; the worker just finds nothing for now.
                with suppress(sqlite3.Error):
                    if deliveries := self._take(limit):
                        return deliveries
                if not self._changed.wait(deadline - time.monotonic()):
                    break
        return []

    def _take(self, limit: int) -> list[Delivery]:
        if any(self._held.values()):
            return []
        taken: dict[Delivery, bool] = {}
        with self._file.transaction() as db:
            in_turn = "SELECT seq, tries FROM tickets WHERE reason IS NULL ORDER BY urgent DESC, seq LIMIT ?"
            for seq, tries in db.execute(in_turn, [limit + len(self._held)]).fetchall():
                if seq in self._held:
                    continue
                suspect = tries >= SUSPECT_AFTER
                if len(taken) == limit or (suspect and (taken or self._held)):
                    break
                if delivery := self._hand_out(db, seq, tries):
                    taken[delivery] = suspect
                    if suspect:
                        break
        self._held |= {delivery.receipt: suspect for delivery, suspect in taken.items()}
        return list(taken)

    def _hand_out(self, db: sqlite3.Connection, seq: int, tries: int) -> Delivery | None:
        if tries >= BURY_AFTER:
            _bury(db, seq, CRASHED_WORKERS)
            return None
        try:
            sample = decode_sample(db.execute("SELECT body FROM samples WHERE seq = ?", [seq]).fetchone()[0])
        except Unreadable as error:
            _bury(db, seq, str(error))
            return None
        # Counted before the worker sees it, and taken back on a clean close.
        db.execute("UPDATE tickets SET tries = tries + 1 WHERE seq = ?", [seq])
        return Delivery(sample, seq)

    def ack(self, deliveries: Iterable[Delivery]) -> None:
        seqs = [delivery.receipt for delivery in deliveries]
        with self._file.transaction() as db:
            db.executemany("DELETE FROM samples WHERE seq = ?", [(seq,) for seq in seqs])
        self._release(seqs)

    def bury(self, delivery: Delivery, reason: str) -> None:
        with self._file.transaction() as db:
            _bury(db, delivery.receipt, reason)
        self._release([delivery.receipt])

    def _release(self, seqs: Iterable[Hashable]) -> None:
        with self._changed:
            for seq in seqs:
                self._held.pop(seq, None)
            self._changed.notify_all()

    def lag(self) -> int | None:
        with suppress(sqlite3.Error), self._file.transaction() as db:
            return int(db.execute("SELECT count(*) FROM tickets WHERE reason IS NULL").fetchone()[0])
        return None

    def dead_letters(self, limit: int) -> list[DeadLetter]:
        with self._file.transaction() as db:
            rows = db.execute(
                """SELECT seq, buried_at_ms, reason, body FROM tickets JOIN samples USING (seq)
                WHERE reason IS NOT NULL ORDER BY seq LIMIT ?""",
                [limit],
            )
            return [DeadLetter.of(str(seq), *rest) for seq, *rest in rows]

    def replay(self, ids: Collection[str] | None = None) -> int:
        revive = "UPDATE tickets SET reason = NULL, tries = 0 WHERE reason IS NOT NULL"
        with self._file.transaction() as db:
            if ids is None:
                replayed = db.execute(revive).rowcount
            else:
                replayed = db.executemany(f"{revive} AND seq = ?", [(each,) for each in ids]).rowcount
        self._release([])
        return replayed

    def close(self) -> None:
        with self._changed:
            self._closed = True
            with suppress(sqlite3.Error), self._file.transaction() as db:
                db.executemany(
                    "UPDATE tickets SET tries = tries - 1 WHERE seq = ?", [(s,) for s in self._held]
                )
            self._release(list(self._held))


def _bury(db: sqlite3.Connection, seq: Hashable, reason: str) -> None:
    db.execute("UPDATE tickets SET reason = ?, buried_at_ms = ? WHERE seq = ?", (reason, now_ms(), seq))
    metrics.DEAD_LETTERS.inc()
    log.warning("a sample went to the dead letters: %r", reason)
