"""What a request does at the provider beyond generating an answer. Nothing may act twice."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from cuelight_core.records.dialog import Api
from cuelight_core.routing.patch import Json, turns_field

_ACTING_FIELDS = ("conversation", "background", "mcp_servers", "container", "thread", "web_search_options")
# An allow-list: a kind of tool that is unknown here may be one that the provider runs.
_CLIENT_RUN_TOOLS = (None, "function", "custom")
_STATE_KEYS = frozenset(
    {"file_id", "encrypted_content", "signature", "thought_signature", "extra_content", "reasoning_details"}
)
_STATE_TYPES = ("item_reference", "redacted_thinking", "reasoning", "compaction")
# Where parts nest. Tool arguments are left out: their keys are the app's own.
_NESTING_KEYS = ("content", "tool_calls", "file", "source", "output")


class Effects(NamedTuple):
    acts: bool  # The provider runs a tool, starts a job or appends to a conversation.
    carries_state: bool  # It refers to something that only the issuing provider can read.
    creates_state: bool  # The app may come back for what the reply leaves at the provider.

    @property
    def repeatable(self) -> bool:
        return not (self.acts or self.carries_state)

    @property
    def movable(self) -> bool:
        """Whether another origin or key may serve it."""
        return not any(self)


def effects_of(api: Api, body: Json) -> Effects:
    return Effects(_acts(body), _carries_state(api, body), _creates_state(api, body))


def _acts(body: Json) -> bool:
    # An empty `web_search_options` table turns the search on.
    return any(body.get(field) not in (None, False, []) for field in _ACTING_FIELDS) or any(
        tool.get("type") not in _CLIENT_RUN_TOOLS for tool in _objects(body.get("tools"))
    )


def _carries_state(api: Api, body: Json) -> bool:
    stored_prompt = api is Api.RESPONSES and body.get("prompt")
    return bool(stored_prompt or body.get("previous_response_id")) or _holds_state(body.get(turns_field(api)))


def _holds_state(node: Any) -> bool:
    for part in _objects(node):
        if part.get("type") in _STATE_TYPES or any(part[key] for key in _STATE_KEYS & part.keys()):
            return True
        if part.get("role") == "assistant" and part.get("audio"):
            return True
        if any(
            isinstance(inner := part.get(key), list | dict) and _holds_state(inner) for key in _NESTING_KEYS
        ):
            return True
    return False


def _creates_state(api: Api, body: Json) -> bool:
    if api is Api.RESPONSES:  # It stores by default.
        return body.get("store") is not False or "reasoning.encrypted_content" in (body.get("include") or ())
    thinks = any(setting.get("type") != "disabled" for setting in _objects(body.get("thinking")))
    return body.get("store") is True or (api is Api.MESSAGES and thinks)


def _objects(node: Any) -> Iterator[Json]:
    return (item for item in (node if isinstance(node, list) else (node,)) if isinstance(item, dict))
