"""`python -m benchmarks.gateways`: prints a Markdown table. Linux, and two cores or more."""

import argparse
import asyncio
import gc
import os
import resource
import ssl
import tempfile
from pathlib import Path

import trustme
import uvloop

from benchmarks.gateways import report
from benchmarks.gateways.contenders import PEERS, VARIANTS, Place
from benchmarks.gateways.load import Load
from benchmarks.gateways.measure import Result, measure, percentiles_ms
from benchmarks.gateways.mock import Mock
from benchmarks.gateways.scenarios import SCENARIOS
from benchmarks.gateways.workloads import MODEL


def take_cores() -> int:
    """Moves this process to its own core, and returns the one for gateways."""
    ours, theirs, *_ = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {ours})
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    return theirs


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
        direct_ms = percentiles_ms(scenario, await scenario.run(direct, options.seconds / 4))
        direct.close()
        for label, start in (PEERS | VARIANTS if scenario.with_variants else PEERS).items():
            if label not in options.gateways or (label == "LiteLLM" and not scenario.with_litellm):
                continue
            gc.collect()
            place = Place(Path(tempfile.mkdtemp(dir=folder)), upstream, ca_file, core)
            gateway = await asyncio.to_thread(start, place)
            try:
                result = await measure(gateway, scenario, options.seconds, direct_ms)
            finally:
                gateway.stop()
            print(report.row("" if name in results else scenario.title, label, result), flush=True)
            results.setdefault(name, {})[label] = result
    if options.chart:
        options.chart.write_text(report.chart(results))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--gateways", nargs="+", choices=PEERS | VARIANTS, default=list(PEERS | VARIANTS))
    parser.add_argument("--seconds", type=float, default=10, help="of load on each gateway in each scenario")
    parser.add_argument("--chart", type=Path, help="write an SVG chart of the CPU figures here")
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(main(parser.parse_args(), Path(scratch)))
