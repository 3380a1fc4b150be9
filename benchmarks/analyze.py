"""Time and peak memory of `cuelight analyze`, as a process, on logs made by repeating labelled dialogs.

python -m benchmarks.analyze LABELS_FOLDER
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from itertools import cycle, islice
from pathlib import Path

from tools.signals.labelled import read_rows


def report(name: str, dialogs: Iterable[dict]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log.jsonl"
        with log.open("w", encoding="utf-8") as lines:
            lines.writelines(json.dumps(dialog) + "\n" for dialog in dialogs)
        command = [Path(sys.executable).with_name("cuelight"), "analyze", log]
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, megabytes = time.perf_counter() - started, log.stat().st_size / 1e6
    if status:
        sys.exit(f"cuelight analyze failed on {name}")
    print(f"{name:34}{megabytes:6.0f} MB {seconds:6.2f} s  peak {usage.ru_maxrss / 1000:.0f} MB", flush=True)


def main(folder: Path) -> None:
    chats, runs = read_rows(folder / "dialogs.jsonl"), read_rows(folder / "agent_trajectories.jsonl")
    report("1 chat", chats[:1])
    for count in (5_000, 50_000):
        report(f"{count:,} chats", islice(cycle(chats), count))
    for count in (1_000, 10_000):
        report(f"{count:,} agent runs", islice(cycle(runs), count))
    messages = [message for run in runs for message in run["messages"]]
    for count in (5_000, 50_000):
        report(f"1 dialog of {count:,} messages", [{"messages": list(islice(cycle(messages), count))}])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
