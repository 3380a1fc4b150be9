"""How fast one worker clears a backlog against a slow judge, and whether its memory stays flat.

    python -m benchmarks.judge_backlog [--samples 10000] [--concurrency 64] [--seconds 1]

A real `cuelight serve` starts on a full queue. The clock runs from the judge's first call until the queue is
empty, so storing and acknowledging count. One answer in twenty fails, which gives the regression feed work.
"""

import argparse
import random
import tempfile
import time
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from benchmarks.recorder import WORDS
from cuelight_cli.scripted import Call, Reply, scripted_app, serving
from cuelight_core.config import Config
from cuelight_core.queue import open_outbox
from tests.support.judges import fair_judge
from tests.support.samples import dialog, single
from tests.support.sidecar import Sidecar

MIB = 1024 * 1024


def fill_queue(data_dir: Path, samples: int) -> None:
    dice = random.Random(1)

    def prose(words: int) -> str:
        return " ".join(dice.choices(WORDS, k=words))

    with closing(open_outbox(Config.model_validate({"storage": {"data_dir": data_dir}}))) as outbox:
        dialogs = [dialog(prose(200) + " BAD" * (number % 20 == 0), prose(600)) for number in range(samples)]
        outbox.put({}, [replace(single(), dialog=each) for each in dialogs])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=10_000)
    parser.add_argument("--concurrency", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=1, help="How long the judge takes over a call.")
    options = parser.parse_args()
    possible_seconds = options.samples * options.seconds / options.concurrency
    calls: list[float] = []

    def judge(call: Call) -> Reply:
        calls.append(time.monotonic())
        return fair_judge(call, delay_seconds=options.seconds)

    with tempfile.TemporaryDirectory() as folder, serving(scripted_app(judge)) as origin:
        fill_queue(Path(folder, ".cuelight"), options.samples)
        config = f"""
            upstream.base_url = "{origin}/v1"
            prices.judge-1 = {{ input = 0.1, output = 0.4 }}
            judge = {{ model = "judge-1", concurrency = {options.concurrency}, daily_budget_usd = 100 }}
        """
        sidecar = Sidecar(Path(folder), config)
        try:
            [worker] = sidecar.start().children("background")
            cpu_before, memory = sum(worker.cpu_times()[:2]), {}
            give_up = time.monotonic() + 5 * possible_seconds + 60
            while sidecar.api("queue")["lag"] and time.monotonic() < give_up:
                memory.setdefault(min(10 * len(calls) // options.samples, 9), worker.memory_info().rss)
                time.sleep(0.25)
            seconds, cpu = time.monotonic() - calls[0], sum(worker.cpu_times()[:2]) - cpu_before
            judged = sidecar.api("judge")["funnel"]["uniform"]["judged"]
        finally:
            sidecar.kill()

    print(f"{judged:,} of {options.samples:,} samples judged with {len(calls):,} calls in {seconds:.1f} s")
    rate, possible = judged / seconds, options.concurrency / options.seconds
    print(f"{rate:.1f} a second: {rate / possible:.1%} of the possible")
    print(f"{1000 * cpu / judged:.1f} ms of CPU a sample, store and controller included")
    print("Resident MiB at each tenth:", *(rss // MIB for rss in memory.values()))


if __name__ == "__main__":
    main()
