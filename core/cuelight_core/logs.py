"""One log format for all processes. Libraries speak only of trouble: their chatter can hold URLs and text."""

import logging


def log_as(name: str) -> None:
    logging.basicConfig(format=f"%(asctime)s %(levelname)s {name}: %(message)s", level=logging.WARNING)
    logging.getLogger("kafka").setLevel(logging.CRITICAL)  # The shipper reports an outage, and only once.
    for package in ("cli", "control", "core", "judge", "proxy"):
        logging.getLogger(f"cuelight_{package}").setLevel(logging.INFO)
