"""Who has been erased. It is remembered, by hash, so that what was still on its way can be stopped."""

from collections.abc import Collection

from msgspec import Struct

from cuelight_core.records.sample import Sample
from cuelight_core.store import Store


class Erasure(Struct):
    """A row of `erasures`. It covers what the person sent up to `at_ms`, and nothing that they send later."""

    erased_user: str
    at_ms: int


def erased_among(store: Store, samples: Collection[Sample]) -> set[str]:
    """The ids of the samples that must not be judged or kept."""
    owned = [sample for sample in samples if sample.user]
    if not owned:
        return set()
    erasures = store.select(
        Erasure,
        """SELECT erased_user, at_ms FROM erasures
        WHERE at_ms >= {oldest:Int64} AND erased_user IN {users:Array(String)} ORDER BY at_ms""",
        oldest=min(sample.at_ms for sample in owned),
        users=list({sample.user for sample in owned}),
    )
    erased_at = {each.erased_user: each.at_ms for each in erasures}
    return {sample.id for sample in owned if sample.at_ms <= erased_at.get(sample.user, -1)}
