import argparse
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

from benchmarks import judging
from benchmarks.judging.commands import time_commands
from benchmarks.judging.data import Models
from benchmarks.judging.figures import as_table
from benchmarks.judging.peers import time_peers
from benchmarks.judging.service import time_backlog, time_service
from cuelight_cli.scripted import scripted_app, serving


def main() -> None:
    parser = argparse.ArgumentParser(
        description=judging.__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["commands", "service", "backlog"])
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 1000, 10_000])
    parser.add_argument(
        "--judge-seconds", type=float, default=0, help="How long the judge takes over a call."
    )
    parser.add_argument("--concurrency", type=int, default=8, help="The judge's, for the backlog.")
    options = parser.parse_args()
    parts = {
        "commands": time_commands,
        "service": time_service,
        "backlog": partial(time_backlog, concurrency=options.concurrency),
        "peers": time_peers,
    }
    if unknown := {*options.parts} - parts.keys():
        parser.error(f"{min(unknown)} is not one of {', '.join(parts)}")

    models, costs = Models(options.judge_seconds), defaultdict(list)
    with serving(scripted_app(models)) as origin:
        models.base_url = f"{origin}/v1"
        for part in options.parts:
            for size in options.sizes:
                with tempfile.TemporaryDirectory() as folder:
                    for step, cost in parts[part](Path(folder), models, size):
                        print(f"{step}, {size:,}: {cost}", file=sys.stderr)
                        costs[step].append(cost)
    print(as_table(options.sizes, costs))


main()
