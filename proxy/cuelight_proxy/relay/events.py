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
    rb'^(?:data: ?)?\{\s*(?:"type": ?"error"|"error": ?(?:\{\s*"|"[^"]))|^event: ?(?:error|response\.failed)',
    re.MULTILINE,
)
_ERROR_SCAN_BYTES = 1024
_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_USAGE = re.compile(rb'"usage": ?\{')


def stream_finished(api: Api, stream: bytes | bytearray) -> bool:
    """Whether a stream says that it is over. Errs towards yes, since a no breaks the client's connection."""
    return api not in _END_MARKS or any(stream.rfind(mark) >= 0 for mark in _END_MARKS[api])


def ends_in_error(body: bytes | bytearray) -> bool:
    return _ERROR.search(body, max(0, len(body) - _ERROR_SCAN_BYTES)) is not None


class UsageFilter:
    """Removes the usage chunk from a chat stream. An event is passed on as soon as it is whole."""

    def __init__(self) -> None:
        self._partial = bytearray()

    def feed(self, chunk: bytes, last: bool) -> bytes:
        # An event of megabytes, such as an image, must not be searched again for each chunk of it.
        data, start, kept = self._partial, 0, []
        searched = max(0, len(data) - 3)
        data += chunk
        for found in _EVENT_END.finditer(data, searched):
            event, start = data[start : found.end()], found.end()
            if not _is_usage_alone(event):
                kept.append(event)
        del data[:start]
        return b"".join([*kept, data] if last else kept)


def _is_usage_alone(event: bytearray) -> bool:
    if not _USAGE.search(event):
        return False
    try:
        return not json.decode(event.partition(b"data:")[2], type=dict).get("choices")
    except (DecodeError, UnicodeError, RecursionError):
        return False
