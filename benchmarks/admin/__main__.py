import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import admin
from benchmarks.admin import jobs, month, waits

PARTS = {
    part.__name__: partial(waits.serve_and_time, part)
    for part in (waits.api, waits.pages, waits.verbs, waits.idle, waits.erase)
} | {"checks": jobs.checks, "cleaning": jobs.cleaning}


def main() -> None:
    parser = argparse.ArgumentParser(description=admin.__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"of: {' '.join(PARTS)}")
    parser.add_argument("--rows", type=int, default=1_000_000, help="The usual size.")
    arguments = parser.parse_intermixed_args()
    folders = {rows: arguments.folder.resolve() / str(rows) for rows in (arguments.rows, 10 * arguments.rows)}
    # A process can open only one embedded store.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        for rows, folder in folders.items():
            if not folder.exists():
                fresh.submit(month.generate, folder, rows).result()
        for part in arguments.parts:
            print(f"\n| {part.capitalize()} | {' | '.join(f'{rows:,}' for rows in folders)} |\n|---|---|---|")
            for usual, large in zip(*fresh.map(PARTS[part], folders.values()), strict=True):
                print(f"| {usual.name} | {usual.figure} | {large.figure} |", flush=True)


if __name__ == "__main__":
    main()
