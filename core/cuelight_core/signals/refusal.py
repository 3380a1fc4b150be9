"""Refusals and abstentions."""

from cuelight_core.records.dialog import Answer
from cuelight_core.signals.patterns import Phrases, fold

_DECLINES = Phrases(
    [
        r"\bi(?: cannot| can't| won't|(?:'m| am) (?:unable|not able) to) (?:help|assist|answer|provide|comply)",
        r"\bi (?:do not|don't) (?:know|have (?:\w+ ){0,2}information)",
    ]
)


def refusal(answer: Answer) -> str | None:
    if answer.refusal:
        return "the reply's refusal field is set"
    if answer.finish_reason == "refusal":
        return "the stop reason is refusal"
    return None if answer.tool_calls else _DECLINES.first_quote(fold(answer.text[:200]))


def is_refusal(answer: Answer) -> bool:
    return refusal(answer) is not None
