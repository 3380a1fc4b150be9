"""One check: read the stage, and decide. It blocks, and changes nothing."""

from dataclasses import dataclass, replace

from msgspec import structs

from cuelight_control.rollout.decide import Decision, decide
from cuelight_control.rollout.evidence import Evidence
from cuelight_control.rollout.plans import ShadowSpend, read_shadow_spend
from cuelight_control.rollout.queries import StageReader
from cuelight_control.rollout.reference import is_outdated
from cuelight_control.rollout.state import Event, Rollout
from cuelight_core.config import Config
from cuelight_core.store import Store

_RECENT_MS = 30_000
_MAX_BACKLOG_SECONDS = 15
_RECENT_DROPS = """
    SELECT reason FROM drops WHERE at_ms >= {since:Int64} AND NOT startsWith(reason, 'text_')
    ORDER BY at_ms DESC LIMIT 1
"""


@dataclass(frozen=True)
class Check:
    rollout: Rollout  # With the reference that the decision used.
    evidence: Evidence
    decision: Decision
    spend: ShadowSpend


def find_trouble(store: Store, backlog_seconds: float, now_ms: int) -> str:
    """Why the store may lack records that relays have made, if it may."""
    if backlog_seconds > _MAX_BACKLOG_SECONDS:
        return "records are not reaching the store"
    drops = store.select(dict[str, str], _RECENT_DROPS, since=now_ms - _RECENT_MS)
    return f"records are being dropped ({drops[0]['reason']})" if drops else ""


def check(store: Store, rollout: Rollout, config: Config, now_ms: int, trouble: str = "") -> Check:
    settings = config.rollout
    reader = StageReader(store, rollout, config, now_ms)
    if rollout.reference_step != rollout.step or rollout.reference.requests < settings.warmup_requests:
        reader.rollout = structs.replace(rollout, reference=reader.reference(), reference_step=rollout.step)
    evidence = reader.evidence()
    if not rollout.watching and is_outdated(reader.rollout, evidence, settings):
        fresh = replace(reader.reference(this_stage=True), requests=reader.rollout.reference.requests)
        reader.rollout = structs.replace(reader.rollout, reference=fresh)
        evidence = reader.evidence()
    rollout, evidence = reader.rollout, replace(evidence, trouble=trouble)
    decision = decide(rollout, evidence, settings, now_ms)
    # Slices can only hold a stage that passes, so they are read only then.
    if decision.event in (Event.ADVANCE, Event.PROMOTE, Event.WAIT) and rollout.stage != 0:
        decision = decide(rollout, replace(evidence, slices=reader.slices()), settings, now_ms)
    if decision.gate:
        decision = replace(decision, examples=reader.examples(decision.gate))
    spend = read_shadow_spend(store, now_ms) if rollout.in_shadow else ShadowSpend()
    return Check(rollout, evidence, decision, spend)
