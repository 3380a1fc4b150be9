"""Server-sent events."""

import re

_FIRST_LINE = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:data|event|id|retry)?:")


def is_event_stream(data: bytes) -> bool:
    """The body decides, since servers mislabel streams and answer failed stream requests in plain JSON."""
    return _FIRST_LINE.match(data) is not None


def payloads(stream: bytes) -> tuple[list[bytes], bool]:
    """The `data` lines, and whether `[DONE]` closed them. Each API repeats an event's name in its data."""
    stream = stream.removeprefix(b"\xef\xbb\xbf")
    lines = stream.splitlines() if b"\r" in stream else stream.split(b"\n")  # `split` is the faster.
    found = [line[5:] for line in lines if line and line.startswith(b"data:")]
    for back in range(1, min(len(found), 3) + 1):  # Some gateways add a line of accounting after the end.
        if found[-back].strip() == b"[DONE]":
            del found[-back]
            return found, True
    return found, False


def last_payload(stream: bytes) -> bytes:
    """Found without reading the events before it."""
    start = stream.rfind(b"\ndata:")
    if b"[DONE]" in stream[start : start + len(b"\ndata: [DONE]")]:
        start = stream.rfind(b"\ndata:", 0, start)
    found, _ = payloads(stream[start + 1 :])
    return found[-1] if found else b""
