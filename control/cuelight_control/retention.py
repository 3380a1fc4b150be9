"""Removes text, and later records, once they have outlived their time. The store keeps a partition a day."""

import asyncio
from typing import NoReturn

from cuelight_control.fingerprints import Fingerprints, changed_days, read_fingerprints
from cuelight_control.mutations import mutate
from cuelight_core.clock import DAY_MS, now_ms
from cuelight_core.config import Config
from cuelight_core.config.privacy import PrivacyConfig
from cuelight_core.store import Store
from cuelight_core.tasks import repeat

TEXT_TABLES = frozenset({"dialogs"})
TEXT_COLUMNS = {
    "exchanges": ("evidence", "reactions"),
    "feedback": ("comment", "expected"),
    "scores": ("reasoning", "reasoning_swapped", "expected_behavior"),
}

_CHECK_SECONDS = 3600

_DAY = f"intDiv(at_ms, {DAY_MS})"
_DAILY_TABLES = (
    f"SELECT name FROM system.tables WHERE database = currentDatabase() AND partition_key = '{_DAY}'"
)


def text_since_ms(privacy: PrivacyConfig) -> int:
    """Older text has expired. It stays on disk until its whole day has, so reads must leave it out."""
    return now_ms() - privacy.text_days * DAY_MS


class Retention:
    def __init__(self, store: Store, config: Config) -> None:
        self._store, self._config = store, config
        self._looked_at: Fingerprints = {}  # The days whose text had expired at the last look.

    async def run(self) -> NoReturn:
        await repeat(lambda: asyncio.to_thread(self.expire, now_ms()), _CHECK_SECONDS, "retention")

    def expire(self, at_ms: int) -> None:
        store, privacy, today = self._store, self._config.privacy, at_ms // DAY_MS
        first_text_day, first_day = today - privacy.text_days, today - privacy.record_days
        tables = [row["name"] for row in store.select(dict[str, str], _DAILY_TABLES)]
        stored = read_fingerprints(store, tables)
        for table, days in stored.items():
            for day in days:
                if day < (first_text_day if table in TEXT_TABLES else first_day):
                    store.execute(f"ALTER TABLE {table} DROP PARTITION {day}")
        textless = {
            table: {day: files for day, files in stored[table].items() if first_day <= day < first_text_day}
            for table in TEXT_COLUMNS
        }
        for table in TEXT_COLUMNS:
            if changed := changed_days(self._looked_at, textless, table):
                self._blank(table, changed)
        self._looked_at = textless

    def _blank(self, table: str, days: list[int]) -> None:
        columns = TEXT_COLUMNS[table]
        has_text = " OR ".join(f"notEmpty({column})" for column in columns)
        sql = (
            f"SELECT DISTINCT {_DAY} AS day FROM {table} WHERE day IN {{days:Array(Int64)}} AND ({has_text})"
        )
        if found := [row["day"] for row in self._store.select(dict[str, int], sql, days=days)]:
            blanks = ", ".join(f"{column} = defaultValueOfArgumentType({column})" for column in columns)
            # One mutation for them all, since each visits every part of the table.
            update = f"UPDATE {blanks} WHERE {_DAY} IN {{days:Array(Int64)}}"
            mutate(self._store, self._config, table, update, {"days": found})
