"""A fleet under load while its broker and store stall, and a judge worker and control are killed.

python -m benchmarks.faults [REQUESTS]

Everything runs on loopback, and the load stops by itself. Exits 1 if the clients' ledger does not balance.
"""

import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support.fleet import Fleet
from tests.support.load import Load
from tests.support.waiting import eventually

STALL_SECONDS = 40  # Longer than the Kafka client waits, so that it sends again.
LIMIT_SECONDS = 1200


def break_things(fleet: Fleet, load: Load, requests: int) -> float:
    """One fault after another, spread over the run. Returns when the rollback was ordered."""

    def at(share: float, what: str) -> None:
        eventually(lambda: len(load.ledger) >= share * requests or load.failures, LIMIT_SECONDS)
        print(f"after {len(load.ledger):>7,} requests: {what}", flush=True)

    fleet.order("start", candidate="new")
    eventually(lambda: fleet.control.api("rollout")["stage"] == 50, LIMIT_SECONDS)
    rollout = fleet.control.api("rollout")["rollout"]
    at(0.05, "the broker stalls")
    with fleet.broker.stalled():
        at(0.10, "the store stalls too")
        with fleet.clickhouse.stalled():
            time.sleep(STALL_SECONDS)
    at(0.55, "a judge worker is killed with calls open")
    fleet.models.hang_for = "judge-0"
    eventually(lambda: fleet.models.hung_calls, LIMIT_SECONDS)
    fleet.judges[0].kill()
    at(0.65, "control is killed and started again")
    fleet.control.kill()
    fleet.control.start()
    fleet.wait_for_sidecars()
    assert fleet.control.api("rollout")["rollout"] == rollout
    eventually(lambda: any(seen.arm == "candidate" for seen in load.ledger[-20:]))
    at(0.90, "the canary is rolled back")
    ordered_at = time.time()
    fleet.order("rollback", reason="the end of the run")
    assert len(load.ledger) < requests, "the load ended before the faults did; ask for more requests"
    return ordered_at


def settle(fleet: Fleet, load: Load) -> None:
    def all_arrived() -> bool:
        time.sleep(1)
        sampled = set(fleet.recorded("sampled = 'uniform'"))
        return load.ids <= set(fleet.recorded()) and sampled <= set(fleet.judged())

    with suppress(AssertionError):  # The report says what is missing.
        eventually(all_arrived, 180)


def report(fleet: Fleet, load: Load, ordered_at: float) -> bool:
    recorded, judged = fleet.recorded(), fleet.judged()
    sampled, summary = set(fleet.recorded("sampled = 'uniform'")), fleet.control.api("summary")
    print(f"{len(load.ledger):,} answered, {len(recorded):,} recorded, {len(sampled):,} sampled")
    for index in range(len(fleet.sidecars)):
        last = max(seen.sent_at for seen in load.ledger if (seen.sidecar, seen.arm) == (index, "candidate"))
        print(f"sidecar {index} last used the candidate {last - ordered_at:+.3f} s from the rollback")
    faults = {
        "failed client requests": len(load.failures),
        "records lost": len(load.ids - set(recorded)),
        "records counted twice": len(recorded) - len(set(recorded)),
        "difference in /api/summary": summary["exchanges"] - len(load.ledger),
        "samples with no verdict": len(sampled - set(judged)),
        "verdicts counted twice": len(judged) - len(set(judged)),
        "drops": summary["dropped"],
    }
    for name, count in faults.items():
        print(f"{name}: {count}")
    return not any(faults.values())


def main(requests: int = 100_000) -> int:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        fleet = Fleet(Path(folder), cleanup, own=True, sample_rate=0.02)
        # At most 640 requests a second, so that the load outlasts the faults.
        load = Load(fleet.sidecars, requests=requests, seconds=LIMIT_SECONDS, clients=64, pause_seconds=0.1)
        started = time.monotonic()
        with load:
            ordered_at = break_things(fleet, load, requests)
            load.finish()
        print(f"the load took {time.monotonic() - started:.0f} s")
        settle(fleet, load)
        return 0 if report(fleet, load, ordered_at) and len(load.ledger) == requests else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
