"""A file of lines that mostly grows at its end: all-or-nothing appends, and reads of only what is new."""

import os
from codecs import BOM_UTF8
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_ANCHOR_BYTES = 4096


class GrowingFile:
    """Writers must hold a lock of their own."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # Holds an append's offset and bytes while it runs. Nothing else can tell a line that a crash tore
        # from one that a person is still writing.
        self._intent = path.with_name(f".{path.name}.appending")
        self._offset, self._anchor = 0, b""

    def new_lines(self) -> list[bytes]:
        """The lines added since the last call, or all of them if an edit has moved what was read."""
        try:
            file = self._path.open("rb")
        except FileNotFoundError:
            return []
        with file:
            file.seek(self._offset - len(self._anchor))
            if file.read(len(self._anchor)) != self._anchor:
                self._offset, self._anchor = file.seek(0), b""
            added = file.read()
        # A last line without its end may yet grow, so it is read again next time.
        whole = added.rfind(b"\n") + 1
        self._offset += whole
        self._anchor = (self._anchor + added[max(whole - _ANCHOR_BYTES, 0) : whole])[-_ANCHOR_BYTES:]
        return added.removeprefix(BOM_UTF8).splitlines()

    def append(self, lines: Iterable[str]) -> None:
        added = "".join(f"{line}\n" for line in lines).encode()
        if not added:
            return
        try:
            with self._path.open("a+b") as file:
                size = file.tell()
                if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                    added = b"\n" + added
                with self._intent.open("wb") as intent:
                    intent.write(b"%d\n%b" % (size, added))
                    intent.flush()
                    os.fsync(intent.fileno())
                file.write(added)
                file.flush()
                os.fsync(file.fileno())
        finally:
            self.undo_torn_append()

    def is_mid_append(self) -> bool:
        return self._intent.exists()

    def undo_torn_append(self) -> None:
        with suppress(FileNotFoundError):
            offset, _, added = self._intent.read_bytes().partition(b"\n")
            if added:
                with self._path.open("r+b") as file:
                    file.seek(int(offset))
                    written = file.read(len(added))
                    if written and written != added and added.startswith(written):
                        file.truncate(int(offset))
        self._intent.unlink(missing_ok=True)
