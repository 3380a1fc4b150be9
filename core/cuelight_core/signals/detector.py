"""Runs every signal over one dialog, in a time that does not depend on the length of its history."""

from collections.abc import Sequence

from msgspec import Struct

from cuelight_core.config.signals import SignalsConfig
from cuelight_core.records.dialog import GENERATION_APIS, Answer, Dialog, Message, Prompt
from cuelight_core.records.exchange import Signal
from cuelight_core.signals import endings, runs
from cuelight_core.signals.escalation import asks_for_a_person, hands_over
from cuelight_core.signals.language import asks_for_a_language, detect_language, is_code
from cuelight_core.signals.patterns import compile_pattern
from cuelight_core.signals.refusal import refusal
from cuelight_core.signals.rephrase import rephrase
from cuelight_core.signals.structure import check_structure

_LOOK_BACK = 200  # Messages. Nothing older is read, but for the opening instructions.
_END_CHARS = 2000  # Of a long text, patterns read this much at each end.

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
            if pattern.search(_ends(text)):
                return f"matches signals.{self._key}[{index}]"
        return None


class Detector:
    def __init__(self, config: SignalsConfig) -> None:
        self._config = config
        self._refusals = _OwnPatterns("refusal_patterns", config.refusal_patterns)
        self._escalations = _OwnPatterns("escalation_patterns", config.escalation_patterns)
        self._rephrases = _OwnPatterns("rephrase_patterns", config.rephrase_patterns)
        self._handoff_tools = {name.lower() for name in config.escalation_tools}

    def inspect(self, dialog: Dialog) -> Findings:
        if dialog.api not in GENERATION_APIS:
            return Findings()
        prompt, answer = dialog.prompt, dialog.answer
        messages = prompt.messages
        asked = _last(messages, "user", len(messages))
        language = detect_language(messages[asked].content) if asked >= 0 else ""
        opening, reactions = self.read_request(messages)
        found: Evidence = {Signal.SAFETY_FILTER: endings.safety_filter(answer)}
        has_schema = False
        if not answer.error and not endings.is_unfinished(answer):
            if not found[Signal.SAFETY_FILTER]:
                has_schema, found[Signal.SCHEMA_FAILURE] = check_structure(prompt, answer)
                found[Signal.TRUNCATED] = endings.truncated(answer)
                if endings.is_blank(answer) and answer.finish_reason != "refusal":
                    found[Signal.EMPTY] = "no text and no tool call"
            found[Signal.REFUSAL] = refusal(answer) or self._refusals.match(answer.text)
            found |= self._tool_signals(prompt, answer)
            found[Signal.ESCALATION] = found.get(Signal.ESCALATION) or opening
            answered_in = detect_language(answer.text)
            if language and answered_in and language != answered_in and _unasked(dialog, answered_in):
                found[Signal.WRONG_LANGUAGE] = f"asked in {language}, answered in {answered_in}"
            language = language or answered_in
        return Findings(_fired(found), reactions, language, has_schema)

    def read_request(self, messages: Sequence[Message]) -> tuple[str | None, dict[str, str]]:
        """Evidence that the user asks for a person before any answer, and reactions to the last answer."""
        answered = _last(messages, "assistant", len(messages))
        asked = _last(messages, "user", len(messages))
        found: Evidence = {}
        if answered >= 0 and (calls := messages[answered].tool_calls):
            found[Signal.ABORTED] = runs.unanswered_call(calls, messages[answered + 1 :])
        if asked <= answered:  # The later steps of a run repeat the user's turn, which was read at the first.
            return None, _fired(found)
        text = messages[asked].content
        escalation = asks_for_a_person(text) or self._escalations.match(text)
        before = _last(messages, "user", answered)
        if answered < 0 or (before < 0 and answered <= 1 and not messages[answered].tool_calls):
            return escalation, {}  # An app's opening greeting is no answer either.
        found[Signal.ESCALATION] = escalation
        found[Signal.REPHRASE] = self._rephrases.match(text)
        if before >= 0 and not found[Signal.REPHRASE]:
            found[Signal.REPHRASE] = rephrase(messages[before].content, messages[answered].content, text)
        return None, _fired(found)

    def hands_over(self, tool: str) -> bool:
        return tool.lower() in self._handoff_tools or hands_over(tool)

    def _tool_signals(self, prompt: Prompt, answer: Answer) -> Evidence:
        config, messages, calls = self._config, prompt.messages, answer.tool_calls
        if not calls:
            in_a_run = _last(messages, "tool", len(messages)) > _last(messages, "assistant", len(messages))
            if (
                prompt.tools
                and not in_a_run
                and prompt.params.get("tool_choice") not in ("none", {"type": "none"})
            ):
                return {Signal.NO_TOOL_USED: f"answered without any of {len(prompt.tools)} tools"}
            return {}
        found = {Signal.TOOL_LOOP: runs.tool_loop(messages, calls, config.loop_calls, config.polling_tools)}
        if handoff := next((call.name for call in calls if self.hands_over(call.name)), None):
            found[Signal.ESCALATION] = f"called {handoff[:64]}"
        if runs.earlier_steps(messages, config.step_limit) == config.step_limit - 1:
            found[Signal.ABORTED] = f"still calling tools at step {config.step_limit}"
        return found


def _unasked(dialog: Dialog, language: str) -> bool:
    """Whether nothing in the request accounts for an answer in `language`."""
    messages = dialog.prompt.messages
    if dialog.prompt.response_format or is_code(dialog.answer.text):
        return False
    return not any(asks_for_a_language(_ends(m.content)) for m in (*messages[:2], *messages[-8:]))


def _last(messages: Sequence[Message], role: str, before: int) -> int:
    """The index of the last message of a role, or -1."""
    for index in range(before - 1, max(before - _LOOK_BACK, 0) - 1, -1):
        if messages[index].role == role:
            return index
    return -1


def _ends(text: str) -> str:
    return text if len(text) <= 2 * _END_CHARS else f"{text[:_END_CHARS]}\n{text[-_END_CHARS:]}"


def _fired(found: Evidence) -> dict[str, str]:
    return {str(signal): evidence for signal, evidence in found.items() if evidence}
