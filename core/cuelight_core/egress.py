"""What all calls to a model's provider share: the proxy, and the limits of a connection."""

from urllib.request import getproxies, proxy_bypass

from yarl import URL

MAX_HEADER_BYTES = 64 * 1024
# Under the 5 s after which uvicorn and Node close an idle connection: a POST on a dead one cannot be retried.
IDLE_CONNECTION_SECONDS = 4


def proxy_for(url: URL) -> URL | None:
    """From HTTPS_PROXY, HTTP_PROXY and NO_PROXY. aiohttp's look-up takes a thread, and reads .netrc."""
    proxy = getproxies().get(url.scheme)
    if not proxy or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")
