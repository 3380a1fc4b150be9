"""Forgets a person: in memory, in the outbox and queue, in the store and in the regression file."""

import asyncio
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from pydantic import BaseModel

from cuelight_control.retention import text_since_ms
from cuelight_control.traffic.keys import chunks
from cuelight_core.cases import erase_user
from cuelight_core.clock import now_ms
from cuelight_core.config import Config
from cuelight_core.errors import UserError
from cuelight_core.privacy import hash_id
from cuelight_core.privacy.erased import Erasure
from cuelight_core.queue import Outbox
from cuelight_core.store import Store
from cuelight_core.tasks import repeat

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 5
# Longer than a request may stay open. After that, only a backlog can still bring something.
_IN_FLIGHT_MS = 20 * 60_000
_FULL_SWEEP_MS = 10 * 60_000
_CLEANUP_SECONDS = 30

_COVERED = """user IN {users:Array(String)}
    AND at_ms <= transform(user, {users:Array(String)}, {times:Array(Int64)}, toInt64(-1))"""
_TABLES_WITH_PEOPLE = """SELECT table FROM system.columns
    WHERE database = currentDatabase() AND name = 'user' AND table IN (
        SELECT name FROM system.tables WHERE database = currentDatabase() AND engine LIKE '%MergeTree'
    )"""
# Feedback goes last, since the others are found through it.
_NAMING_AN_EXCHANGE = {
    "dialogs": "id",
    "scores": "exchange",
    "cases": "JSONExtractString(line, 'source', 'exchange')",
    "feedback": "id",
}


class Erased(BaseModel):
    user: str
    """The hash that the person was stored under."""
    removed: dict[str, int]
    """By table, and for `outbox` and `regression_file`."""
    not_reached: list[str]


class Eraser:
    def __init__(
        self,
        store: Store,
        config: Config,
        secret: bytes,
        outbox: Outbox,
        forget: Callable[[str], object] | None = None,
    ) -> None:
        """`forget` drops a person's dialogs from the memory of this process's recorder, if it has one."""
        self._store, self._config, self._secret = store, config, secret
        self._outbox, self._forget = outbox, forget
        self._working = threading.Lock()
        self._erased_ms = 0
        self._swept_all_ms = 0

    def erase(self, user_id: str) -> Erased:
        """Blocks until it is done. Safe to repeat."""
        if not (user := hash_id(self._secret, user_id)):
            raise UserError("give the id that the app sends as x-cuelight-user, or in the body's user field")
        with self._working:
            self._erased_ms = now_ms()
            erasure = Erasure(user, self._erased_ms)
            # Noted first, so that judge workers drop what they hold.
            self._store.insert("erasures", [erasure])
            if self._forget:
                self._forget(user)
            # The outbox before the store, which it feeds; the store before the file, likewise.
            waiting = self._outbox.erase(user)
            stored = self._delete([erasure], since_ms=0)
            cases = erase_user(self._config.regressions.path, user)
        cases += stored.pop("regression_file", 0)
        removed = {"outbox": waiting, **stored, "regression_file": cases}
        log.info("erased a user: %s", removed)
        return Erased(user=user, removed=removed, not_reached=list(_not_reached(self._config)))

    async def run(self) -> NoReturn:
        await repeat(lambda: asyncio.to_thread(self.sweep), _SWEEP_SECONDS, "erasure")

    def sweep(self) -> None:
        """Remove what has since arrived about erased people: requests then open, other sidecars' backlogs."""
        at_ms = now_ms()
        everything = at_ms - self._swept_all_ms >= _FULL_SWEEP_MS
        if not everything and at_ms - self._erased_ms > _IN_FLIGHT_MS:
            return
        noted_ms = text_since_ms(self._config.privacy) if everything else at_ms - _IN_FLIGHT_MS
        sql = "SELECT erased_user, at_ms FROM erasures WHERE at_ms >= {noted_ms:Int64} ORDER BY at_ms"
        with self._working:
            for erasures in chunks(self._store.select(Erasure, sql, noted_ms=noted_ms)):
                self._erased_ms = max(self._erased_ms, erasures[-1].at_ms)
                since_ms = 0 if everything else erasures[0].at_ms - _IN_FLIGHT_MS
                for case in self._store.select(
                    dict, f"SELECT user FROM cases WHERE {_COVERED}", **_of(erasures)
                ):
                    erase_user(self._config.regressions.path, case["user"])
                self._delete(erasures, since_ms)
        if everything:
            self._swept_all_ms = at_ms

    def _delete(self, erasures: Sequence[Erasure], since_ms: int) -> dict[str, int]:
        store, parameters = self._store, _of(erasures) | {"since_ms": since_ms}
        covered = f"at_ms >= {{since_ms:Int64}} AND {_COVERED}"
        removed = self._delete_unnamed(covered, parameters)
        for table in (row["table"] for row in store.select(dict, _TABLES_WITH_PEOPLE)):
            sql = f"SELECT count() AS rows, min(at_ms) AS oldest_ms FROM {table} WHERE {covered}"
            [found] = store.select(dict[str, int], sql, **parameters)
            if found["rows"]:
                self._mutate(table, covered, **parameters | {"since_ms": found["oldest_ms"]})
            removed[table] += found["rows"]
        return dict(sorted(removed.items()))

    def _delete_unnamed(self, covered: str, parameters: dict[str, Any]) -> Counter[str]:
        """Feedback can name a person's exchange or conversation but not the person, and bring its text."""
        theirs = f"""(SELECT arrayJoin([id, conversation]) AS name FROM exchanges
            WHERE {covered} AND notEmpty(name))"""
        sql = f"""SELECT DISTINCT arrayJoin([id, exchange]) AS name FROM feedback
            WHERE at_ms >= {{since_ms:Int64}} AND empty(user) AND notEmpty(name)
            AND (exchange IN {theirs} OR conversation IN {theirs})"""
        removed = Counter[str]()
        for names in chunks([row["name"] for row in self._store.select(dict, sql, **parameters)]):
            for table, column in _NAMING_AN_EXCHANGE.items():
                unnamed = f"empty(user) AND {column} IN {{names:Array(String)}}"
                sql = f"SELECT {column} AS name FROM {table} WHERE {unnamed}"
                if found := self._store.select(dict, sql, names=list(names)):
                    for case in found if table == "cases" else ():
                        removed["regression_file"] += erase_user(self._config.regressions.path, case["name"])
                    self._mutate(table, unnamed, names=list(names))
                    removed[table] += len(found)
        return removed

    def _mutate(self, table: str, condition: str, **parameters: Any) -> None:
        """A lightweight DELETE would only hide the rows."""
        store = self._store
        mutation = f"ALTER TABLE {table} DELETE WHERE {condition} SETTINGS mutations_sync = 2"
        if self._config.clickhouse:
            store.execute(mutation, **parameters)
            return
        # ClickHouse keeps replaced files for a while, in case of a power cut. Synced, they can go at once.
        store.execute(f"ALTER TABLE {table} MODIFY SETTING min_rows_to_fsync_after_merge = 1")
        try:
            store.execute(mutation, **parameters)
            store.execute(f"ALTER TABLE {table} MODIFY SETTING old_parts_lifetime = 0")
            self._await_cleanup(table)
        finally:
            store.execute(
                f"ALTER TABLE {table} RESET SETTING min_rows_to_fsync_after_merge, old_parts_lifetime"
            )

    def _await_cleanup(self, table: str) -> None:
        sql = """SELECT name FROM system.parts WHERE database = currentDatabase() AND table = {table:String}
            AND _state != 'Active'"""
        replaced = {row["name"] for row in self._store.select(dict, sql, table=table)}
        deadline = time.monotonic() + _CLEANUP_SECONDS
        while replaced := replaced & {row["name"] for row in self._store.select(dict, sql, table=table)}:
            if time.monotonic() > deadline:
                log.warning("a query holds old files of %s; they go minutes after it ends", table)
                return
            self._store.execute(f"SYSTEM START CLEANUP {table}")
            time.sleep(0.1)


def _of(erasures: Sequence[Erasure]) -> dict[str, Any]:
    """The parameters of `_COVERED`, given erasures in order of time."""
    last_ms = {each.erased_user: each.at_ms for each in erasures}
    return {"users": list(last_ms), "times": list(last_ms.values())}


def _not_reached(config: Config) -> Iterator[str]:
    if config.clickhouse:
        yield "ClickHouse's replaced files, which no query reads: the server deletes them within minutes"
    if config.kafka:
        days = min(config.kafka.retention_days, config.privacy.text_days)
        yield f"Kafka's log and dead letters: workers skip these samples, which expire in {days:g} days"
    if config.kafka or config.clickhouse or config.control.token_env:
        yield "other sidecars' memory and outboxes: what they deliver later is removed within ten minutes"
        yield "regression files on other machines: run `cuelight cases sync` there"
    yield "git history, and other copies of the regression file or of reports"
    yield "what the upstream's, a candidate's and the judge's providers keep"
    yield "spans and events that were exported"
    yield "backups and disk snapshots"
    yield "exchanges that were sent without this user id"
