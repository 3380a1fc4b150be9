"""Where a rollout's requests went, from seen to judged, with the reason for each loss."""

from collections import Counter
from dataclasses import dataclass, field

from msgspec import Struct

from cuelight_control.rollout.measures import ARM_FAILED, IS_CANDIDATE
from cuelight_core.routing.plan import Mirror
from cuelight_core.store import Store

STEPS = ("seen", "eligible", "sampled", "mirrored", "paired", "judged")

_EXCHANGES = f"""
    SELECT notEmpty(shadow_of) AS is_shadow, ineligible_reason, mirror, {IS_CANDIDATE} AS is_candidate,
        count() AS requests, countIf({ARM_FAILED}) AS failures, countIf(fallback != '') AS fallbacks,
        count(same_tools) AS tool_pairs, countIf(same_tools) AS same_tool_pairs,
        count(same_arguments) AS argument_pairs, countIf(same_arguments) AS same_argument_pairs
    FROM exchanges FINAL WHERE rollout = {{rollout:String}} AND at_ms >= {{since_ms:Int64}} GROUP BY ALL
"""
_SCORES = """
    SELECT if(outcome = 'unscored', concat('unscored_', unscored_reason), '') AS loss, count() AS pairs
    FROM scores FINAL WHERE rollout = {rollout:String} AND reason = 'pair' AND at_ms >= {since_ms:Int64}
    GROUP BY loss
"""


class _Group(Struct):
    is_shadow: bool
    ineligible_reason: str
    mirror: str
    is_candidate: bool
    requests: int
    failures: int
    fallbacks: int
    tool_pairs: int
    same_tool_pairs: int
    argument_pairs: int
    same_argument_pairs: int


class _Verdicts(Struct):
    loss: str
    pairs: int


@dataclass(frozen=True, kw_only=True)
class Funnel:
    seen: int = 0
    eligible: int = 0
    sampled: int = 0
    mirrored: int = 0
    paired: int = 0
    judged: int = 0
    losses: dict[str, dict[str, int]] = field(
        default_factory=dict
    )  # By the step not reached, then by reason.
    canary: int = 0  # Requests assigned to the candidate.
    fallbacks: int = 0
    same_tools: float | None = None  # Of pairs in which either answer called a tool.
    same_arguments: float | None = None


def read_funnel(store: Store, rollout: str | None, since_ms: int = 0) -> Funnel:
    """`since_ms`, a time before the rollout began, spares the store from reading older rows."""
    if not rollout:
        return Funnel()
    groups = store.select(_Group, _EXCHANGES, rollout=rollout, since_ms=since_ms)
    live, shadows = [g for g in groups if not g.is_shadow], [g for g in groups if g.is_shadow]
    losses = {step: Counter[str]() for step in STEPS}
    for group in live:
        if group.ineligible_reason:
            losses["eligible"][group.ineligible_reason] += group.requests
        elif group.mirror in ("", Mirror.NOT_SAMPLED):
            losses["sampled"][group.mirror or "not_in_shadow"] += group.requests
        elif group.mirror != Mirror.SENT:
            losses["mirrored"][group.mirror] += group.requests
    seen = sum(group.requests for group in live)
    eligible = seen - losses["eligible"].total()
    sampled = eligible - losses["sampled"].total()
    mirrored = sampled - losses["mirrored"].total()
    losses["paired"]["shadow_failed"] = min(sum(group.failures for group in shadows), mirrored)
    losses["paired"]["shadow_pending"] = max(mirrored - sum(group.requests for group in shadows), 0)
    paired = mirrored - losses["paired"].total()

    verdicts = {v.loss: v.pairs for v in store.select(_Verdicts, _SCORES, rollout=rollout, since_ms=since_ms)}
    judged = verdicts.pop("", 0)
    losses["judged"].update(verdicts)
    losses["judged"]["no_verdict"] = paired - judged - sum(verdicts.values())
    return Funnel(
        seen=seen,
        eligible=eligible,
        sampled=sampled,
        mirrored=mirrored,
        paired=paired,
        judged=judged,
        losses={step: dict(+reasons) for step, reasons in losses.items() if +reasons},
        canary=sum(group.requests for group in live if group.is_candidate),
        fallbacks=sum(group.fallbacks for group in live),
        same_tools=_share(sum(g.same_tool_pairs for g in shadows), sum(g.tool_pairs for g in shadows)),
        same_arguments=_share(
            sum(g.same_argument_pairs for g in shadows), sum(g.argument_pairs for g in shadows)
        ),
    )


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
