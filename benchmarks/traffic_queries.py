"""Times the traffic queries and the late-signal job on a large embedded store, which it generates once.

python benchmarks/traffic_queries.py FOLDER [--rows 10000000] [--days 30]
"""

import argparse
import asyncio
import time
from functools import partial
from pathlib import Path

from cuelight_control import traffic
from cuelight_control.late_signals import LateSignals
from cuelight_control.rollout.funnel import Funnel
from cuelight_control.traffic import Search, Slicing
from cuelight_core.clock import DAY_MS, now_ms
from cuelight_core.config import Config
from cuelight_core.privacy import Redactor
from cuelight_core.store import Store
from cuelight_core.tasks import spawn

BATCH = 250_000

# Conversations of four turns. One exchange in 20 is a shadow, one in 25 reacts, one in 10 calls a tool.
EXCHANGES = """
INSERT INTO exchanges (id, at_ms, api, shadow_of, model, tag, language, conversation, user, arm, assigned_arm,
    status, error, latency_ms, first_token_ms, input_tokens, output_tokens, cost_usd, signals, called_tools,
    answer_key, previous_answer_key, reactions, stored_at_ms)
WITH toInt64({start_ms:Int64} + (number - {first:UInt64}) * {gap_ms:Float64}) AS at,
    intDiv(number, 4) AS talk, cityHash64(number, 1) AS draw, cityHash64(talk) AS of_talk,
    if(of_talk % 10 = 0, 'candidate', 'baseline') AS side
SELECT lower(concat(leftPad(hex(at), 12, '0'), left(hex(sipHash128(number)), 20))), at, 'chat',
    if(draw % 20 = 7, lower(hex(sipHash128(number, 2))), ''), concat('model-', toString(of_talk % 7)),
    concat('tag-', toString(of_talk % 13)), ['en', 'de', 'cs'][of_talk % 3 + 1], lower(hex(sipHash128(talk))),
    lower(hex(sipHash128(of_talk % 1000000, 3))), side, side, 200, if(draw % 101 = 0, 'server_error', NULL),
    200 + randExponential(0.001), 50 + rand(1) % 15000 / 100, 100 + draw % 3000, 2 + draw % 499,
    draw % 9973 / 1e6, if(draw % 31 = 0, ['refusal'], []), draw % 10 = 3, cityHash64(number),
    if(number % 4 = 0, 0, cityHash64(toUInt64(number - 1))),
    if(draw % 25 = 0 AND number % 4 != 0, map('rephrase', 'asked again'), map()),
    if({live:Bool}, toUnixTimestamp64Milli(now64()), at)
FROM numbers({first:UInt64}, {rows:UInt64}) SETTINGS max_memory_usage = 0"""

DIALOGS = """
INSERT INTO dialogs (id, at_ms, user, conversation, dialog)
SELECT id, at_ms, user, conversation, concat(
    '{"api":"chat","prompt":{"messages":[{"role":"user","content":"',
    repeat(concat('Where is order ', id, '? '), 30),
    '"}]},"answer":{"text":"', repeat('On its way. ', 80), '"}}')
FROM exchanges WHERE cityHash64(id, 1) % 20 = 0 SETTINGS max_memory_usage = 0"""


def generate(store: Store, rows: int, days: float) -> None:
    gap_ms, start_ms = days * DAY_MS / rows, now_ms() - days * DAY_MS - 3_600_000
    for first in range(0, rows, BATCH):
        at_ms = int(start_ms + first * gap_ms)
        store.execute(EXCHANGES, start_ms=at_ms, gap_ms=gap_ms, first=first, rows=BATCH, live=False)
    store.execute(DIALOGS)
    # As after the late-signal job: revisions that lie across every part, and that FINAL must resolve.
    store.execute(
        """INSERT INTO exchanges SELECT * REPLACE (['rephrase'] AS signals, 1 AS revision) FROM exchanges
        WHERE answer_key % 100 = 0 SETTINGS max_memory_usage = 0"""
    )


def timed(store: Store, name: str, work) -> None:
    runs = []
    for _ in range(3):
        store.execute("SYSTEM DROP QUERY CONDITION CACHE")  # Or a repeat would skip what found nothing.
        wall, cpu = time.perf_counter(), time.process_time()
        work()
        runs.append((time.perf_counter() - wall, time.process_time() - cpu))
    wall, cpu = sorted(runs)[1]
    print(f"{name:<42}{wall * 1000:>8,.0f} ms{cpu * 1000:>8,.0f} ms of CPU", flush=True)


def time_queries(store: Store) -> None:
    redactor = Redactor(Config().privacy, b"")
    [row] = store.select(
        dict, "SELECT id, conversation, user FROM exchanges WHERE at_ms > 0 LIMIT 1 OFFSET 5000"
    )
    timed(store, "one exchange", partial(traffic.read_exchange, store, row["id"], 0))
    timed(store, "one conversation", partial(traffic.read_conversation, store, row["conversation"], 0))
    timed(store, "summary, the first", lambda: traffic.Totals(store).summary(Funnel()))
    timed(store, "summary, later ones", partial(traffic.Totals(store).summary, Funnel()))
    searches = [{}, {"signal": "refusal"}, {"tag": "absent"}, {"signal": "empty"}, {"text": "absent"}]
    for search in [*searches, {"text": "нет"}, {"conversation": row["conversation"]}, {"user": row["user"]}]:
        listing = partial(traffic.list_exchanges, store, Search(**search), b"", redactor, 0)
        timed(store, f"list {search}"[:40], listing)
    for since in ("6h", "24h", "0"):
        timed(
            store,
            f"slices by model, since {since}",
            partial(traffic.read_slices, store, Slicing(by="model", since=since)),
        )
        timed(
            store,
            f"series by tag, since {since}",
            partial(traffic.read_series, store, Slicing(by="tag", since=since)),
        )


def time_late_signals(store: Store) -> None:
    """The real loop. Its cost is that of the whole process, less what the inserts take alone."""
    store.execute("INSERT INTO progress SELECT arrayJoin(['thorough', 'calls']), {now:Int64}", now=now_ms())
    job = LateSignals(store, Config.model_validate({"rollout": {"settle_seconds": 10}}))

    async def cpu_ms_a_second(seconds: int, rows: int) -> float:
        before = time.process_time()
        for _ in range(seconds):
            second = {"start_ms": now_ms(), "gap_ms": 0.5, "first": now_ms() * 4, "rows": rows, "live": True}
            inserts = [asyncio.to_thread(store.execute, EXCHANGES, **second)] if rows else []
            await asyncio.gather(asyncio.sleep(1), *inserts)
        return (time.process_time() - before) / seconds * 1000

    async def measure() -> None:
        alone = await cpu_ms_a_second(10, 2000)
        spawn(job.run(), "late signals")
        print(f"at 2,000 requests a second: {await cpu_ms_a_second(40, 2000) - alone:.0f} ms of CPU a second")
        await asyncio.to_thread(job.step, ahead_ms=60_000)
        print(f"idle, with the store's own work: {await cpu_ms_a_second(10, 0):.0f} ms of CPU a second")

    asyncio.run(measure())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--days", type=float, default=30)
    parser.add_argument("--late-signals", action="store_true", help="Time the job instead of the queries.")
    arguments = parser.parse_args()
    is_new = not arguments.folder.exists()
    opened = Store.embedded(arguments.folder)
    if is_new:
        generate(opened, arguments.rows, arguments.days)
    (time_late_signals if arguments.late_signals else time_queries)(opened)
