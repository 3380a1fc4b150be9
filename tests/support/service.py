"""What the test broker and the test ClickHouse share."""

import json
import random
import signal
import socket
from contextlib import contextmanager, suppress

from tests.support.waiting import eventually

# Below the range from which the kernel serves port 0 and outgoing connections, so that none of those takes a
# port between its choice and its use. In an order of this process's own, since others choose meanwhile.
_PORTS = iter(random.Random().sample(range(20_000, 32_768), 12_768))


def free_port():
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")


def toml_section(name, keys):
    return f"[{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


class Service:
    """A subclass sets `port` and `is_real`, and has `launch`. It has an address before it runs."""

    process = None

    def __enter__(self):
        if not self.is_real:
            self.process = self.launch()
            eventually(self._listens)
        return self

    def __exit__(self, *_):
        if self.process:
            self.process.kill()
            self.process.wait()

    def _listens(self):
        assert self.process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    @contextmanager
    def stalled(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    @contextmanager
    def killed(self):
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()
