"""Asks the target, through the `openai` SDK."""

import openai

from cuelight_core.records.dialog import Answer, Api
from cuelight_core.records.exchange import Cause
from cuelight_core.wire import parse_answer

_ERROR_CHARACTERS = 300


async def ask(client: openai.AsyncOpenAI, body: bytes) -> Answer:
    """Never raises for the endpoint's sake: a failure is an answer with an `error`."""
    try:
        # Bytes both ways. The SDK's typed call spends more CPU on its models than on the request.
        reply = await client.post("/chat/completions", content=body, cast_to=bytes)
    except openai.APIStatusError as error:
        answer = parse_answer(Api.CHAT, error.response.content, error.status_code)
        answer.error_message = f"status {error.status_code}: {answer.error_message}"
        return answer
    except openai.APITimeoutError:
        return Answer(error=Cause.TIMEOUT, error_message="no reply in time; see --timeout")
    except openai.APIError as error:
        return Answer(error=Cause.UNREACHABLE, error_message=f"cannot be reached: {error.__cause__ or error}")
    return parse_answer(Api.CHAT, reply)


def explain(answer: Answer, api_key: str | None) -> str:
    # Providers quote a wrong key back, and reports get posted in public.
    message = answer.error_message.replace(api_key, "[the key]") if api_key else answer.error_message
    remedy = " (no key was sent; name its variable with --api-key-env)"
    return f"endpoint: {message[:_ERROR_CHARACTERS] or answer.error}" + (
        remedy if answer.error == Cause.AUTH and not api_key else ""
    )
