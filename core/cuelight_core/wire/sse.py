"""Server-sent events."""

import re

_FIRST_LINE = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:data|event|id|retry)?:")


def is_event_stream(data: bytes) -> bool:
    """The body decides, since servers mislabel streams and answer failed stream requests in plain JSON."""
    return _FIRST_LINE.match(data) is not None


def payloads(data: bytes) -> list[bytes]:
    """The `data` lines. Each API repeats an event's name in its payload, so the other lines add nothing."""
    data = data.removeprefix(b"\xef\xbb\xbf")
    lines = data.splitlines() if b"\r" in data else data.split(b"\n")  # `split` is the faster.
    return [line[5:] for line in lines if line and line.startswith(b"data:")]


def pop_done(events: list[bytes]) -> bool:
    """Remove the closing `[DONE]`, which is not JSON, and say whether it was there."""
    # Some gateways send a line of accounting after it.
    for back in range(1, min(len(events), 3) + 1):
        if events[-back].strip() == b"[DONE]":
            del events[-back]
            return True
    return False
