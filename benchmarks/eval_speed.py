"""Times `cuelight eval` beside promptfoo and Inspect AI, and appends to a large case file.

    python -m benchmarks.eval_speed [--cases 10000] [--only cuelight appends]

All three run the same cases, one after another, on an instant endpoint, with as many calls in flight.
The peers are told not to keep their per-sample logs, which is their fastest setting.
"""

import argparse
import json
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from subprocess import CompletedProcess

from cuelight_cli.scripted import Call, Reply, scripted_app, serving
from cuelight_core.cases import Case, CaseFile
from tests.support import peers
from tests.support.command import cuelight

CONCURRENCY = 16
PEER_SECONDS = 1500

RUNNERS: dict[str, Callable[[Path, str], CompletedProcess[str]]] = {
    "cuelight": lambda folder, url: cuelight(
        "eval",
        "cases.jsonl",
        "--base-url",
        url,
        "--model",
        "gpt-4o",
        "--concurrency",
        CONCURRENCY,
        cwd=folder,
    ),
    "promptfoo": lambda folder, url: peers.promptfoo(
        folder / "promptfoo-export", url, "-j", CONCURRENCY, "--no-write", timeout=PEER_SECONDS
    ),
    "inspect": lambda folder, url: peers.inspect(
        folder / "inspect-export",
        url,
        *("--max-connections", CONCURRENCY, "--no-log-samples", "--no-log-realtime"),
        timeout=PEER_SECONDS,
    ),
}


def write_cases(path: Path, count: int) -> None:
    system = {"role": "system", "content": "You answer for a shop. Keep to the handbook. " * 10}
    with path.open("w") as lines:
        for n in range(count):
            asked = [system, {"role": "user", "content": f"Where is order {n}?"}]
            case = {
                "id": f"c{n}",
                "category": f"kind-{n % 8}",
                "input": asked,
                "must_contain": [f"order {n}"],
            }
            print(json.dumps(case), file=lines)


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_runner(name: str, folder: Path, count: int) -> None:
    if name != "cuelight":
        cuelight("cases", "export", "cases.jsonl", "--format", name, cwd=folder).check_returncode()
    calls = 0

    def echo(call: Call) -> Reply:
        nonlocal calls
        calls += 1
        return Reply(call.last_text)

    with serving(scripted_app(echo)) as origin:
        cpu, wall = children_cpu(), time.perf_counter()
        ran = RUNNERS[name](folder, f"{origin}/v1")
        cpu, wall = children_cpu() - cpu, time.perf_counter() - wall
    if ran.returncode or calls != count:
        raise SystemExit(f"{name} exited {ran.returncode} after {calls} calls:\n{ran.stdout}{ran.stderr}")
    print(
        f"{name:10} {count:,} cases: {wall:.1f} s, CPU {cpu:.1f} s (load {os.getloadavg()[0]:.1f})",
        flush=True,
    )


def time_appends(path: Path, count: int) -> None:
    write_cases(path, count)
    file, spent = CaseFile(path), []
    for n in range(101):
        started = time.process_time()
        file.append([Case(id=f"new-{n}", input="Is it in stock?")])
        spent.append(time.process_time() - started)
    later = statistics.median(spent[1:])
    print(f"appends to {count:,} cases: the first {spent[0]:.2f} s of CPU, then {later * 1000:.2f} ms each")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--only", nargs="+", choices=["appends", *RUNNERS], default=["appends", *RUNNERS])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_cases(folder / "cases.jsonl", options.cases)
        for part in options.only:
            if part == "appends":
                for count in (1000, 100_000):
                    time_appends(folder / f"{count}.jsonl", count)
            else:
                time_runner(part, folder, options.cases)


if __name__ == "__main__":
    main()
