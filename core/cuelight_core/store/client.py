"""The store's client. Every call blocks, so async code goes through `asyncio.to_thread`."""

import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from msgspec import Struct, json

from cuelight_core.clock import now_ms
from cuelight_core.config.root import Config
from cuelight_core.config.storage import ClickHouseConfig, StorageConfig
from cuelight_core.store.connect import embedded_connector, server_connector
from cuelight_core.store.schema import migrate

if TYPE_CHECKING:
    from clickhouse_connect.driver.client import Client

Row = TypeVar("Row")

encode_rows: Callable[[Iterable[Struct]], bytes] = json.Encoder().encode_lines


class Store:
    """Thread-safe. It connects and migrates on first use, and again on the next if that fails."""

    def __init__(
        self, connect: Callable[[], "Client"], *, replicated: bool = False, is_embedded: bool = False
    ) -> None:
        self.is_embedded = is_embedded  # So no other process reads or writes it.
        self._connect = connect
        self._replicated = replicated
        self._idle: list[Client] = []  # A client runs one call at a time.
        self._migrating = threading.Lock()
        self._migrated = False
        self._inserted_ms: dict[str, int] = {}
        self._opened_ms = now_ms()

    @classmethod
    def embedded(cls, folder: Path, query_max_bytes: int = StorageConfig().query_max_bytes) -> Self:
        return cls(embedded_connector(folder, query_max_bytes), is_embedded=True)

    @classmethod
    def server(cls, config: ClickHouseConfig) -> Self:
        return cls(server_connector(config), replicated=config.replicated)

    @contextmanager
    def _client(self) -> Iterator["Client"]:
        try:
            client = self._idle.pop()
        except IndexError:
            client = self._connect()
        try:
            with self._migrating:
                if not self._migrated:
                    migrate(client, replicated=self._replicated)
                    self._migrated = True
            yield client
        finally:
            self._idle.append(client)

    def migrate(self) -> None:
        """Connect now, and bring the schema up to date."""
        with self._client():
            pass

    def insert(self, table: str, rows: Iterable[Struct]) -> None:
        self.insert_encoded(table, encode_rows(rows))

    def insert_encoded(self, table: str, lines: bytes) -> None:
        if lines:
            with self._client() as client:
                client.raw_insert(table, insert_block=lines, fmt="JSONEachRow")
            self._inserted_ms[table] = now_ms()

    def last_insert_ms(self, *tables: str) -> int:
        """No row came later through this object."""
        return max(self._inserted_ms.get(table, self._opened_ms) for table in tables)

    def select(self, row_type: type[Row], sql: str, /, **parameters: Any) -> list[Row]:
        """Rows as a Struct or dict. Values go in as `{name:Type}` parameters, never into the SQL text."""
        with self._client() as client:
            lines = client.raw_query(sql, parameters, fmt="JSONEachRow")
        return json.Decoder(row_type, strict=False).decode_lines(lines)

    def execute(self, sql: str, /, **parameters: Any) -> None:
        with self._client() as client:
            client.command(sql, parameters)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


def open_store(config: Config) -> Store:
    """A server is not called until it is needed, so one that is down does not hold up the start."""
    if config.clickhouse:
        return Store.server(config.clickhouse)
    data_dir = config.storage.private_dir()
    store = Store.embedded(data_dir / "store", config.storage.query_max_bytes)
    # Inserts and large queries pass through temporary files, which must be as private as the store.
    scratch = data_dir / "tmp"
    scratch.mkdir(exist_ok=True)
    os.environ["TMPDIR"] = tempfile.tempdir = str(scratch)
    left_by_a_crash = list(scratch.iterdir())
    store.migrate()  # Fails if they belong to a process that still has the store.
    for path in left_by_a_crash:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    return store
