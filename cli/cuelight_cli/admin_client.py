"""The admin API as the verbs call it."""

import os
from typing import Any
from urllib.parse import urlsplit

import httpx

from cuelight_core.errors import UserError
from cuelight_core.loopback import is_loopback


class AdminClient:
    def __init__(self, url: str) -> None:
        token = os.environ.get("CUELIGHT_ADMIN_TOKEN")
        self._url = url
        self._http = httpx.Client(
            base_url=url,
            timeout=120,
            headers={"authorization": f"Bearer {token}"} if token else {},
            trust_env=not is_loopback(urlsplit(url).hostname or ""),  # HTTP_PROXY cannot reach our loopback.
        )

    def get(self, path: str, **query: Any) -> Any:
        return self.send("GET", path, params={k: v for k, v in query.items() if v is not None}).json()

    def post(self, path: str, body: object = None) -> Any:
        return self.send("POST", path, json=body).json()

    def send(self, method: str, path: str, **request: Any) -> httpx.Response:
        try:
            response = self._http.request(method, path, **request)
        except httpx.TransportError as error:
            raise UserError(
                f"cannot reach the admin port at {self._url} ({error}); is cuelight running there?"
            ) from error
        if response.is_error:
            raise UserError(self._complaint(path, response))
        return response

    def _complaint(self, path: str, response: httpx.Response) -> str:
        is_json = response.headers.get("content-type") == "application/json"
        match response.json() if is_json else None:
            case {"detail": "Not Found"}:
                return f"{self._url} does not serve {path}, which in a fleet is on `cuelight control` alone"
            case {"detail": str(detail)}:
                return detail
            case {"detail": list(fields)}:  # FastAPI's complaints, one for each field.
                problems = (
                    f"{each['loc'][-1]}: {each['msg'].removeprefix('Value error, ')}" for each in fields
                )
                return "; ".join(problems)
        return f"{self._url}{path} answered {response.status_code}"
