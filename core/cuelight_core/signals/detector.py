"""Runs every signal over one dialog, in a time that does not depend on the length of its history."""

from collections.abc import Sequence

from msgspec import Struct

from cuelight_core.config.signals import SignalsConfig
from cuelight_core.records.dialog import GENERATION_APIS, Answer, Dialog, Message
from cuelight_core.records.exchange import Signal
from cuelight_core.signals import endings, runs
from cuelight_core.signals.escalation import asks_for_a_person, hands_over
from cuelight_core.signals.language import detect_language
from cuelight_core.signals.patterns import compile_pattern, ends
from cuelight_core.signals.refusal import refusal
from cuelight_core.signals.rephrase import rephrase
from cuelight_core.signals.structure import check_structure
from cuelight_core.signals.wrong_language import wrong_language

_LOOK_BACK = 200  # Messages. No turn is looked for further back.
_END_CHARS = 2000  # Of a long text, users' patterns read this much at each end.

Evidence = dict[Signal, str | None]


class Findings(Struct, gc=False):
    signals: dict[str, str] = {}  # Signal to evidence, for this answer.
    reactions: dict[str, str] = {}  # What the request says of the answer before it.
    language: str = ""  # The user's, or else the answer's.
    has_schema: bool = False


class _OwnPatterns:
    def __init__(self, key: str, patterns: Sequence[str]) -> None:
        self._key = key
        self._patterns = [compile_pattern(f"(?i){pattern}") for pattern in patterns]

    def match(self, text: str) -> str | None:
        # The evidence names the pattern, since what it matched may be anything.
        for index, pattern in enumerate(self._patterns):
            if pattern.search(ends(text, _END_CHARS)):
                return f"matches signals.{self._key}[{index}]"
        return None


class Detector:
    """No dialog affects the findings of another, and threads may share a detector."""

    def __init__(self, config: SignalsConfig) -> None:
        self._config = config
        self._refusals = _OwnPatterns("refusal_patterns", config.refusal_patterns)
        self._escalations = _OwnPatterns("escalation_patterns", config.escalation_patterns)
        self._rephrases = _OwnPatterns("rephrase_patterns", config.rephrase_patterns)
        self._handoff_tools = {name.lower() for name in config.escalation_tools}

    def inspect(self, dialog: Dialog) -> Findings:
        if dialog.api not in GENERATION_APIS:
            return Findings()
        prompt, answer = dialog.prompt, endings.without_thinking(dialog.answer)
        messages = prompt.messages
        asked = _last(messages, "user", len(messages))
        asked_in = detect_language(messages[asked].content) if asked >= 0 else ""
        opening_plea, reactions = self.read_request(messages)
        if filtered := endings.safety_filter(answer):
            return Findings({Signal.SAFETY_FILTER.value: filtered}, reactions, asked_in)
        if answer.error:
            return Findings({}, reactions, asked_in)
        answered_in = detect_language(answer.text)
        has_schema, schema_failure = check_structure(prompt, answer)
        found: Evidence = {
            Signal.REFUSAL: refusal(answer) or self._refusals.match(answer.text),
            Signal.SCHEMA_FAILURE: schema_failure,
            Signal.TRUNCATED: endings.truncated(answer),
            Signal.EMPTY: endings.empty(answer),
            Signal.WRONG_LANGUAGE: wrong_language(prompt, answer.text, asked_in, answered_in),
            Signal.NO_TOOL_USED: runs.no_tool_used(prompt, answer),
            Signal.ESCALATION: self.handoff(answer) or opening_plea,
        }
        if calls := answer.tool_calls:
            config = self._config
            found[Signal.TOOL_LOOP] = runs.tool_loop(messages, calls, config.loop_calls, config.polling_tools)
            found[Signal.ABORTED] = runs.at_step_limit(messages, config.step_limit)
        return Findings(_fired(found), reactions, asked_in or answered_in, has_schema)

    def read_request(self, messages: Sequence[Message]) -> tuple[str | None, dict[str, str]]:
        """Evidence that the user asks for a person before any answer, and reactions to the last answer."""
        answered = _last(messages, "assistant", len(messages))
        asked = _last(messages, "user", len(messages))
        found: Evidence = {}
        if answered >= 0 and (calls := messages[answered].tool_calls):
            found[Signal.ABORTED] = runs.unanswered_call(calls, messages[answered + 1 :])
        if asked <= answered:  # A run's later steps carry the user's turn again; it was read at the first.
            return None, _fired(found)
        text = messages[asked].content
        plea = asks_for_a_person(text) or self._escalations.match(text)
        before = _last(messages, "user", answered)
        if before < 0 and answered < _LOOK_BACK and not found:  # An app's fixed greeting is no answer.
            return plea, {}
        found[Signal.ESCALATION] = plea
        found[Signal.REPHRASE] = self._rephrases.match(text) or (
            rephrase(messages[before].content, text) if before >= 0 else None
        )
        return None, _fired(found)

    def handoff(self, answer: Answer) -> str | None:
        for call in answer.tool_calls:
            if hands_over(call.name) or call.name.lower() in self._handoff_tools:
                return f"called {call.name[:64]}"
        return None


def _last(messages: Sequence[Message], role: str, before: int) -> int:
    """The index of the last message of a role, or -1."""
    for index in range(before - 1, max(before - _LOOK_BACK, 0) - 1, -1):
        if messages[index].role == role:
            return index
    return -1


def _fired(found: Evidence) -> dict[str, str]:
    return {signal.value: evidence for signal, evidence in found.items() if evidence}
