"""Connections to the arms. A pool adds no header, decodes nothing, retries nothing and queues nobody."""

import asyncio
import ssl
from collections.abc import AsyncIterator

import aiohttp
from aiohttp.typedefs import LooseHeaders
from yarl import URL

from cuelight_core.records.exchange import Cause
from cuelight_proxy.relay.headers import Headers
from cuelight_proxy.relay.mending import Connector
from cuelight_proxy.relay.refusals import Refusal, no_answer
from cuelight_proxy.relay.settings import UpstreamSettings

TRANSPORT_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)  # Timeouts included.
MAX_HEADER_BYTES = 64 * 1024

# Under the 5 s after which uvicorn and Node close an idle connection: a POST on a dead one cannot be retried.
_IDLE_CONNECTION_SECONDS = 4
_AUTOMATIC_HEADERS = ("accept", "accept-encoding", "content-type", "user-agent")
_NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


class _BareRequest(aiohttp.ClientRequest):
    DEFAULT_HEADERS = {}

    def update_headers(self, headers: LooseHeaders | None) -> None:
        super().update_headers(None)  # Sets the host. It would add the others one by one.
        self.headers.extend(headers or ())


class Pool:
    def __init__(
        self, settings: UpstreamSettings, tls: ssl.SSLContext, *middlewares: aiohttp.ClientMiddlewareType
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._timeout = aiohttp.ClientTimeout(total=None, connect=settings.connect_seconds)
        self._connector = Connector(limit=0, keepalive_timeout=_IDLE_CONNECTION_SECONDS, ssl=tls)
        self.session = aiohttp.ClientSession(
            connector=self._connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=_AUTOMATIC_HEADERS,
            auto_decompress=False,
            timeout=self._timeout,
            middlewares=middlewares,
        )

    async def send(
        self, method: str, url: URL, headers: Headers, body: bytes | AsyncIterator[bytes], proxy: URL | None
    ) -> aiohttp.ClientResponse:
        """Skips the session, whose redirects, cookies and retries we must not use and would still pay for."""
        complete = "user-agent" in headers and "content-type" in headers
        request = _BareRequest(
            method,
            url,
            headers=headers,
            skip_auto_headers=None if complete else _AUTOMATIC_HEADERS,
            data=(aiohttp.BytesPayload(body) if isinstance(body, bytes) else body) if body else None,
            proxy=proxy,
            loop=self._loop,
            session=self.session,
        )
        try:
            connection = await self._connector.connect(request, [], self._timeout)
        except TimeoutError as error:
            raise aiohttp.ConnectionTimeoutError from error
        try:
            assert connection.protocol is not None
            connection.protocol.set_response_params(
                skip_payload=method == "HEAD",
                read_until_eof=True,
                auto_decompress=False,
                max_field_size=MAX_HEADER_BYTES,
            )
            response = await request.send(connection)
        except BaseException:
            connection.close()
            raise
        try:
            return await response.start(connection)
        except BaseException:
            response.close()
            raise


def cause_of(error: BaseException) -> Cause:
    if isinstance(error, _NOT_CONNECTED):
        return Cause.UNREACHABLE
    return Cause.TIMEOUT if isinstance(error, TimeoutError) else Cause.BROKEN_REPLY


def unanswered(error: BaseException, origin: str) -> Refusal:
    """Says why without the URL, whose query can hold a key."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        detail = f"its certificate is not trusted ({error.certificate_error}); see upstream.ca_file"
    elif isinstance(error, aiohttp.ClientHttpProxyError):
        detail = f"the proxy answered {error.status}"
    else:
        detail = getattr(error, "strerror", None) or type(error).__name__
    return no_answer(cause_of(error), origin, detail)
