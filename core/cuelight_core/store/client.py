"""The store's client. Every call blocks, so async code goes through `asyncio.to_thread`."""

import threading
from collections.abc import Callable, Iterable
from importlib import resources
from pathlib import Path
from typing import Any, Self, TypeVar

import clickhouse_connect
from clickhouse_connect.driver.client import Client
from msgspec import Struct, json

Row = TypeVar("Row")

encode_rows: Callable[[Iterable[Struct]], bytes] = json.Encoder().encode_lines

_READ_SETTINGS = {"output_format_json_quote_64bit_integers": 0}


class Store:
    def __init__(self, connect: Callable[[], Client]) -> None:
        self._connect = connect
        self._local = threading.local()

    @classmethod
    def embedded(cls, folder: Path) -> Self:
        return cls(lambda: clickhouse_connect.get_client(interface="chdb", path=str(folder)))

    @property
    def _client(self) -> Client:
        # A client runs one call at a time.
        if not hasattr(self._local, "client"):
            self._local.client = self._connect()
        client: Client = self._local.client
        return client

    def migrate(self) -> None:
        for script in sorted(resources.files(__package__).joinpath("migrations").iterdir(), key=str):
            for statement in filter(str.strip, script.read_text().split(";\n")):
                self.execute(statement)

    def insert(self, table: str, rows: Iterable[Struct]) -> None:
        self.insert_encoded(table, encode_rows(rows))

    def insert_encoded(self, table: str, lines: bytes) -> None:
        if lines:
            self._client.raw_insert(table, insert_block=lines, fmt="JSONEachRow")

    def select(self, row_type: type[Row], sql: str, /, **parameters: Any) -> list[Row]:
        """Rows as a Struct or dict. Values go in as `{name:Type}` parameters, never into the SQL text."""
        lines = self._client.raw_query(sql, parameters, _READ_SETTINGS, fmt="JSONEachRow")
        return json.Decoder(row_type, strict=False).decode_lines(lines)

    def execute(self, sql: str, /, **parameters: Any) -> None:
        self._client.command(sql, parameters)
