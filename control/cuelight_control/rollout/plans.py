"""What relays are told to do in a given state."""

from cuelight_control.rollout.state import Rollout, State
from cuelight_core.config.rollout import RolloutConfig
from cuelight_core.routing.plan import Plan, Trial

# A deadline is for a candidate that hangs. One that is merely slow is the latency gate's to find.
_DEADLINE_IN_P99S = 5
_LEAST_DEADLINE_SECONDS = 5
_BLIND_DEADLINE_SECONDS = 300
_REQUESTS_FOR_A_DEADLINE = 20


def plan_for(state: State, settings: RolloutConfig, mirror_hold: str, is_blind: bool) -> Plan:
    """The plan, without its version. With no evidence to go by, nothing is on trial."""
    rollout = state.rollout
    if rollout is None or not rollout.on_trial or is_blind:
        return Plan(controller=state.controller, baseline=state.baseline)
    reference = rollout.reference
    trial = Trial(
        rollout=rollout.id,
        stage=rollout.step,
        patch=rollout.patch,
        share=rollout.share,
        shadow_rate=settings.shadow_rate if rollout.in_shadow else 0,
        mirror_hold=mirror_hold if rollout.in_shadow else "",
        stream_deadline_seconds=settings.stream_deadline_seconds
        or _deadline(rollout, "first_token", reference.stream_p99_ms),
        plain_deadline_seconds=settings.plain_deadline_seconds
        or _deadline(rollout, "latency", reference.plain_p99_ms),
    )
    # While a promotion is watched, the baseline before it is still there to fall back on.
    baseline = state.baseline[:-1] if rollout.watching else state.baseline
    return Plan(controller=state.controller, baseline=baseline, trial=trial)


def _deadline(rollout: Rollout, gate_name: str, p99_ms: float | None) -> float:
    if p99_ms is None or rollout.reference.requests < _REQUESTS_FOR_A_DEADLINE:
        return _BLIND_DEADLINE_SECONDS
    gate = rollout.terms.gate(gate_name)
    # Whoever turns the gate off expects a slower candidate, such as one that reasons first.
    slower, least = (max(gate.margin, 0), _LEAST_DEADLINE_SECONDS) if gate else (1, 60)
    return max(round(_DEADLINE_IN_P99S * (1 + slower) * p99_ms / 1000), least)
