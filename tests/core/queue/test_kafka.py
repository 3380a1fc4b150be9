"""What is particular to Kafka."""

import asyncio
import json
from contextlib import closing

import pytest

from cuelight_core.clock import DAY_MS
from cuelight_core.errors import UserError
from cuelight_core.queue import Shipper, open_outbox, open_queue
from cuelight_core.queue.kafka.cluster import Cluster, retention_settings
from tests.core.queue.examples import configured, exchange, noise, sample
from tests.core.queue.test_contract import Bench, take, texts
from tests.support.broker import Broker
from tests.support.waiting import eventually


def test_another_client_reads_versioned_json_keyed_by_conversation_and_no_record_is_too_large(
    tmp_path, cleanup
):
    broker = cleanup.enter_context(Broker())
    bench = Bench(configured(tmp_path, broker.section(max_message_bytes=20_000)), cleanup)
    bench.send(*(sample(f"turn {turn}", conversation="c1") for turn in range(3)))

    lines = [line.split(" ", 2) for line in broker.kcat("%p %k %s")]
    assert len({(partition, key) for partition, key, _ in lines}) == 1
    assert {key for _, key, _ in lines} == {"c1"}
    assert [json.loads(body)["version"] for *_, body in lines] == [1, 1, 1]

    bench.send(sample(noise(100_000)))
    assert 15_000 < max(map(int, broker.kcat("%S"))) < 20_000


def test_two_workers_share_the_partitions_and_one_takes_over_what_the_other_left(tmp_path, cleanup):
    broker = cleanup.enter_context(Broker())
    staying, leaving = (Bench(configured(tmp_path / name, broker.section()), cleanup) for name in "ab")
    first, second = staying.worker(), leaving.worker()
    sent, finished = set(), set()

    def work(worker):
        deliveries = worker.poll(100, 0.2)
        worker.ack(deliveries)
        finished.update(texts(deliveries))
        return deliveries

    def both_have_work():
        fresh = [sample(f"sample {len(sent) + index}") for index in range(20)]
        sent.update(each.dialog.answer.text for each in fresh)
        staying.send(*fresh)
        held = second.poll(100, 0.2)
        return work(first) and held

    eventually(both_have_work)
    second.close()

    eventually(lambda: not work(first) and finished == sent)


def test_a_broker_that_is_down_holds_up_neither_the_start_nor_the_store(tmp_path, cleanup, store):
    broker = Broker(own=True)
    config = configured(tmp_path, broker.section())
    outbox = open_outbox(config)
    queue = cleanup.enter_context(closing(open_queue(config, outbox)))
    shipper = Shipper(config, outbox, store)
    outbox.put({"exchanges": [exchange()]}, [sample("waited")])

    assert not asyncio.run(shipper.flush(0.5))
    eventually(lambda: store.select(dict, "SELECT id FROM exchanges"))
    assert (queue.poll(1, 0), queue.lag()) == ([], None)

    with broker:
        eventually(lambda: asyncio.run(shipper.flush()))
        assert texts(take(queue, 1)) == ["waited"]
        queue.close()


@pytest.mark.parametrize("days", [1, 7, 30])
def test_no_message_outlasts_the_limit(days):
    settings = retention_settings(days * DAY_MS)
    assert int(settings["retention.ms"]) + int(settings["segment.ms"]) == days * DAY_MS


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("brokers = 'kafka://host'", "must be host:port"),
        ("brokers = 'a:1'\nusername = 'u'", "SASL needs all of"),
        ("brokers = 'a:1'\nca_file = 'gone.pem'", "kafka.ca_file: cannot read"),
        ("brokers = 'a:1'\ncert_file = 'gone.pem'", "kafka.cert_file: cannot read"),
        ("brokers = 'a:1'\nusername = 'u'\nsasl_mechanism = 'PLAIN'\npassword_env = 'UNSET'", "UNSET"),
    ],
)
def test_bad_settings_are_named_before_any_call(tmp_path, keys, complaint):
    with pytest.raises(UserError, match=complaint):
        Cluster(configured(tmp_path, f"[kafka]\n{keys}"))
