"""Undoes a body's content-encoding, within a limit."""

import zlib
from collections.abc import Callable

import brotli
import zstandard

# Eight times the default limit on a capture. A bomb costs no more than this.
MAX_INFLATED_BYTES = 32 * 1024 * 1024


def _gzip(data: bytes, limit: int) -> bytes:
    return zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(data, limit)


def _deflate(data: bytes, limit: int) -> bytes:
    # The standard asks for a zlib header, whose first byte ends in 8; some servers leave it out.
    has_header = data[0] & 0x0F == 8
    return zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS).decompress(data, limit)


def _brotli(data: bytes, limit: int) -> bytes:
    inflated: bytes = brotli.Decompressor().process(data, output_buffer_limit=limit)
    return inflated[:limit]


def _zstd(data: bytes, limit: int) -> bytes:
    reader = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
    inflated = bytearray()
    while piece := reader.read(min(limit - len(inflated), 1 << 16)):
        inflated += piece
    return bytes(inflated)


_CODECS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _deflate,
    "br": _brotli,
    "zstd": _zstd,
    "identity": lambda data, _limit: data,
}


def inflate(data: bytes, encoding: str, limit: int = MAX_INFLATED_BYTES) -> bytes:
    """At most `limit` bytes. A body that ends early gives what it has; a corrupt one gives nothing."""
    try:
        for name in reversed(encoding.lower().replace(",", " ").split()):
            data = data and _CODECS[name](data, limit)
    except (KeyError, zlib.error, brotli.error, zstandard.ZstdError):
        return b""
    return data
