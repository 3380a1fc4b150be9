"""The relay's view of the rollout: the last plan, how fresh it is, and this relay's own breaker."""

import logging
import math
import os
import time

from msgspec import DecodeError, json
from yarl import URL

from cuelight_core.records.dialog import GENERATION_APIS
from cuelight_core.routing.breaker import Breaker, BreakerState
from cuelight_core.routing.plan import STALE_PLAN_SECONDS, Ineligible, Plan, Stamp
from cuelight_proxy.relay.endpoint import Endpoint
from cuelight_proxy.relay.request import Request
from cuelight_proxy.relay.route import Conditions, Route, Routing, unchanged
from cuelight_proxy.relay.settings import UpstreamSettings

log = logging.getLogger(__name__)

_NO_PLAN = Plan()
_SUSPENSIONS = {
    BreakerState.SUSPECTS: Ineligible.BREAKER_SUSPECTS,
    BreakerState.TRIPPED: Ineligible.BREAKER_TRIPPED,
}
_decode_object = json.Decoder(dict).decode


class Steering:
    def __init__(self, settings: UpstreamSettings, saved: Plan | None) -> None:
        self.upstream = Endpoint(URL(settings.base_url), settings.api_key_env)
        self._bypass = os.environ.get("CUELIGHT_BYPASS", "").lower() in ("1", "true")
        self._request_usage = settings.request_usage and not self._bypass
        self._plan = _NO_PLAN
        self._breaker = Breaker()
        # A plan from disk may predate a rollback, so only its baseline counts.
        self.follow(saved or _NO_PLAN, age_seconds=math.inf)

    def follow(self, plan: Plan, age_seconds: float) -> None:
        if not self._bypass:
            if _stage_of(plan) != _stage_of(self._plan):
                self._breaker = Breaker()
            self._plan = plan
        self._fresh_until = time.monotonic() + STALE_PLAN_SECONDS - age_seconds

    def route(self, request: Request, may_spend_keys: bool) -> Route:
        plan = self._plan
        has_work = plan.trial or plan.baseline or self._request_usage
        if has_work and request.api in GENERATION_APIS and not request.internal:
            conditions = Conditions(self.upstream, may_spend_keys, self._request_usage, self._suspension())
            try:
                return Routing(request, _decode_object(request.body), plan, conditions).route()
            except (DecodeError, ValueError, TypeError, AttributeError, RecursionError):
                # Not the shape that the API defines. The upstream will say so, as it would without us.
                pass
        return unchanged(request, plan, self.upstream)

    def _suspension(self) -> Ineligible | None:
        if time.monotonic() > self._fresh_until:
            return Ineligible.STALE_PLAN
        return _SUSPENSIONS.get(self._breaker.state)

    def watches(self, stamp: Stamp) -> bool:
        """Whether the breaker should hear how this request went. Shadows are the controller's to watch."""
        trial = self._plan.trial
        if not trial or not trial.share or (stamp.rollout, stamp.stage) != (trial.rollout, trial.stage):
            return False
        return stamp.eligible or stamp.ineligible_reason == Ineligible.BREAKER_SUSPECTS

    def note(self, stamp: Stamp, on_candidate: bool, failed: bool) -> None:
        if on_candidate:
            self._breaker.candidate_answered(failed, stamp.cluster)
        elif self._breaker.state is not BreakerState.TRIPPED:
            self._breaker.baseline_answered(failed)
            if self._suspension() is Ineligible.BREAKER_TRIPPED:
                log.warning(
                    "the candidate keeps failing while the baseline works; this relay has stopped using it"
                )


def _stage_of(plan: Plan) -> tuple[str, int] | None:
    return (plan.trial.rollout, plan.trial.stage) if plan.trial else None
