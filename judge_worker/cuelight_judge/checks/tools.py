"""Whether an answer calls the expected tool, properly."""

from contextlib import suppress
from typing import Any

import msgspec

from cuelight_core.cases.case import ExpectedCall
from cuelight_core.records.dialog import Dialog, ToolCall
from cuelight_core.signals import schema_error
from cuelight_judge.checks.text import fold


def tool_problem(expected: str | ExpectedCall, dialog: Dialog) -> str | None:
    wanted = ExpectedCall(expected) if isinstance(expected, str) else expected
    calls = dialog.answer.tool_calls
    schema = next((tool.parameters for tool in dialog.prompt.tools if tool.name == wanted.name), None)
    problems = [_call_problem(wanted, call, schema) for call in calls if call.name == wanted.name]
    if not problems:
        return f"calls {', '.join(call.name for call in calls) or 'no tool'}, not {wanted.name}"
    return problems[0] if all(problems) else None


def _call_problem(wanted: ExpectedCall, call: ToolCall, schema: dict[str, Any] | None) -> str | None:
    text = call.arguments.strip() or "{}"
    arguments = None
    with suppress(msgspec.DecodeError, RecursionError):
        arguments = msgspec.json.decode(text, type=dict)
    if arguments is None:
        return f"the arguments of {call.name} are not a JSON object"
    if schema and (error := schema_error(schema, text)):
        return f"the arguments of {call.name} break its schema: {error}"
    for name, value in wanted.arguments.items():
        if name not in arguments or _comparable(arguments[name]) != _comparable(value):
            return f"calls {call.name} with {name} = {arguments.get(name)!r}, not {value!r}"
    return None


def _comparable(value: Any) -> Any:
    return fold(value) if isinstance(value, str) else (isinstance(value, bool), value)
