"""One log format for all processes. Libraries speak only of trouble: their chatter can hold URLs and text."""

import logging


def log_as(name: str) -> None:
    logging.basicConfig(format=f"%(asctime)s %(levelname)s {name}: %(message)s", level=logging.WARNING)
    for client in ("kafka", "urllib3", "clickhouse_connect"):  # We report an outage ourselves, and only once.
        logging.getLogger(client).setLevel(logging.CRITICAL)
    for package in ("cli", "control", "core", "judge", "proxy"):
        logging.getLogger(f"cuelight_{package}").setLevel(logging.INFO)
