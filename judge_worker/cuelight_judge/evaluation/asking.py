"""Asks an endpoint, through the `openai` SDK."""

from pathlib import Path

import openai

from cuelight_core.records.dialog import Answer, Api
from cuelight_core.records.exchange import Cause
from cuelight_core.wire import parse_answer
from cuelight_judge.evaluation.target import Endpoint
from cuelight_judge.sdk import open_client


class Asker:
    def __init__(self, endpoint: Endpoint, timeout: float, retries: int, ca_file: Path | None) -> None:
        self._key = endpoint.read_key()
        self.client = open_client(
            endpoint.url, self._key, timeout=timeout, max_retries=retries, ca_file=ca_file
        )

    async def ask(self, body: bytes) -> Answer:
        """A failure is an answer with an `error`, and a message that is fit to publish."""
        answer = await self._call(body)
        if self._key:  # Providers quote a wrong key back.
            answer.error_message = answer.error_message.replace(self._key, "[the key]")
        elif answer.error == Cause.AUTH:
            remedy = "name its variable in --api-key-env or the config's api_key_env"
            answer.error_message = f"no key was sent ({remedy}); {answer.error_message}"
        return answer

    async def _call(self, body: bytes) -> Answer:
        try:
            # Bytes both ways. The SDK's typed call spends more CPU on its models than on the request.
            reply = await self.client.post("/chat/completions", content=body, cast_to=bytes)
        except openai.APIStatusError as error:
            answer = parse_answer(Api.CHAT, error.response.content, error.status_code)
            answer.error_message = f"status {error.status_code}: {answer.error_message}"
            return answer
        except openai.APITimeoutError:
            return Answer(error=Cause.TIMEOUT, error_message="no reply in time; see --timeout")
        except openai.APIError as error:
            where = self.client.base_url.netloc.decode()
            return Answer(
                error=Cause.UNREACHABLE, error_message=f"cannot reach {where}: {error.__cause__ or error}"
            )
        return parse_answer(Api.CHAT, reply)
