"""Which endpoint is asked, with which key, and what it is sent."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from cuelight_core.cases import Case
from cuelight_core.config import Config
from cuelight_core.config.section import read_secret
from cuelight_core.config.serving import UpstreamConfig
from cuelight_core.errors import UserError
from cuelight_core.records.dialog import Api
from cuelight_core.routing.patch import apply_patch, matches
from cuelight_core.routing.plan import Patch

_NOT_REPLAYED = ("stream", "stream_options")


@dataclass(frozen=True)
class Target:
    base_url: str
    api_key: str | None = field(default=None, repr=False)
    model: str | None = None  # By default, the one that each case was recorded with.
    patch: Patch | None = None
    ca_file: Path | None = None

    @property
    def name(self) -> str:
        return f"candidate {self.patch.name}" if self.patch else self.model or "each case's own model"

    def request(self, case: Case) -> dict[str, Any] | None:
        """The chat completions body, or `None` if the candidate would not get this case in production."""
        recorded = case.request.get("model") or case.origin.model
        body = {key: value for key, value in case.request.items() if key not in _NOT_REPLAYED}
        body |= {"model": self.model or recorded, "messages": case.messages}
        if patch := self.patch:
            # A hand-written case that names no model or tag belongs to every candidate.
            tags = case.tags or ["" if case.origin.exchange else patch.match_tag or ""]
            if not any(matches(patch, recorded or patch.match_model, tag) for tag in tags):
                return None
            if (patched := apply_patch(patch, Api.CHAT, body)) is None:
                return None
            body = patched | {"model": patched["model"] or patch.match_model}
        if not body["model"]:
            raise UserError(f"the case {case.id!r} names no model, so give --model")
        return body


def choose_target(
    config: Config,
    *,
    base_url: str | None = None,
    model: str | None = None,
    api_key_env: str | None = None,
    patch: Patch | None = None,
) -> Target:
    """A key goes only to the endpoint that it was named with."""
    if base_url:
        try:
            url = UpstreamConfig(base_url=base_url).base_url
        except ValidationError as error:
            raise UserError(f"--base-url {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
        variable, setting = "OPENAI_API_KEY" if os.environ.get("OPENAI_API_KEY", "").strip() else None, ""
    elif patch and patch.base_url and (patch.api_key_env or not _is_upstream(config, patch.base_url)):
        url, variable, setting = patch.base_url, patch.api_key_env, f"candidates.{patch.name}.api_key_env"
    elif config.upstream is None:
        raise UserError("no endpoint to ask: give --base-url URL, or set upstream.base_url in cuelight.toml")
    elif patch and patch.api_key_env:
        url, variable = config.upstream.base_url, patch.api_key_env
        setting = f"candidates.{patch.name}.api_key_env"
    else:
        url, variable, setting = config.upstream.base_url, config.upstream.api_key_env, "upstream.api_key_env"
    key = read_secret(api_key_env, "--api-key-env") if api_key_env else read_secret(variable, setting)
    return Target(url, key, model, patch, config.upstream.ca_file if config.upstream else None)


def _is_upstream(config: Config, url: str) -> bool:
    return config.upstream is not None and config.upstream.base_url == url
