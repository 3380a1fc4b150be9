"""A check: read the stage, and decide. It blocks, and changes neither the state nor the store."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from msgspec import structs

from cuelight_control.fingerprints import read_fingerprints
from cuelight_control.rollout.admission import endpoints_of
from cuelight_control.rollout.decide import Decision, decide
from cuelight_control.rollout.evidence import Contrasts, Evidence
from cuelight_control.rollout.mirroring import ShadowSpend, read_shadow_spend
from cuelight_control.rollout.reference import is_outdated
from cuelight_control.rollout.stage_reader import StageReader
from cuelight_control.rollout.state import Event, Rollout
from cuelight_core.clock import start_of_day_ms
from cuelight_core.config import Config
from cuelight_core.origins import origin_of
from cuelight_core.rate_limits import limited_origins
from cuelight_core.routing.plan import Mirror, Patch
from cuelight_core.store import Store

_RECENT_MS = 30_000
_MAX_BACKLOG_SECONDS = 15
_TABLES_READ = ("exchanges", "scores", "labels", "calibrations", "drops", "rate_limits")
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
    mirror_hold: str


class Checker:
    """While the store is quiet, a check decides on what the one before it read."""

    def __init__(self, store: Store, backlog_seconds: Callable[[], float]) -> None:
        self._store, self._backlog_seconds = store, backlog_seconds
        self._look: _Look | None = None
        self._last_subject: object = None

    def check(self, rollout: Rollout, baseline: tuple[Patch, ...], config: Config, now_ms: int) -> Check:
        is_late = self._backlog_seconds() > _MAX_BACKLOG_SECONDS
        stored = read_fingerprints(self._store, _TABLES_READ)
        look, subject = self._look, (stored, config, start_of_day_ms(now_ms))
        if not (look and look.is_final and look.rollout == rollout and subject == self._last_subject):
            look = self._look = _Look(self._store, rollout, config, now_ms)
            self._last_subject = subject
        rollout, evidence = look.rollout, look.evidence
        if is_late:
            evidence = replace(evidence, trouble="records are not reaching the store")

        decision = decide(rollout, evidence, config.rollout, now_ms)
        # Slices can only hold a stage that passes, so they are read only then.
        if decision.event in (Event.ADVANCE, Event.PROMOTE, Event.WAIT) and rollout.stage != 0:
            decision = decide(rollout, replace(evidence, slices=look.slices), config.rollout, now_ms)
        if decision.gate:
            decision = replace(decision, examples=look.reader.examples(decision.gate))

        hold = Mirror.BUDGET if look.spend.exhausts(config.rollout) else ""
        if rollout.in_shadow and stored["rate_limits"] and not hold:
            _, candidate = endpoints_of(config, baseline, rollout.patch)
            if origin_of(candidate.base_url) in limited_origins(self._store, now_ms):
                hold = Mirror.RATE_LIMITED
        return Check(rollout, evidence, decision, look.spend, hold)


class _Look:
    """What the store said of a stage at one moment."""

    def __init__(self, store: Store, rollout: Rollout, config: Config, now_ms: int) -> None:
        drops = store.select(dict[str, str], _RECENT_DROPS, since=now_ms - _RECENT_MS)
        self.reader = reader = StageReader(store, rollout, config, now_ms)
        evidence = _read_with_reference(reader)
        trouble = f"records are being dropped ({drops[0]['reason']})" if drops else ""
        self.rollout, self.evidence = reader.rollout, replace(evidence, trouble=trouble)
        self.spend = read_shadow_spend(store, now_ms) if rollout.in_shadow else ShadowSpend()
        self.is_final = reader.is_settled and not drops  # Time alone will not change it.

    @cached_property
    def slices(self) -> dict[str, Contrasts]:
        return self.reader.slices()


def _read_with_reference(reader: StageReader) -> Evidence:
    """Gives the reader's rollout a new reference first, where it needs one."""
    rollout, settings = reader.rollout, reader.config.rollout
    if rollout.reference_step != rollout.step or rollout.reference.requests < settings.warmup_requests:
        reader.rollout = structs.replace(rollout, reference=reader.reference(), reference_step=rollout.step)
    evidence = reader.evidence()
    if rollout.watching or not is_outdated(reader.rollout, evidence, settings):
        return evidence
    fresh = replace(reader.reference(this_stage=True), requests=reader.rollout.reference.requests)
    reader.rollout = structs.replace(reader.rollout, reference=fresh)
    return reader.evidence()
