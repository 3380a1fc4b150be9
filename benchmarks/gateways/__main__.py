"""`python -m benchmarks.gateways`: prints a Markdown table. Linux, and two cores or more."""

import argparse
import asyncio
import gc
import os
import resource
import ssl
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import trustme
import uvloop

from benchmarks.gateways import report
from benchmarks.gateways.contenders import PEERS, VARIANTS, Place
from benchmarks.gateways.load import Load
from benchmarks.gateways.measure import Bench, Result, over_rounds, percentiles_ms
from benchmarks.gateways.mock import Mock
from benchmarks.gateways.scenarios import SCENARIOS
from benchmarks.gateways.workloads import MODEL

_WARM_UP_SECONDS = 0.5


def take_cores() -> int:
    """Moves this process to its own core, and returns the one for gateways."""
    ours, theirs, *_ = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {ours})
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    return theirs


async def take_turns(benches: dict[str, Bench], rounds: int, seconds: float) -> dict[str, Result]:
    """Short turns, so that a slow minute of a shared machine falls on all gateways alike."""
    measured: dict[str, list[Result]] = {label: [] for label in benches}
    for turn_seconds in (_WARM_UP_SECONDS, *[seconds] * rounds):
        for label, bench in benches.items():
            gc.collect()
            measured[label].append(await bench.measure(turn_seconds))
    return {label: over_rounds(turns[1:]) for label, turns in measured.items()}


async def main(options: argparse.Namespace, folder: Path) -> None:
    core, mock, authority = take_cores(), Mock(), trustme.CA()
    authority.cert_pem.write_to_path(ca_file := folder / "ca.pem")
    authority.issue_cert("localhost").configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    origins = {False: await mock.listen(), True: await mock.listen(tls)}
    results: dict[str, dict[str, Result]] = {}
    gc.disable()  # A collection here would count as the gateway's latency.

    print(report.HEADER, flush=True)
    for name in options.scenarios:
        scenario = SCENARIOS[name]
        workload, upstream = scenario.workload, origins[scenario.https]
        mock.use(workload)
        direct = Load(
            upstream + workload.path, workload.requests(MODEL), ssl.create_default_context(cafile=ca_file)
        )
        await scenario.run(direct, _WARM_UP_SECONDS)
        direct_ms = percentiles_ms(scenario, await scenario.run(direct, options.seconds))
        direct.close()
        with ExitStack() as running:
            benches = {}
            for label, start in (PEERS | VARIANTS if scenario.with_variants else PEERS).items():
                if label in options.gateways and (label != "LiteLLM" or scenario.with_litellm):
                    place = Place(Path(tempfile.mkdtemp(dir=folder)), upstream, ca_file, core)
                    bench = Bench(await asyncio.to_thread(start, place), scenario, direct_ms)
                    benches[label] = running.enter_context(closing(bench))
            results[name] = await take_turns(benches, options.rounds, options.seconds)
        for number, (label, result) in enumerate(results[name].items()):
            print(report.row("" if number else scenario.title, label, result), flush=True)
    if options.chart:
        options.chart.write_text(report.chart(results))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--gateways", nargs="+", choices=PEERS | VARIANTS, default=list(PEERS | VARIANTS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3, help="of load on each gateway in each round")
    parser.add_argument("--chart", type=Path, help="write an SVG chart of the CPU figures here")
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(main(parser.parse_args(), Path(scratch)))
