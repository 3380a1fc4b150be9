"""Decides which arm gets a request, and in what form. No I/O: the plan and the relay's state come in."""

import random
from typing import NamedTuple

from msgspec import Struct, json

from cuelight_core.records.dialog import Api, deployment_in
from cuelight_core.records.exchange import Arm
from cuelight_core.routing.assignment import cluster_of, position, unit_of, user_in
from cuelight_core.routing.effects import Effects, effects_of
from cuelight_core.routing.patch import Json, apply_patch, matches
from cuelight_core.routing.plan import Ineligible, Mirror, Patch, Plan, Stamp, Trial
from cuelight_proxy.relay.endpoint import Endpoint
from cuelight_proxy.relay.request import Request


class Call(Struct, gc=False):
    endpoint: Endpoint
    body: bytes
    requested_model: str = ""  # Where a patch replaced it.
    hides_usage: bool = False  # We asked for a usage chunk that the client did not.


class Route(Struct, gc=False):
    stamp: Stamp
    baseline: Call
    candidate: Call | None = None  # Tried first.
    shadow: Call | None = None
    # For the candidate's first byte. With none, the request may not be sent twice, and cannot fall back.
    deadline_seconds: float | None = None


class Conditions(NamedTuple):
    """What a route depends on besides the request and the plan."""

    upstream: Endpoint
    may_spend_keys: bool
    request_usage: bool = False
    suspension: Ineligible | None = None  # Why this relay keeps off the candidate for now.


class Draft(NamedTuple):
    endpoint: Endpoint
    body: Json


def unchanged(request: Request, plan: Plan, upstream: Endpoint) -> Route:
    stamp = Stamp(plan_version=plan.version)
    if trial := plan.trial:
        stamp.rollout, stamp.stage, stamp.ineligible_reason = trial.rollout, trial.stage, Ineligible.UNMATCHED
    return Route(stamp, Call(upstream, request.body))


class Routing:
    """The routing of one generation request, whose body is `sent`."""

    def __init__(self, request: Request, sent: Json, plan: Plan, conditions: Conditions) -> None:
        self._request = request
        self._sent = sent
        self._plan = plan
        self._conditions = conditions
        self._model = deployment_in(request.path) or sent.get("model")
        self._effects: Effects = effects_of(request.api, sent)

    def route(self) -> Route:
        route = unchanged(self._request, self._plan, self._conditions.upstream)
        baseline = Draft(self._conditions.upstream, self._sent)
        for promoted in self._plan.baseline:
            if isinstance(patched := self._patch(baseline, promoted), Draft):
                baseline = patched
        route.baseline = self._live_call(baseline)
        if trial := self._plan.trial:
            candidate = self._candidate(baseline, trial)
            if isinstance(candidate, Draft):
                self._assign(route, candidate, trial)
            else:
                route.stamp.ineligible_reason = candidate
        return route

    def _patch(self, draft: Draft, patch: Patch) -> Draft | Ineligible:
        # A patch may name the model as the app sends it, or as an earlier promotion left it.
        models = (self._model, draft.body.get("model"))
        if not any(matches(patch, model, self._request.labels.tag) for model in models):
            return Ineligible.UNMATCHED
        if (body := apply_patch(patch, self._request.api, draft.body)) is None:
            return Ineligible.UNMATCHED
        endpoint = draft.endpoint.patched(patch)
        if not self._effects.movable and not endpoint.shares_account_with(draft.endpoint):
            return Ineligible.SIDE_EFFECTS if self._effects.acts else Ineligible.PROVIDER_STATE
        if endpoint.key_env and not (endpoint.key and self._conditions.may_spend_keys):
            return Ineligible.NO_KEY
        return Draft(endpoint, body)

    def _candidate(self, baseline: Draft, trial: Trial) -> Draft | Ineligible:
        if self._request.labels.private:
            return Ineligible.PRIVATE
        if isinstance(candidate := self._patch(baseline, trial.patch), Ineligible):
            return candidate
        # Once it has passed every gate, the candidate is about to be the baseline for these too.
        if self._effects.acts and trial.share < 1:
            return Ineligible.SIDE_EFFECTS
        if self._effects.carries_state and not trial.share:
            return Ineligible.PROVIDER_STATE
        return self._conditions.suspension or candidate

    def _assign(self, route: Route, candidate: Draft, trial: Trial) -> None:
        labels, stamp = self._request.labels, route.stamp
        unit = unit_of(self._request.api, self._sent, labels.conversation, labels.user)
        stamp.cluster = random.getrandbits(63) if unit is None else cluster_of(trial.rollout, unit)
        stamp.eligible, stamp.ineligible_reason = True, ""
        if self._effects.repeatable:
            streamed = self._sent.get("stream")
            route.deadline_seconds = (
                trial.stream_deadline_seconds if streamed else trial.plain_deadline_seconds
            )
        if position(stamp.cluster) < trial.share:
            stamp.arm = stamp.assigned_arm = Arm.CANDIDATE
            route.candidate = self._live_call(candidate)
        elif trial.shadow_rate and self._effects.repeatable:
            sampled = position(stamp.cluster) < trial.shadow_rate
            stamp.mirror = (trial.mirror_hold or Mirror.SENT) if sampled else Mirror.NOT_SAMPLED
            if stamp.mirror == Mirror.SENT:
                route.shadow = self._call(candidate.endpoint, _as_shadow(self._request.api, candidate))

    def _live_call(self, draft: Draft) -> Call:
        body = _asking_usage(self._request.api, draft.body) if self._conditions.request_usage else draft.body
        call = self._call(draft.endpoint, body)
        call.hides_usage = body is not draft.body
        return call

    def _call(self, endpoint: Endpoint, body: Json) -> Call:
        if body is self._sent:
            return Call(endpoint, self._request.body)
        if not user_in(body):  # The patch may have dropped it, and erasure must still find the record.
            self._request.labels.user = self._request.labels.user or user_in(self._sent)
        replaced = body.get("model") != self._sent.get("model")
        return Call(endpoint, json.encode(body), str(self._model or "") if replaced else "")


def _asking_usage(api: Api, body: Json) -> Json:
    """`body` itself, unless it is a stream that would not report its usage."""
    options = body.get("stream_options") or {}
    if api in (Api.CHAT, Api.COMPLETIONS) and body.get("stream") and not options.get("include_usage"):
        return body | {"stream_options": options | {"include_usage": True}}
    return body


def _as_shadow(api: Api, draft: Draft) -> Json:
    """A copy that reports its usage and leaves nothing at the provider."""
    body = _asking_usage(api, draft.body)
    # Other providers reject `store` on chat, and OpenAI rejects `metadata` without it.
    if (
        api is Api.RESPONSES
        or "store" in body
        or (api is Api.CHAT and draft.endpoint.base.host == "api.openai.com")
    ):
        return {key: value for key, value in body.items() if key != "metadata"} | {"store": False}
    return body
