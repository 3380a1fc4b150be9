"""The latest exchanges, in memory only, for signals that arrive after them."""

from collections import deque
from contextlib import suppress

from msgspec import Struct, msgpack, structs

from cuelight_core.records.dialog import Dialog
from cuelight_core.records.exchange import Exchange

_GENERATIONS = 16
_INDEX_BYTES = 300  # An entry's names, and their places in a dict.


class Earlier(Struct, gc=False, array_like=True):
    exchange: Exchange
    private: bool = False
    dialog: Dialog | None = None  # Not yet redacted.


_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(Earlier).decode


class _Generation(Struct):
    by_name: dict[int | str, bytes] = {}
    size: int = 0


class Recent:
    """Few entries are ever read. So they are kept packed, and the oldest go a generation at a time."""

    def __init__(self, max_bytes: int) -> None:
        self._generation_bytes = max_bytes // _GENERATIONS
        self._max_bytes = max_bytes
        self._newest_first = deque([_Generation()])
        self.size = 0

    def add(self, entry: Earlier) -> None:
        packed, exchange, newest = self._packed(entry), entry.exchange, self._newest_first[0]
        for name in (exchange.id, exchange.answer_key, exchange.response_key, exchange.conversation):
            if name:
                newest.by_name[name] = packed
        newest.size += (size := len(packed) + _INDEX_BYTES)
        self.size += size
        if newest.size >= self._generation_bytes:
            self._newest_first.appendleft(_Generation())
        while self.size > self._max_bytes:
            self.size -= self._newest_first.pop().size

    def _packed(self, entry: Earlier) -> bytes:
        """Without a dialog that would push out more than a generation of others."""
        with suppress(OverflowError, RecursionError):  # From a schema's huge number or deep nesting.
            if len(packed := _encode(entry)) <= self._generation_bytes:
                return packed
        return _encode(structs.replace(entry, dialog=None))

    def by_id(self, exchange_id: str) -> Earlier | None:
        found = self.latest(exchange_id)
        return found if found and found.exchange.id == exchange_id else None

    def latest(self, name: int | str) -> Earlier | None:
        """The last exchange with this answer key, response key or hashed conversation."""
        for generation in self._newest_first:
            if packed := generation.by_name.get(name):
                return _decode(packed)
        return None

    def forget(self, user_hash: str) -> None:
        mark = user_hash.encode()
        for generation in self._newest_first:
            generation.by_name = {name: kept for name, kept in generation.by_name.items() if mark not in kept}
