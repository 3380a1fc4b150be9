"""How fast samples go into Kafka and come out again, with no judge. It uses the tests' broker.

python -m benchmarks.kafka_queue
"""

import random
import resource
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from cuelight_core.queue import Outbox, Queue, open_outbox, open_queue
from cuelight_core.queue.kafka.cluster import Cluster
from cuelight_core.queue.kafka.producer import Producer
from tests.core.queue.examples import configured, sample
from tests.support.broker import Broker

BACKLOGS = (2000, 20_000)
WORDS = [random.Random(seed).randbytes(3).hex() for seed in range(2000)]
WORDS_A_SAMPLE = 400  # About 3 KB.
SAMPLES_A_POLL = 32


def timed(work: Callable[[], None], count: int) -> str:
    started, cpu = time.monotonic(), time.process_time()
    work()
    return f"{count / (time.monotonic() - started):,.0f} | {(time.process_time() - cpu) / count * 1e6:.0f}"


def produce(outbox: Outbox, producer: Producer) -> None:
    while outbox.ship_samples(producer.send_samples):
        pass


def drain(queue: Queue, count: int) -> None:
    while count > 0:
        deliveries = queue.poll(SAMPLES_A_POLL, 1)
        queue.ack(deliveries)
        count -= len(deliveries)


def measure(folder: Path, broker: Broker, count: int) -> str:
    config = configured(folder, broker.section(partitions=12))
    with closing(open_outbox(config)) as outbox, closing(Producer(Cluster(config))) as producer:
        producer.send_samples([])  # Connects, and makes the topics.
        for _ in range(count // 100):
            outbox.put({}, [sample(" ".join(random.choices(WORDS, k=WORDS_A_SAMPLE))) for _ in range(100)])
        produced = timed(lambda: produce(outbox, producer), count)
        with closing(open_queue(config, outbox)) as queue:
            queue.ack(queue.poll(1, 60))  # Joins the group.
            drained = timed(lambda: drain(queue, count - 1), count)
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return f"| {count:,} | {produced} | {drained} | {peak_mib} MiB |"


if __name__ == "__main__":
    print("| Samples | Produced a second | CPU each, µs | Drained a second | CPU each, µs | Peak resident |")
    for backlog in BACKLOGS:
        with tempfile.TemporaryDirectory() as scratch, Broker() as running:
            print(measure(Path(scratch), running, backlog), flush=True)
