"""A row of the table."""

import time
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

REPEATS = 3


class Row(NamedTuple):
    name: str
    figure: str


def timed(
    name: str,
    work: Callable[[], object],
    before: Callable[[], object] = lambda: None,
    repeats: int = REPEATS,
    clock: Callable[[], float] = time.perf_counter,
) -> Row:
    """The median time, and the slowest where it is far off, as a first call can be."""
    times = []
    for _ in range(repeats):
        before()
        began = clock()
        work()
        times.append(1000 * (clock() - began))
    usual, slowest = median(times), max(times)
    return Row(name, f"{usual:,.0f} ms" + (f" ({slowest:,.0f})" if slowest > 2 * usual + 50 else ""))
