"""Removes text, and later records, once they have outlived their time. The store keeps a partition a day."""

import asyncio
from collections.abc import Sequence
from typing import NoReturn

from msgspec import Struct

from cuelight_core.clock import DAY_MS, now_ms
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


class _Day(Struct):
    table: str
    day: int


def text_since_ms(privacy: PrivacyConfig) -> int:
    """Older text has expired. It stays on disk until its whole day has, so reads must leave it out."""
    return now_ms() - privacy.text_days * DAY_MS


def expire(store: Store, privacy: PrivacyConfig, at_ms: int) -> None:
    today = at_ms // DAY_MS
    days = store.select(
        _Day,
        """SELECT DISTINCT table, toInt64(partition) AS day FROM system.parts
        WHERE database = currentDatabase() AND active AND table IN (
            SELECT name FROM system.tables
            WHERE database = currentDatabase() AND partition_key = {daily:String}
        )""",
        daily=f"intDiv(at_ms, {DAY_MS})",
    )
    for each in days:
        if each.day < today - (privacy.text_days if each.table in TEXT_TABLES else privacy.record_days):
            store.execute(f"ALTER TABLE {each.table} DROP PARTITION {each.day}")
    for table, columns in TEXT_COLUMNS.items():
        _blank(store, table, columns, before_ms=(today - privacy.text_days) * DAY_MS)


def _blank(store: Store, table: str, columns: Sequence[str], before_ms: int) -> None:
    blanks = ", ".join(f"{column} = defaultValueOfArgumentType({column})" for column in columns)
    sql = f"""SELECT DISTINCT intDiv(at_ms, {DAY_MS}) AS day FROM {table}
        WHERE at_ms < {{before_ms:Int64}} AND ({" OR ".join(f"notEmpty({column})" for column in columns)})"""
    for row in store.select(dict[str, int], sql, before_ms=before_ms):
        store.execute(
            f"""ALTER TABLE {table} UPDATE {blanks} IN PARTITION {row["day"]} WHERE true
            SETTINGS mutations_sync = 2"""
        )


async def run_retention(store: Store, privacy: PrivacyConfig) -> NoReturn:
    await repeat(lambda: asyncio.to_thread(expire, store, privacy, now_ms()), _CHECK_SECONDS, "retention")
