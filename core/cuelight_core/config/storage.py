"""Where records go: the data folder, and a fleet's Kafka and ClickHouse."""

from pathlib import Path

from cuelight_core.config.section import ConfigPath, Section, Url


class StorageConfig(Section):
    """This process's own files."""

    data_dir: ConfigPath = Path(".cuelight")
    """Holds the embedded store, the outbox and the rollout state. Private to its owner."""


class KafkaConfig(Section):
    """Feeds judge workers through Kafka instead of the embedded queue."""

    brokers: str
    """`host:port`, separated by commas."""


class ClickHouseConfig(Section):
    """Stores records in a ClickHouse server instead of the embedded one."""

    url: Url
    """Its HTTP interface."""
