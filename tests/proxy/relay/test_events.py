from hypothesis import given
from hypothesis import strategies as st

from cuelight_proxy.relay.events import UsageFilter, ends_in_error

TEXT = b'data: {"choices":[{"delta":{"content":"Hi"}}],"usage":null}'
USAGE = b'data: {"choices":[],"usage":{"total_tokens":3}}'


@given(st.sampled_from([b"\n\n", b"\r\n\r\n", b"\r\r"]), st.integers(1, 200))
def test_only_the_usage_event_goes_however_the_bytes_arrive(end, size):
    stream, usage_filter = end.join([TEXT, USAGE, b"data: [DONE]"]), UsageFilter()
    passed = [usage_filter.feed(stream[at : at + size], last=False) for at in range(0, len(stream), size)]
    assert b"".join(passed) == TEXT + end
    assert usage_filter.feed(b"", last=True) == b"data: [DONE]"


def test_an_event_that_cannot_be_read_is_passed_on():
    for value in (b"[" * 100_000 + b"]" * 100_000, b'{"\xff":1}', b'"\xff"'):
        event = b'data: {"usage":{},"other":%b}\n\n' % value
        assert UsageFilter().feed(event, last=False) == event


def test_an_empty_error_field_is_no_error():
    fields = (b'{"message": "no"}', b'"no"', b"{}", b'""', b"null")
    found = [ends_in_error(b'{"error": %b, "choices": []}' % field) for field in fields]
    assert found == [True, True, False, False, False]
