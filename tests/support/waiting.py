import time


def eventually(probe, seconds=60):
    """The first truthy result of `probe`. The limit only stops a hang: it asserts nothing about speed."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        time.sleep(0.05)
    return result
