"""One stable hash decides a conversation's arm, in every process and after every restart."""

from hashlib import blake2b

from msgspec import json

from cuelight_core.records.dialog import Api
from cuelight_core.routing.patch import Json, turns_field

_POSITIONS = 2**32


def unit_of(api: Api, body: Json, conversation: str, user: str) -> str | bytes | None:
    """What stays on one arm. `None` for a first turn with no id, which the caller draws at random."""
    return conversation or user_in(body) or user or _opening(body.get(turns_field(api)))


def user_in(body: Json) -> str:
    metadata = body.get("metadata")
    anthropic_user = metadata.get("user_id") if isinstance(metadata, dict) else None
    return str(body.get("user") or body.get("safety_identifier") or anthropic_user or "")


def _opening(turns: object) -> bytes | None:
    """The first question, the first answer and the turn after it.

    Many users open with "Hi" and get the same greeting, so it takes the third turn to tell them apart.
    """
    if not isinstance(turns, list):
        return None
    opening: list[object] = []
    answered = False
    for turn in turns:
        if not isinstance(turn, dict) or turn.get("role") in ("system", "developer"):
            continue
        is_answer = turn.get("role") == "assistant" or turn.get("type") == "function_call"
        opening.append((_said(turn.get("content")), turn.get("tool_call_id") or turn.get("call_id")))
        if answered and not is_answer:
            return json.encode(opening)
        answered = answered or is_answer
    return None


def _said(content: object) -> object:
    # Apps move a cache marker from turn to turn, and wrap a string in a part to hold it.
    if isinstance(content, list):
        return "".join(str(p.get("text") or p.get("id") or "") for p in content if isinstance(p, dict))
    return content


def cluster_of(salt: str, unit: str | bytes) -> int:
    data = unit.encode() if isinstance(unit, str) else unit
    return int.from_bytes(blake2b(b"%b:%b" % (salt.encode(), data), digest_size=8).digest()) >> 1


def position(cluster: int) -> float:
    """In [0, 1). A cluster is on the candidate when this is below the share, so a rise only adds clusters."""
    return cluster % _POSITIONS / _POSITIONS
