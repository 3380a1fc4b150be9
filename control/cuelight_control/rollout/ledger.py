"""The rollout state and its audit log, in SQLite, with a copy of the state in the store."""

import logging
import secrets
import sqlite3
from dataclasses import dataclass
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout
from msgspec import Struct, json

from cuelight_control.rollout.gates import Stage
from cuelight_control.rollout.readings import Reading
from cuelight_control.rollout.state import Event, Phase, State
from cuelight_core.clock import now_ms
from cuelight_core.errors import UserError
from cuelight_core.store import Store

log = logging.getLogger(__name__)

FILE_NAME = "rollouts.sqlite"
_FORMAT = 1
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE state (id INTEGER PRIMARY KEY CHECK (id = 1), json BLOB NOT NULL);
    CREATE TABLE audit (seq INTEGER PRIMARY KEY, rollout TEXT NOT NULL, json BLOB NOT NULL);
    CREATE INDEX audit_by_rollout ON audit (rollout);
    CREATE TABLE cursors (reader TEXT PRIMARY KEY, seq INTEGER NOT NULL);
    PRAGMA user_version = {_FORMAT};
    COMMIT;
"""
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One decision. `state` and `stage` are those that it led to; the gates are what it saw."""

    id: str
    at_ms: int
    rollout: str
    candidate: str
    event: Event
    actor: str  # "controller", "config" or "operator".
    state: Phase
    stage: Stage | int | None
    reason: str
    gate: str = ""
    gates: tuple[Reading, ...] = ()
    examples: tuple[str, ...] = ()


class Ledger:
    """Holds the state's lock for as long as it is open. `state` is None if there was none to read."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._lock = FileLock(folder / "rollouts.lock", thread_local=False)
        try:
            # The wait is for a controller that was just killed.
            self._lock.acquire(timeout=2)
        except Timeout:
            raise UserError(
                f"another controller is running on {folder}; one state has one controller"
            ) from None
        self.was_damaged = False
        try:
            self.state = self._open()
        except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF not in _DAMAGE:
                raise UserError(f"cannot use {self._path}: {error}") from error
            self._db.close()
            aside = self._path.rename(self._path.with_name(f"{FILE_NAME}.corrupt-{now_ms()}"))
            log.error("the rollout state is corrupt (%s), and was set aside as %s", error, aside)
            self.was_damaged = True
            self.state = self._open()
        self.home = _identify(self._path)

    def _open(self) -> State | None:
        self._path.touch(mode=0o600)
        self._db = sqlite3.connect(self._path, check_same_thread=False)
        written_as = self._db.execute("PRAGMA user_version").fetchone()[0]
        if written_as > _FORMAT:
            raise UserError(f"{self._path} was written by a later version of cuelight; upgrade to open it")
        if written_as == 0:
            self._db.executescript(_SCHEMA)
        if (found := self._db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(found)
        self.entries(limit=1)
        row = self._db.execute("SELECT json FROM state").fetchone()
        return json.decode(row[0], type=State) if row else None

    def write(self, state: State, entry: Entry | None = None) -> None:
        """Both are on disk when this returns, or neither is."""
        with self._db:
            self._db.execute("REPLACE INTO state VALUES (1, ?)", (json.encode(state),))
            if entry:
                self._db.execute("INSERT INTO audit VALUES (NULL, ?, ?)", (entry.rollout, json.encode(entry)))
        self.state = state

    def entries(self, rollout: str | None = None, limit: int = 200) -> list[Entry]:
        """The latest, oldest first."""
        rows = self._db.execute(
            "SELECT json FROM audit WHERE ?1 IS NULL OR rollout = ?1 ORDER BY seq DESC LIMIT ?2",
            (rollout, limit),
        )
        return [json.decode(row[0], type=Entry) for row in rows][::-1]

    def enrol(self, reader: str) -> None:
        """A new reader starts at the end of the log."""
        with self._db:
            sql = "INSERT OR IGNORE INTO cursors SELECT ?, ifnull(max(seq), 0) FROM audit"
            self._db.execute(sql, (reader,))

    def next_for(self, reader: str) -> tuple[int, Entry] | None:
        sql = (
            "SELECT seq, json FROM audit WHERE seq > (SELECT seq FROM cursors WHERE reader = ?) ORDER BY seq"
        )
        row = self._db.execute(f"{sql} LIMIT 1", (reader,)).fetchone()
        return (row[0], json.decode(row[1], type=Entry)) if row else None

    def mark_read(self, reader: str, seq: int) -> None:
        with self._db:
            self._db.execute("UPDATE cursors SET seq = ? WHERE reader = ?", (seq, reader))

    def close(self) -> None:
        self._db.close()
        self._lock.release()


def _identify(file: Path) -> str:
    """What a restart or a rename leaves alone, and a copy changes.

    A deleted file's inode is soon used again, hence a second file, and its time to the nanosecond.
    """
    mark = file.with_suffix(".home")
    if not mark.exists():
        mark.touch()
    return f"{file.stat().st_ino} {mark.stat().st_ino} {mark.stat().st_mtime_ns}"


class _Backup(Struct):
    controller: str
    version: int
    state: str


def back_up(store: Store, state: State) -> None:
    store.insert("rollout_backups", [_Backup(state.controller, state.version, json.encode(state).decode())])


def restore(store: Store, was_damaged: bool) -> State:
    """A first state or, where one was lost, what is safe to keep of it: the baseline, and what has run."""
    found = store.select(_Backup, "SELECT * FROM rollout_backups ORDER BY version DESC LIMIT 1")
    if not found:
        return State(controller=secrets.token_hex(8), recovered=was_damaged)
    last = json.decode(found[0].state, type=State)
    return msgspec.structs.replace(last, rollout=None, recovered=True, home="")
