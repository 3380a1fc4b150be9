"""Who may use the admin port."""

import hmac

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from cuelight_core.loopback import is_local_caller

MAX_BODY_BYTES = 32 * 1024 * 1024

_OPEN_PATHS = ("/healthz", "/readyz", "/metrics")  # They hold no text.
_FLEET_PATHS = "/fleet/"  # They have a token and a size limit of their own.


def refusal(headers: Headers, token: str | None) -> JSONResponse | None:
    if token is None:
        if not is_local_caller(headers.get("host", ""), headers.get("origin", "")):
            return _refuse(
                403, "with no admin.token_env, the admin port serves only this machine's own callers"
            )
    elif not hmac.compare_digest(headers.get("authorization", "").encode(), f"Bearer {token}".encode()):
        return _refuse(401, "the admin token is missing or wrong; commands read it from CUELIGHT_ADMIN_TOKEN")
    if "transfer-encoding" in headers:
        return _refuse(411, "send the body with a content-length")
    if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
        return _refuse(413, f"the body is over the limit of {MAX_BODY_BYTES:,} bytes")
    return None


def _refuse(status: int, detail: str) -> JSONResponse:
    return JSONResponse({"detail": detail}, status, {"www-authenticate": "Bearer"} if status == 401 else None)


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        guarded = scope["path"] not in _OPEN_PATHS and not scope["path"].startswith(_FLEET_PATHS)
        refused = refusal(Headers(scope=scope), self._token) if guarded else None
        await (refused or self._app)(scope, receive, send)
