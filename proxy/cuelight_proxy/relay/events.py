"""The little that a relay needs to know of what replies say. The recorder does the real parsing."""

import re

from msgspec import DecodeError, json

from cuelight_core.records.dialog import Api

# Commonest first. Quotes inside a model's text are escaped, so the quoted marks cannot match there.
_CHOICES_END = (b"data: [DONE]", b"data:[DONE]", b'"finish_reason":"', b'"finish_reason": "', b'"error"')
_END_MARKS = {
    Api.CHAT: _CHOICES_END,
    Api.COMPLETIONS: _CHOICES_END,
    Api.MESSAGES: (b'"message_stop"', b'"message_delta"', b"event: message_stop", b'"error"'),
    Api.RESPONSES: (
        *(b'"response.%b"' % end for end in (b"completed", b"incomplete", b"failed", b"cancelled", b"done")),
        *(b"data: [DONE]", b'"type":"error"', b'"type": "error"', b"event: error"),
    ),
}
_ERROR = re.compile(
    rb'^(?:data: ?)?\{\s*(?:"type": ?"error"|"error": ?[{"])|^event: ?(?:error|response\.failed)',
    re.MULTILINE,
)
_ERROR_SCAN_BYTES = 1024
_EVENT = re.compile(rb".*?(?:\r\n\r\n|\n\n|\r\r)", re.DOTALL)
_USAGE = re.compile(rb'"usage": ?\{')


def stream_finished(api: Api, stream: bytes | bytearray) -> bool:
    """Whether a stream says that it is over. Errs towards yes, since a no breaks the client's connection."""
    return api not in _END_MARKS or any(stream.rfind(mark) >= 0 for mark in _END_MARKS[api])


def ends_in_error(body: bytes | bytearray) -> bool:
    return _ERROR.search(body, max(0, len(body) - _ERROR_SCAN_BYTES)) is not None


class UsageFilter:
    """Removes the usage chunk from a chat stream. An event is passed on as soon as it is whole."""

    def __init__(self) -> None:
        self._partial = b""

    def feed(self, chunk: bytes, last: bool) -> bytes:
        data, start, kept = self._partial + chunk, 0, []
        while event := _EVENT.match(data, start):
            start = event.end()
            if not _is_usage_alone(event[0]):
                kept.append(event[0])
        self._partial = data[start:]
        return b"".join(kept) + (self._partial if last else b"")


def _is_usage_alone(event: bytes) -> bool:
    if not _USAGE.search(event):
        return False
    try:
        return not json.decode(event.partition(b"data:")[2], type=dict).get("choices")
    except DecodeError:
        return False
