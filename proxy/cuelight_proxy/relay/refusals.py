"""The errors that cuelight itself answers with, shaped so that the SDKs retry or stop correctly."""

from msgspec import json

from cuelight_core.records.exchange import Cause
from cuelight_proxy.relay.asgi import RawHeaders, Send


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str, cause: Cause = Cause.REFUSED) -> None:
        super().__init__(f"cuelight: {message}")
        self.status = status
        self.code = code
        self.cause = cause

    async def send(self, send: Send, headers: RawHeaders) -> None:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        error = {"message": str(self), "type": kind, "param": None, "code": self.code}
        if self.status == 503:
            headers = [*headers, (b"retry-after", b"1")]
        # The outer "type" is for Anthropic's SDKs; OpenAI's pass over it.
        await send_json(send, self.status, {"type": "error", "error": error}, headers)


async def send_json(send: Send, status: int, value: object, headers: RawHeaders) -> None:
    body = json.encode(value)
    headers = [*headers, (b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def too_large(limit: int) -> Refusal:
    return Refusal(413, "request_too_large", f"the request body is over the limit of {limit:,} bytes")


def overloaded() -> Refusal:
    return Refusal(503, "overloaded", "this proxy is at its limit of open requests; try again")


def no_client_key() -> Refusal:
    return Refusal(401, "invalid_api_key", "send a client key as the API key, or in x-cuelight-key")


def foreign_caller() -> Refusal:
    return Refusal(
        403,
        "foreign_origin",
        "this proxy holds a key, and the request's Host or Origin is not this machine; "
        "set proxy.client_keys_env to serve such callers",
    )


def no_answer(cause: Cause, origin: str, detail: str) -> Refusal:
    status = 504 if cause is Cause.TIMEOUT else 502
    return Refusal(status, f"upstream_{cause}", f"no answer from {origin}: {detail}", cause)
