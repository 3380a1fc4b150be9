"""Keeps a copy of a body for the recorder, within a limit for each and a limit for all."""

from cuelight_proxy.capture import Body

# What is kept of each end of a body that is cut: enough for the model's name and the usage.
END_BYTES = 32 * 1024
_FREE_BYTES = 2 * END_BYTES


def excerpt(body: Body, limit: int = 0) -> Body:
    if len(body.data) <= max(limit, _FREE_BYTES):
        return body
    return Body(body.data[:END_BYTES], body.size, body.encoding, body.data[-END_BYTES:])


class Allowance:
    """The bytes that all open taps may hold beyond their first 64 KiB."""

    def __init__(self, each: int, total: int) -> None:
        self.each = each
        self.left = total


class Tap:
    __slots__ = ("_cut_bytes", "_room", "allowance", "data")

    def __init__(self, allowance: Allowance) -> None:
        self.allowance = allowance
        self._room = _FREE_BYTES
        self._cut_bytes = 0
        self.data = bytearray()  # Once cut: the head, then the latest bytes.

    @property
    def cut(self) -> bool:
        return self._cut_bytes > 0

    def add(self, chunk: bytes) -> int:
        """Returns the size of the body so far."""
        self.data += chunk
        if len(self.data) > self._room:
            self._grow_or_cut()
        return len(self.data) + self._cut_bytes

    def _grow_or_cut(self) -> None:
        allowance, size = self.allowance, len(self.data)
        wanted = min(2 * size, allowance.each)
        if not self.cut and wanted >= size and wanted - self._room <= allowance.left:
            allowance.left -= wanted - self._room
            self._room = wanted
        else:
            self.release()
            self._cut_bytes += size - _FREE_BYTES
            del self.data[END_BYTES:-END_BYTES]

    def release(self) -> None:
        self.allowance.left += self._room - _FREE_BYTES
        self._room = _FREE_BYTES

    def body(self, encoding: str) -> Body:
        data = bytes(self.data)
        if self.cut:
            return Body(data[:END_BYTES], len(data) + self._cut_bytes, encoding, data[END_BYTES:])
        return Body(data, len(data), encoding)
