"""The judge's server: bounded calls, retries, and the bill."""

import asyncio
import logging
import math
import time
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

import openai

from cuelight_core.config import Config
from cuelight_core.origins import host_of
from cuelight_core.prices import PriceBook
from cuelight_core.records.dialog import Answer, Api, Usage
from cuelight_core.records.score import Mode, Unscored
from cuelight_core.wire import parse_answer
from cuelight_judge.judging import metrics
from cuelight_judge.judging.access import judge_access
from cuelight_judge.judging.question import Question
from cuelight_judge.judging.reply import NoVerdict, Reading, read_reply
from cuelight_judge.pacing import Pause, backoff_seconds, retry_after_seconds
from cuelight_judge.sdk import open_client

log = logging.getLogger(__name__)

# These say nothing about the sample and cost nothing, so it is worth waiting them out.
_OUTAGES = frozenset({Unscored.UNREACHABLE, Unscored.RATE_LIMIT, Unscored.SERVER_ERROR, Unscored.AUTH})
_FINAL = frozenset({Unscored.BUDGET, Unscored.BAD_REQUEST, Unscored.AUTH})
_COMMAND_PATIENCE_SECONDS = 120  # How long a person at a terminal waits for a rate limit.
_CHARS_PER_TOKEN = 4
_WARN_EVERY_SECONDS = 300
_REASON_OF_STATUS = {401: Unscored.AUTH, 403: Unscored.AUTH, 408: Unscored.TIMEOUT, 429: Unscored.RATE_LIMIT}


class Allowance(Protocol):
    async def admits(self, mode: Mode) -> bool: ...

    def charge(self, usd: float | None, tokens: int) -> None: ...


@dataclass
class Bill:
    """What one verdict cost. `usd` is unknown for an unpriced model."""

    usd: float | None = None
    tokens: int = 0


class _Refused(NoVerdict):
    def __init__(self, status: int, detail: str, retry_after: float | None) -> None:
        other = Unscored.SERVER_ERROR if status >= 500 else Unscored.BAD_REQUEST
        super().__init__(_REASON_OF_STATUS.get(status, other), f"the judge answered {status}: {detail}")
        self.status, self.retry_after = status, retry_after


class Endpoint:
    """With an `allowance` it serves a worker, which waits out an outage. A command gives up sooner."""

    def __init__(self, config: Config, allowance: Allowance | None) -> None:
        access = judge_access(config)
        self._config, self._key = access.config, access.read_key()
        self._host = host_of(access.base_url)
        self._client = open_client(
            access.base_url, self._key, timeout=self._config.timeout_seconds, ca_file=access.ca_file
        )
        self._prices = PriceBook(config.prices)
        self._allowance = allowance
        self._longest_wait = math.inf if allowance else _COMMAND_PATIENCE_SECONDS
        self._slots = asyncio.Semaphore(self._config.concurrency)
        self._has_schemas = True
        self.pause = Pause()
        self._in_flight = 0
        self._quiet_until: dict[Unscored, float] = {}

    async def ask(self, question: Question, bill: Bill) -> Reading:
        """Raises the last `NoVerdict` once the attempts are used up."""
        attempts, failures, first_failure = 0, 0, None
        while True:
            try:
                async with self._slots:
                    return await self._attempt(question, bill)
            except NoVerdict as failure:
                first_failure = first_failure or time.monotonic()
                if time.monotonic() - first_failure >= self._patience(failure.reason):
                    attempts += 1
                    if failure.reason in _FINAL or attempts >= self._config.attempts:
                        raise
                hint = failure.retry_after if isinstance(failure, _Refused) else None
                delay = max(hint or 0, backoff_seconds(failures))
                if delay > self._longest_wait:
                    raise
            failures += 1
            await asyncio.sleep(delay)

    async def wait_until_idle(self) -> None:
        """Also gives the last reply a moment to become a verdict."""
        while True:
            is_idle = not self._in_flight
            await asyncio.sleep(0.05)
            if is_idle:
                return

    async def close(self) -> None:
        await self._client.close()

    def _patience(self, reason: Unscored) -> float:
        """How long after a first failure one of this kind still costs no attempt."""
        is_waited_out = reason in _OUTAGES if self._allowance else reason == Unscored.RATE_LIMIT
        return min(self._config.outage_seconds, self._longest_wait) if is_waited_out else 0

    async def _attempt(self, question: Question, bill: Bill) -> Reading:
        with_schema = self._has_schemas
        try:
            return await self._call(question, with_schema, bill)
        except _Refused as refusal:
            if not with_schema or refusal.status not in (400, 422):
                raise
        # Servers word this refusal in many ways. Only a success without the schema shows its cause.
        reading = await self._call(question, False, bill)
        self._has_schemas = False
        return reading

    async def _call(self, question: Question, with_schema: bool, bill: Bill) -> Reading:
        if self.pause.seconds_left > self._longest_wait:
            raise _Refused(429, f"retry after {self.pause.seconds_left:.0f} s", self.pause.seconds_left)
        await self.pause.wait()
        if self._allowance and not await self._allowance.admits(question.mode):
            raise NoVerdict(Unscored.BUDGET, "the judge's daily budget is spent")
        self._in_flight += 1
        try:
            with metrics.CALL_SECONDS.time(), metrics.IN_FLIGHT.track_inprogress():
                reading = read_reply(question, await self._send(question, with_schema, bill))
        except NoVerdict as failure:
            metrics.CALLS.labels(failure.reason).inc()
            self._warn(failure.reason)
            raise
        finally:
            self._in_flight -= 1
        metrics.CALLS.labels(metrics.READ).inc()
        return reading

    def _warn(self, reason: Unscored) -> None:
        # The server's own words stay out of the log, since they can quote the dialog.
        if self._allowance and time.monotonic() >= self._quiet_until.get(reason, 0):
            self._quiet_until[reason] = time.monotonic() + _WARN_EVERY_SECONDS
            log.warning("a call to the judge gave no verdict (%s); `cuelight check` shows its reply", reason)

    async def _send(self, question: Question, with_schema: bool, bill: Bill) -> Answer:
        try:
            # The SDK's timeout is for each read, which a trickle of bytes would never reach.
            async with asyncio.timeout(self._config.timeout_seconds):
                response = await self._client.chat.completions.with_raw_response.create(
                    model=self._config.model, extra_body=self._config.params, **question.request(with_schema)
                )
        except (TimeoutError, openai.APITimeoutError):
            self._charge(question, Answer(), bill)  # The provider may well have read the prompt.
            raise NoVerdict(Unscored.TIMEOUT, f"no reply within {self._config.timeout_seconds:g} s") from None
        except openai.APIConnectionError as error:
            raise NoVerdict(Unscored.UNREACHABLE, f"cannot reach the judge: {error.__cause__}") from None
        except openai.APIStatusError as error:
            self._raise_refusal(error)
        reply = parse_answer(Api.CHAT, response.content)
        reply.model = reply.model or self._config.model
        self._charge(question, reply, bill)
        return reply

    def _raise_refusal(self, error: openai.APIStatusError) -> NoReturn:
        body: Any = error.body
        detail = str(body.get("message", body) if isinstance(body, dict) else body)
        if self._key:
            detail = detail.replace(self._key, "[key]")
        hint = retry_after_seconds(error.response.headers, time.time())
        if error.status_code == 429:
            self.pause.extend(1 if hint is None else hint)
        raise _Refused(error.status_code, ascii(detail[:300]), hint) from None

    def _charge(self, question: Question, reply: Answer, bill: Bill) -> None:
        usage = reply.usage
        if not usage.input_tokens or usage.output_tokens is None:
            # A server that reports no usage is not free.
            read = len(question.instructions) + len(question.material)
            usage = Usage(read // _CHARS_PER_TOKEN, len(reply.text) // _CHARS_PER_TOKEN)
        tokens = (usage.input_tokens or 0) + (usage.output_tokens or 0)
        usd = self._prices.cost(self._config.model, usage, self._host, resolved=reply.model)
        bill.tokens += tokens
        if usd is not None:
            bill.usd = (bill.usd or 0) + usd
        metrics.TOKENS.inc(tokens)
        metrics.SPEND.inc(usd or 0)
        if self._allowance:
            self._allowance.charge(usd, tokens)
