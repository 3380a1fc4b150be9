"""Goes through the config, a subject at a time."""

import asyncio
from collections.abc import Iterator

from cuelight_cli.admin_client import AdminClient
from cuelight_cli.checkup.endpoints import Prober
from cuelight_cli.checkup.finding import Finding, Level
from cuelight_cli.checkup.recent import Recent, preview
from cuelight_cli.checkup.services import try_services
from cuelight_control.rollout.forecast import forecast
from cuelight_control.rollout.gates import terms_of
from cuelight_core.config import Config
from cuelight_core.errors import UserError
from cuelight_core.origins import host_of, origin_of
from cuelight_core.prices import PriceBook
from cuelight_core.records.dialog import Usage
from cuelight_core.records.score import Outcome
from cuelight_core.routing.plan import Patch

_ASSUMED_USAGE = Usage(input_tokens=1000, output_tokens=300)  # Where there is no traffic to go by.
_JUDGE_READS, _JUDGE_WRITES = 600, 150  # What a judge call reads and writes beside the dialog.


def examine(config: Config, admin_url: str, callers_key: str | None) -> Iterator[Finding]:
    prober = Prober(config.require_upstream(), callers_key)
    yield prober.upstream()
    yield from try_services(config)
    recent = Recent([], AdminClient(admin_url))
    if config.candidates:
        try:
            recent = Recent.read(recent.admin)
        except UserError as error:
            yield Finding("traffic", Level.NOTE, f"patches are not previewed: {error}")
        else:
            if not recent.records:
                yield Finding("traffic", Level.NOTE, "patches are not previewed: there is no traffic yet")
    patches = [config.patch(name) for name in config.candidates]
    for patch in patches:
        yield from _candidate(config, patch, prober, recent)
    if config.judge:
        named = [model for patch in patches for model in (patch.match_model, patch.model) if model]
        yield from _judge(config, config.judge.model, [*named, *recent.models])


def _candidate(config: Config, patch: Patch, prober: Prober, recent: Recent) -> Iterator[Finding]:
    subject, home = f"candidate {patch.name}", config.require_upstream().base_url
    url, matched = patch.base_url or home, recent.matched_by(patch)
    replaced = patch.match_model or next(iter(matched.models), None)
    model = patch.model or replaced
    yield prober.candidate(patch, model)
    if origin_of(url) != origin_of(home):
        yield Finding(subject, Level.WARNING, f"{origin_of(url)} will get your users' prompts, unredacted")
    prices = PriceBook(config.prices)
    for name, base_url in dict.fromkeys([(replaced, home), (model, url)]):
        if name and not prices.knows(name, host_of(base_url)):
            gated = terms_of(config.rollout).gate("cost") is not None
            remedy = f'add [prices."{name}"]' + (", or turn the cost gate off" if gated else "")
            yield Finding(subject, Level.FAILED if gated else Level.WARNING, f"{name} has no price: {remedy}")
    fitting = 1.0
    if recent.records:
        finding, fitting = preview(patch, recent, matched)
        yield finding
    usage = matched.mean_usage or _ASSUMED_USAGE
    call_cost = prices.cost(model, usage, host_of(url)) if model else None
    yield _outlook(config, subject, (matched.per_day or 0) * fitting, usage, call_cost)


def _outlook(config: Config, subject: str, per_day: float, usage: Usage, call_cost: float | None) -> Finding:
    ahead = forecast(config.rollout, per_day or None, judge_gates=config.judge is not None)
    message = f"if it is as good as the baseline, promotion takes about {ahead.requests:,} matching requests"
    if ahead.days is not None:
        message += f", or {ahead.days:.2g} days at the recent pace"
    pairs = sum(stage.candidate_requests for stage in ahead.stages if stage.stage == "shadow")
    spend = {"mirroring": call_cost} | ({"judging": _pair_cost(config, usage)} if config.judge else {})
    totals = {kind: None if each is None else each * pairs for kind, each in spend.items()}
    if pairs:
        parts = (
            f"{'an unknown sum' if usd is None else f'${usd:,.2f}'} for {kind}"
            for kind, usd in totals.items()
        )
        size = f"{usage.input_tokens:,} tokens in and {usage.output_tokens:,} out"
        message += f"; its {pairs:,} shadow calls, at {size}, cost {' and '.join(parts)}"
    figures = {"requests": ahead.requests, "days": ahead.days, "shadow_calls": pairs, "spend_usd": totals}
    return Finding(subject, Level.NOTE, message, figures=figures)


def _pair_cost(config: Config, usage: Usage) -> float | None:
    """Two calls, each of which reads the prompt and both answers."""
    assert config.judge
    read = (usage.input_tokens or 0) + 2 * (usage.output_tokens or 0) + _JUDGE_READS
    host = host_of(config.judge.base_url or config.require_upstream().base_url)
    cost = PriceBook(config.prices).cost(
        config.judge.model, Usage(input_tokens=read, output_tokens=_JUDGE_WRITES), host
    )
    return None if cost is None else 2 * cost


def _judge(config: Config, model: str, arm_models: list[str]) -> Iterator[Finding]:
    from cuelight_judge.judging.advice import judge_warnings, probe_judge

    verdict = asyncio.run(probe_judge(config))
    if verdict.outcome is Outcome.UNSCORED:
        yield Finding("judge", Level.FAILED, f"{model} gave no verdict: {verdict.reasoning}")
    elif verdict.outcome is Outcome.FAIL:
        yield Finding("judge", Level.WARNING, f"{model} answers, but it failed a plainly right answer")
    else:
        yield Finding("judge", Level.OK, f"{model} answers; it may gate once `cuelight calibrate` trusts it")
    if _pair_cost(config, _ASSUMED_USAGE) is None:
        yield Finding("judge", Level.WARNING, f"{model} has no price, so its daily budget counts tokens")
    for warning in judge_warnings(model, arm_models, verdict.judge_model):
        yield Finding("judge", Level.WARNING, warning)
