"""Which proxy a call to a model's provider goes through."""

from urllib.request import getproxies, proxy_bypass

from yarl import URL


def proxy_for(url: URL) -> URL | None:
    """From HTTPS_PROXY, HTTP_PROXY and NO_PROXY. aiohttp's look-up takes a thread, and reads .netrc."""
    proxy = getproxies().get(url.scheme)
    if not proxy or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")
