"""Control's own jobs, each called as its loop calls it. The time is elapsed time, as for the rest."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from msgspec import structs

from benchmarks.admin.month import CANARY_STEP, DAYS, config_in
from benchmarks.admin.timing import Row, timed
from cuelight_control.erasure import Eraser
from cuelight_control.retention import Retention
from cuelight_control.rollout.check import Checker
from cuelight_control.rollout.ledger import Ledger
from cuelight_control.rollout.state import Phase, Rollout
from cuelight_core.clock import DAY_MS, now_ms
from cuelight_core.config import Config
from cuelight_core.privacy import load_secret
from cuelight_core.queue import open_outbox
from cuelight_core.store import Store, open_store


def time_jobs(folder: Path) -> list[Row]:
    config = config_in(folder)
    store = open_store(config)
    with closing(Ledger(config.storage.data_dir)) as ledger:
        shadow, first = structs.replace(ledger.state.rollout, phase=Phase.RUNNING), ledger.entries()[0]
    started = {"started_ms": first.at_ms, "step_started_ms": first.at_ms}
    canary = structs.replace(shadow, id=first.rollout, step=CANARY_STEP, **started)
    return [
        *_checks("a shadow with a calibrated judge", shadow, store, config),
        *_checks("a canary at 50%", canary, store, config),
        *_cleaning(store, config),
    ]


def _checks(name: str, rollout: Rollout, store: Store, config: Config) -> Iterator[Row]:
    settled_ms = now_ms() + 3_600_000

    def check(rollout: Rollout, config: Config):
        return Checker(store, lambda: 0).check(rollout, (), config, settled_ms)

    rollout = check(structs.replace(rollout, reference_step=-1), config).rollout
    yield timed(f"A check of {name}", partial(check, rollout, config))
    passing = config.model_copy(
        update={"rollout": config.rollout.model_copy(update={"min_stage_seconds": 0})}
    )
    assert check(rollout, passing).decision.event, check(rollout, passing).decision.reason
    yield timed("The same, when the stage passes", partial(check, rollout, passing))
    again = partial(Checker(store, lambda: 0).check, rollout, (), config, settled_ms)
    again()
    yield timed("The same, with no new traffic", again)


def _cleaning(store: Store, config: Config) -> Iterator[Row]:
    retention = Retention(store, config.privacy)
    oldest_ms = store.select(dict, "SELECT min(at_ms) AS at_ms FROM dialogs")[0]["at_ms"]
    retention.expire(oldest_ms + DAYS * DAY_MS)
    expire = partial(retention.expire, oldest_ms + (DAYS + 1) * DAY_MS)
    yield timed("Retention, removing a day's text", expire, repeats=1)
    yield timed("Retention, with nothing to remove", expire)
    eraser = Eraser(store, config, load_secret(config), open_outbox(config))
    yield timed("The sweep for erased people, after a start", eraser.sweep, repeats=1)
    yield timed("The same, with no new traffic", eraser.sweep)
