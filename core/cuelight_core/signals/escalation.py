"""Asking for a person: in the user's words, or by a tool call."""

from cuelight_core.signals.patterns import Phrases, fold

_ASKS = Phrases([r"\b(?:speak|talk) (?:to|with) (?:an? )?(?:human|real person|agent|operator|manager)"])


def asks_for_a_person(text: str) -> str | None:
    return _ASKS.first_quote(fold(text[:500]))


def hands_over(tool: str) -> bool:
    return "human" in tool.lower()
