"""How much has been stored, judged and lost."""

from msgspec import Struct
from pydantic import BaseModel

from cuelight_control.rollout.funnel import Funnel
from cuelight_core.clock import DAY_MS
from cuelight_core.store import Store

_FINGERPRINTS = """SELECT toInt64(partition) AS day, groupBitXor(cityHash64(name, hash_of_all_files)) AS parts
    FROM system.parts WHERE database = currentDatabase() AND table = 'exchanges' AND active GROUP BY day"""
_DAYS = f"""SELECT intDiv(at_ms, {DAY_MS}) AS day, countIf(empty(shadow_of)) AS exchanges,
    count() - exchanges AS shadows FROM exchanges FINAL WHERE day IN {{days:Array(Int64)}} GROUP BY day"""
_SCORES = "SELECT countIf(outcome != 'unscored') AS judged, count() - judged AS unscored FROM scores FINAL"
_DROPS = "SELECT reason, sum(count) AS total FROM drops FINAL GROUP BY reason ORDER BY reason"


class Summary(BaseModel):
    exchanges: int
    """Clients' requests."""
    shadows: int
    judged: int
    unscored: int
    dropped: int
    dropped_by_reason: dict[str, int]
    funnel: Funnel
    """Of the latest rollout."""


class _Day(Struct):
    day: int
    exchanges: int = 0
    shadows: int = 0


class Totals:
    """Counting without duplicates reads every row, so a day is counted again only when its files change."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._counted: dict[tuple[int, int], _Day] = {}

    def summary(self, funnel: Funnel) -> Summary:
        days = self._days()
        [scores] = self._store.select(dict[str, int], _SCORES)
        drops = {row["reason"]: row["total"] for row in self._store.select(dict, _DROPS)}
        return Summary(
            exchanges=sum(day.exchanges for day in days),
            shadows=sum(day.shadows for day in days),
            judged=scores["judged"],
            unscored=scores["unscored"],
            dropped=sum(drops.values()),
            dropped_by_reason=drops,
            funnel=funnel,
        )

    def _days(self) -> list[_Day]:
        known = self._counted
        states = [(row["day"], row["parts"]) for row in self._store.select(dict[str, int], _FINGERPRINTS)]
        changed = [day for day, parts in states if (day, parts) not in known]
        fresh = {each.day: each for each in self._store.select(_Day, _DAYS, days=changed)} if changed else {}
        self._counted = counted = {
            state: known.get(state) or fresh.get(state[0], _Day(state[0])) for state in states
        }
        return list(counted.values())
