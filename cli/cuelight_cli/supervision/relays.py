"""The relays of `serve`, with the port that they share and their line to the background process."""

import socket
from functools import partial

import msgspec

from cuelight_cli.supervision.child import Child
from cuelight_core.config import Config
from cuelight_core.switchboard import Line
from cuelight_proxy.relay.settings import RelaySettings


class Relays:
    def __init__(self, listener: socket.socket, line: Line) -> None:
        self.listener, self.line = listener, line
        self._serving: list[Child] = []
        self._retired: list[Child] = []

    @property
    def children(self) -> list[Child]:
        return self._serving + self._retired

    def start(self, config: Config) -> None:
        """Any that were serving finish their streams. New connections wait in the backlog for the new."""
        for relay in self._serving:
            relay.retire()
        self._retired = [relay for relay in self.children if not relay.has_ended]

        fds = {"listener_fd": self.listener.fileno(), "line_fd": self.line.calling.fileno()}
        settings = config.model_dump(mode="json", include={"upstream", "proxy"})
        settings |= fds | {"data_dir": str(config.storage.data_dir)}
        self._serving = [
            Child(
                f"relay {number}",
                "cuelight_proxy.relay",
                list(fds.values()),
                partial(msgspec.convert, settings | {"number": number}, RelaySettings),
            )
            for number in range(config.proxy.workers)
        ]
