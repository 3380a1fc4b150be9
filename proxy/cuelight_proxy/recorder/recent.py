"""The latest exchanges, in memory only, for signals that arrive after them."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct, msgpack

from cuelight_core.records.dialog import Dialog
from cuelight_core.records.exchange import Exchange

_ENTRY_BYTES = 1500  # An entry beside its text: the record, its strings and its places in the indexes.
_LARGEST_SHARE = 16  # No one dialog may push out more than this part of the others.
_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(Dialog).decode


class Earlier(Struct, gc=False):
    exchange: Exchange
    private: bool = False
    packed: bytes = b""  # Not yet redacted. Packed, its size is exact and the collector has nothing to visit.

    @property
    def dialog(self) -> Dialog | None:
        return _decode(self.packed) if self.packed else None


class Recent:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self.size = 0
        self._by_id: OrderedDict[str, Earlier] = OrderedDict()
        self._by_name: dict[int | str, Earlier] = {}

    def add(self, entry: Earlier, dialog: Dialog | None) -> None:
        if dialog:
            with suppress(OverflowError, RecursionError):  # From a schema's huge number or deep nesting.
                packed = _encode(dialog)
                entry.packed = packed if len(packed) * _LARGEST_SHARE <= self._max_bytes else b""
        if entry.exchange.id in self._by_id:
            self._remove(entry.exchange.id)
        self._by_id[entry.exchange.id] = entry
        for name in _names(entry.exchange):
            self._by_name[name] = entry
        self.size += len(entry.packed) + _ENTRY_BYTES
        while self.size > self._max_bytes:
            self._remove(next(iter(self._by_id)))

    def by_id(self, exchange_id: str) -> Earlier | None:
        return self._by_id.get(exchange_id)

    def latest(self, name: int | str) -> Earlier | None:
        """The last exchange with this answer key, response key or hashed conversation."""
        return self._by_name.get(name)

    def forget(self, user_hash: str) -> None:
        for entry in [entry for entry in self._by_id.values() if entry.exchange.user == user_hash]:
            self._remove(entry.exchange.id)

    def _remove(self, exchange_id: str) -> None:
        entry = self._by_id.pop(exchange_id)
        self.size -= len(entry.packed) + _ENTRY_BYTES
        for name in _names(entry.exchange):
            if self._by_name.get(name) is entry:
                del self._by_name[name]


def _names(exchange: Exchange) -> Iterator[int | str]:
    return filter(None, (exchange.answer_key, exchange.response_key, exchange.conversation))
