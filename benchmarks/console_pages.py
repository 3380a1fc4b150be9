"""Times each console page on a large embedded store, which it generates once.

python -m benchmarks.console_pages FOLDER [--rows 10000000]

The rows span 30 days, and a rollout the last 7. Requests go through the whole admin app, in this process.
"""

import argparse
import asyncio
import json
import time
from pathlib import Path
from unittest import mock

import httpx

from benchmarks.traffic_queries import generate
from cuelight_control import console
from cuelight_control.api.app import admin_app
from cuelight_control.rollout import Controller
from cuelight_core.clock import DAY_MS, now_ms
from cuelight_core.config import Config
from cuelight_core.queue import open_outbox
from cuelight_core.store import Store, open_store

REPEATS = 5
CASES = 2000

_MIRRORED = "at_ms >= {since:Int64} AND cityHash64(id, 1) % 20 = 0"  # Those whose text `generate` keeps.
_SHADOW_ID = "concat(left(id, 12), reverse(right(id, 20)))"
_SCORES = """INSERT INTO scores (id, exchange, at_ms, judged_at_ms, mode, reason, outcome, reasoning,
    judge_model, rubric_hash, arm, conversation, rollout, answer_chars, baseline_chars)"""
_FILLINGS = [
    f"""INSERT INTO exchanges SELECT * EXCEPT (live, shadow) REPLACE (shadow AS id, live AS shadow_of)
    FROM (SELECT *, id AS live, {_SHADOW_ID} AS shadow FROM exchanges WHERE {_MIRRORED})""",
    f"""{_SCORES} SELECT id, id, at_ms, at_ms, 'pointwise', 'uniform',
    if(randCanonical() < 0.05, 'fail', 'pass'),
    repeat('Because. ', 40), 'judge', 'one', 'baseline', conversation, '', 900, 0
    FROM dialogs WHERE randCanonical(1) < 0.4""",
    f"""{_SCORES} SELECT {_SHADOW_ID} AS shadow, shadow, at_ms, at_ms, 'pairwise', 'pair',
    ['win', 'tie', 'loss'][rand() % 3 + 1], repeat('Because. ', 40), 'judge', 'two', 'candidate',
    conversation, {{rollout:String}}, 500 + rand(1) % 900, 900 FROM dialogs WHERE at_ms >= {{since:Int64}}""",
    f"""INSERT INTO dialogs SELECT {_SHADOW_ID}, at_ms, user, conversation, replaceOne(dialog, 'way', 'road')
    FROM dialogs WHERE at_ms >= {{since:Int64}}""",
    f"""INSERT INTO case_sightings SELECT concat('r-', toString(modulo(rand(), {CASES}))), exchange, at_ms, ''
    FROM scores WHERE outcome IN ('fail', 'loss')""",
]


async def fill(controller: Controller, rows: int) -> None:
    store, since_ms = controller.store, now_ms() - 7 * DAY_MS
    with mock.patch("time.time_ns", return_value=since_ms * 10**6):
        rollout = (await controller.start("next")).rollout
    store.execute(
        f"ALTER TABLE exchanges MODIFY COLUMN rollout DEFAULT if(at_ms > {since_ms}, '{rollout}', '')"
    )
    generate(store, rows, days=30)
    for sql in _FILLINGS:
        store.execute(f"{sql} SETTINGS max_memory_usage = 0", since=since_ms, rollout=rollout)
    cases = (
        {"id": f"r-{n}", "category": f"kind_{n % 9}", "input": "Where is it? " * 80, "must": ["way"]}
        for n in range(CASES)
    )
    controller.config.regressions.path.write_text("".join(f"{json.dumps(case)}\n" for case in cases))
    while store.select(dict, "SELECT 1 FROM system.merges"):  # noqa: ASYNC110 (the store does not signal it)
        await asyncio.sleep(1)


def pages(store: Store) -> dict[str, str]:
    sql = f"SELECT id, conversation FROM exchanges WHERE {_MIRRORED} AND empty(shadow_of) LIMIT 1"
    [row] = store.select(dict, sql, since=now_ms() - 5 * DAY_MS)
    plain = [
        *(
            "/?since=6h",
            "/",
            "/?since=7d&by=tag",
            "/?since=30d",
            "/outcomes",
            "/outcomes?since=30d",
            "/rollout",
            "/rollout/evidence",
            "/compare",
        ),
        *("/exchanges", "/exchanges?signal=refusal", "/exchanges?verdict=fail", "/exchanges?tag=absent"),
        *(
            "/exchanges?text=absent",
            "/exchanges?with_text=true",
            "/review",
            "/review?mode=pairwise",
            "/cases",
            "/cases/case?id=r-7",
        ),
    ]
    return {path: path for path in plain} | {
        "an exchange": f"/exchanges/{row['id']}",
        "a conversation": f"/exchanges/conversation/{row['conversation']}",
    }


async def main(folder: Path, rows: int, is_new: bool) -> None:
    settings = {
        "upstream": {"base_url": "http://127.0.0.1/v1"},  # Nothing is sent.
        "candidates": {"next": {"model": "next"}},
        "rollout": {"gates": {"cost": False}},
        "storage": {"data_dir": folder},
        "regressions": {"path": folder / "regressions.jsonl"},
    }
    config = Config.model_validate(settings)
    store = open_store(config)
    controller = Controller(config, store, publish=lambda plan: None)
    if is_new:
        await controller.step()
        await fill(controller, rows)
    app = admin_app(None, [console.router(controller, open_outbox(config), b"secret")], lambda: None)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1") as client:
        print(f"{'':<28}{'median':>10}{'slowest':>10}{'CPU':>10}")
        for name, path in pages(store).items():
            runs = []
            for _ in range(REPEATS):
                store.execute("SYSTEM DROP QUERY CONDITION CACHE")  # Or a repeat skips what found nothing.
                wall, cpu = time.perf_counter(), time.process_time()
                (await client.get(path)).raise_for_status()
                runs.append((time.perf_counter() - wall, time.process_time() - cpu))
            wall, cpu = sorted(runs)[REPEATS // 2]
            figures = "".join(f"{seconds * 1000:>7,.0f} ms" for seconds in (wall, max(runs)[0], cpu))
            print(f"{name:<28}{figures}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=10_000_000)
    arguments = parser.parse_args()
    asyncio.run(main(arguments.folder.resolve(), arguments.rows, is_new=not arguments.folder.exists()))
