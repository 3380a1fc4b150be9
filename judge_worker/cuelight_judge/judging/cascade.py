"""What code can decide, code decides: it is free, and never wrong about these."""

from collections.abc import Mapping

import msgspec

from cuelight_core.records.dialog import Answer
from cuelight_core.records.exchange import Signal
from cuelight_core.records.score import Outcome, Unscored, Verdict


def grade_by_code(answer: Answer, signals: Mapping[str, str]) -> Verdict | None:
    if answer.error:
        return _no_answer(answer.error)
    if _is_empty(answer):
        return _failure(Signal.EMPTY, "The answer is empty.", "Gives an answer.")
    if Signal.SCHEMA_FAILURE in signals:
        reasoning = f"The answer breaks its schema: {signals[Signal.SCHEMA_FAILURE]}"
        return _failure(Signal.SCHEMA_FAILURE, reasoning, "Follows the schema in the request.")
    return None


def compare_by_code(baseline: Answer, candidate: Answer) -> Verdict | None:
    if error := baseline.error or candidate.error:
        return _no_answer(error)
    if _substance(baseline) == _substance(candidate):
        return Verdict(outcome=Outcome.TIE, decided_by="code", reasoning="The answers are identical.")
    if _is_empty(candidate):
        reasoning = "The candidate's answer is empty."
        return Verdict(outcome=Outcome.LOSS, decided_by="code", category=Signal.EMPTY, reasoning=reasoning)
    if _is_empty(baseline):
        return Verdict(outcome=Outcome.WIN, decided_by="code", reasoning="The baseline's answer is empty.")
    return None


def _failure(category: str, reasoning: str, expected: str) -> Verdict:
    return Verdict(
        outcome=Outcome.FAIL,
        decided_by="code",
        category=category,
        reasoning=reasoning,
        expected_behavior=expected,
    )


def _no_answer(error: str) -> Verdict:
    return Verdict(
        outcome=Outcome.UNSCORED,
        unscored_reason=Unscored.NO_ANSWER,
        decided_by="code",
        reasoning=f"The exchange failed: {error}.",
    )


def _is_empty(answer: Answer) -> bool:
    return not (answer.text.strip() or answer.refusal.strip() or answer.tool_calls)


def _substance(answer: Answer) -> object:
    calls = [(call.name, _canonical(call.arguments)) for call in answer.tool_calls]
    return answer.text.strip(), answer.refusal.strip(), calls


def _canonical(arguments: str) -> bytes | str:
    try:
        return msgspec.json.encode(msgspec.json.decode(arguments), order="sorted")
    except (msgspec.DecodeError, RecursionError):
        return arguments
