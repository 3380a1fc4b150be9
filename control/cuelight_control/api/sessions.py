"""Browsers that have signed in with the admin token."""

import hmac
import secrets
import time
from collections.abc import Callable

from starlette.requests import HTTPConnection

IDLE_SECONDS = 12 * 3600
MAX_SESSIONS = 1000


class Sessions:
    """Kept in memory, so that a cookie tells nothing about the token and signing out really ends it."""

    def __init__(self, token: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._token, self._clock = token, clock
        self._last_used: dict[str, float] = {}  # The longest idle first.

    def is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(), self._token.encode())

    def begin(self) -> str:
        if len(self._last_used) >= MAX_SESSIONS:
            self.end(next(iter(self._last_used)))
        session = secrets.token_urlsafe()
        self._last_used[session] = self._clock()
        return session

    def use(self, session: str) -> bool:
        last_used = self._last_used.pop(session, None)
        if last_used is None or self._clock() - last_used > IDLE_SECONDS:
            return False
        self._last_used[session] = self._clock()
        return True

    def end(self, session: str) -> None:
        self._last_used.pop(session, None)


def cookie_name(request: HTTPConnection) -> str:
    """Cookies ignore ports, and two consoles on one host must not sign each other out."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"cuelight_session_{port}" if port.isascii() and port.isdecimal() else "cuelight_session"


def session_of(request: HTTPConnection) -> str:
    return request.cookies.get(cookie_name(request), "")
