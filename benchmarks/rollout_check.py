"""Times one controller check when all the stored exchanges belong to the current stage.

python -m benchmarks.rollout_check [--rows 10000000]
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

from msgspec import structs

from benchmarks.traffic_queries import BATCH, timed
from cuelight_control.rollout.check import check, find_trouble
from cuelight_control.rollout.funnel import read_funnel
from cuelight_control.rollout.gates import terms_of
from cuelight_control.rollout.state import Phase, Rollout, new_rollout
from cuelight_core.clock import now_ms
from cuelight_core.config import Config
from cuelight_core.routing.plan import Patch
from cuelight_core.store import Store

# A thousand requests a second, in conversations of three turns, with thirteen tags and three languages.
EXCHANGES = """
INSERT INTO exchanges (id, at_ms, api, shadow_of, tag, language, conversation, stream, arm, assigned_arm,
    rollout, stage, eligible, cluster, mirror, status, error, latency_ms, first_token_ms, input_tokens,
    output_tokens, cost_usd, has_schema, has_tools, signals)
WITH toInt64({start_ms:Int64} + number) AS at, bitShiftRight(cityHash64(intDiv(number, 3)), 1) AS talk,
    bitAnd(talk, 0xFFFFFFFF) / 0x100000000 AS position, position < {shadow_rate:Float64} AS mirrored,
    arrayJoin(if(mirrored, [false, true], [false])) AS copy, cityHash64(number, copy) AS draw,
    if(copy OR position < {share:Float64}, 'candidate', 'baseline') AS side,
    n -> lower(concat(leftPad(hex(at), 12, '0'), left(hex(sipHash128(number, n)), 20))) AS mint
SELECT mint(copy), at, 'chat', if(copy, mint(false), ''), concat('tag-', toString(talk % 13)),
    ['en', 'de', 'cs'][talk % 3 + 1], lower(hex(sipHash128(talk))), talk % 5 > 0, side, side,
    {rollout:String}, {stage:UInt16}, true, talk,
    multiIf(mirrored, 'sent', {share:Float64} = 0, 'not_sampled', ''), 200,
    if(draw % 101 = 0, 'server_error', NULL), 200 - 1000 * log((draw % 999983 + 1) / 999984),
    50 + draw % 15001 / 100, 100 + draw % 3000, 2 + draw % 499, draw % 9973 / 1e6,
    talk % 7 = 0, talk % 11 < 3, if(draw % 31 = 0, ['refusal'], [])
FROM numbers({first:UInt64}, {rows:UInt64}) SETTINGS max_memory_usage = 0"""

# As after the late-signal job: revisions that lie across every part, and that FINAL must resolve.
REVISIONS = """
INSERT INTO exchanges SELECT * REPLACE (['rephrase'] AS signals, 1 AS revision) FROM exchanges
WHERE cityHash64(id) % 100 = 0 SETTINGS max_memory_usage = 0"""


def fill(store: Store, rollout: Rollout, shadow_rate: float, rows: int) -> None:
    store.execute("TRUNCATE TABLE exchanges")
    stage = {"rollout": rollout.id, "stage": rollout.step, "share": rollout.share}
    for first in range(0, rows, BATCH):
        batch = {"start_ms": rollout.started_ms, "first": first, "rows": min(BATCH, rows - first)}
        store.execute(EXCHANGES, **stage, **batch, shadow_rate=shadow_rate if rollout.in_shadow else 0)
    store.execute(REVISIONS)
    # Merges after so sudden a load would be timed with the check.
    for _ in range(120):
        time.sleep(1)
        if not store.select(dict, "SELECT table FROM system.merges"):
            break


def one_check(store: Store, rollout: Rollout, config: Config, at_ms: int):
    return check(store, rollout, config, at_ms, find_trouble(store, 0, at_ms))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows = parser.parse_args().rows
    passing = Config.model_validate({"rollout": {"approval": "auto", "min_stage_seconds": 0}})
    holding = Config.model_validate({"rollout": {"min_stage_seconds": 1e6}})
    at_ms = now_ms()
    started = new_rollout(Patch(name="candidate"), terms_of(passing.rollout), at_ms - rows)
    with tempfile.TemporaryDirectory() as folder:
        store = Store.embedded(Path(folder))
        for step in range(3):
            rollout = structs.replace(started, step=step, phase=Phase.RUNNING)
            fill(store, rollout, passing.rollout.shadow_rate, rows)
            print(f"\nStage {rollout.stage}, {rows:,} requests")
            timed(
                store, "first check, with the reference", partial(one_check, store, rollout, holding, at_ms)
            )
            rollout = one_check(store, rollout, holding, at_ms).rollout
            timed(store, "check", partial(one_check, store, rollout, holding, at_ms))
            timed(store, "last check, with 16 slices", partial(one_check, store, rollout, passing, at_ms))
            timed(store, "funnel", partial(read_funnel, store, rollout.id))
            print(one_check(store, rollout, passing, at_ms).decision.reason)
        store.close()


if __name__ == "__main__":
    main()
