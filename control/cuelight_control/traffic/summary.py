"""How much has been stored, judged and lost."""

from typing import Any

from pydantic import BaseModel

from cuelight_core.store import Store


class Summary(BaseModel):
    exchanges: int
    shadows: int
    judged: int
    unscored: int
    dropped: int
    dropped_by_reason: dict[str, int]
    funnel: Any = None


def read_summary(store: Store) -> Summary:
    [counts] = store.select(
        dict[str, int],
        """SELECT * FROM
        (SELECT countIf(empty(shadow_of)) AS exchanges, count() - exchanges AS shadows FROM exchanges FINAL) AS e,
        (SELECT countIf(outcome != 'unscored') AS judged, count() - judged AS unscored FROM scores FINAL) AS s""",
    )
    drops = store.select(
        dict, "SELECT reason, sum(count) AS total FROM drops FINAL GROUP BY reason ORDER BY reason"
    )
    by_reason = {row["reason"]: row["total"] for row in drops}
    return Summary(**counts, dropped=sum(by_reason.values()), dropped_by_reason=by_reason)
