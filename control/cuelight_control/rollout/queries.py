"""Gathers a stage's evidence from the store. Every call blocks."""

from dataclasses import dataclass, replace
from functools import cached_property

from msgspec import Struct

from cuelight_control.rollout.evidence import Census, Contrasts, Evidence, JudgeEvidence, Reference
from cuelight_control.rollout.gates import LATER_TURN, Kind
from cuelight_control.rollout.measures import (
    ANSWERED,
    ARM_FAILED,
    CONCLUDED,
    FAILED,
    IS_CANDIDATE,
    MAX_TURNS,
    P95S,
    PRICED,
    SETTLED,
    SUBJECTS,
    TIMES,
    Measure,
    answers_for,
    measures_of,
    rate_measure,
)
from cuelight_control.rollout.reference import measure_reference
from cuelight_control.rollout.state import Rollout
from cuelight_control.rollout.sums import Rows, contrast
from cuelight_core.calibration import IN_SERIES, judge_standing
from cuelight_core.config import Config
from cuelight_core.records.score import Mode
from cuelight_core.routing.breaker import MIN_FAILURES, Breaker, BreakerState
from cuelight_core.routing.plan import Ineligible
from cuelight_core.stats.sequence import Contrast
from cuelight_core.store import Store

CLOCK_SKEW_MS = 300_000  # Rows are picked by their stamp; a time only spares the store from reading the rest.
_LEAST_ARM_SHARE = 0.05  # For a smaller arm the window grows, to hold as many of its requests.
_BREAKER_ROWS = 5000
_MAX_SLICES = 20

_POSITION = "bitAnd(cluster, 0xFFFFFFFF) / 0x100000000"  # As `assignment.position`.
_PAIRED = "mirror = 'sent' OR shadow_of != ''"
_LABELS = "[concat('tag ', tag), concat('language ', language)]"


def _map(entries: dict[str, str]) -> str:
    return "map({})".format(", ".join(f"'{key}', {sql}" for key, sql in entries.items()))


_CENSUS = f"""
    SELECT {IS_CANDIDATE} AS is_candidate, count() AS requests, uniqExact(cluster) AS clusters,
        uniqExactIf(cluster, {_POSITION} >= {{previous_share:Float64}}) AS new_clusters,
        countIf({ARM_FAILED}) AS failures, countIf({ANSWERED}) AS answers, countIf({PRICED}) AS priced,
        countIf({ANSWERED} AND (usage_estimated OR input_tokens IS NULL)) AS estimated,
        countIf(conversation != '') AS with_id,
        arraySum(top -> top.2 - top.3, approx_top_k(3, 64)(cluster)) AS top_three,
        {_map(P95S)} AS p95_ms,
        {_map({gate: f"countIf({answers_for(gate)})" for gate in SUBJECTS})} AS subjects
"""


@dataclass(frozen=True)
class _ArmCensus(Census):
    is_candidate: bool = False


class _Tally(Struct):
    reason: str
    requests: int
    shadows: int


class _Outcome(Struct):
    is_candidate: bool
    fell_back: bool
    concluded: bool
    failed: bool
    cluster: int


@dataclass
class StageReader:
    """One look at the current stage."""

    store: Store
    rollout: Rollout
    config: Config
    now_ms: int

    def reference(self, *, this_stage: bool = False) -> Reference:
        rows = self._stage("exchanges FINAL") if this_stage else self._stamped("exchanges FINAL")
        return measure_reference(self.store, rows.where("eligible"), self.rollout, self.config.rollout)

    def evidence(self) -> Evidence:
        baseline, candidate = self._census
        tripped = any(tally.reason == Ineligible.BREAKER_TRIPPED for tally in self._tallies)
        evidence = Evidence(
            baseline=baseline,
            candidate=candidate,
            breaker_tripped=tripped or (candidate.failures >= MIN_FAILURES and self._breaker_trips()),
            windows=self._windows,
            eligible=sum(tally.requests for tally in self._tallies if not tally.reason),
            ineligible={tally.reason: tally.requests for tally in self._tallies if tally.reason},
        )
        if self.rollout.watching:
            return replace(evidence, contrasts=self._errors_and_retries())
        contrasts = self._contrast(self._rows).get("", {}) if candidate.requests else {}
        return replace(evidence, contrasts=contrasts, per_conversation=bool(self._turns), judge=self._judge())

    def slices(self) -> dict[str, Contrasts]:
        """The most common tags and languages, but for one that is the whole of the traffic."""
        labels = f"""
            SELECT arrayJoin({_LABELS}) AS label {self._rows.sql} AND shadow_of = '' GROUP BY label
            HAVING label NOT IN ('tag ', 'language ') AND count() < {{everything:UInt64}}
            ORDER BY count() DESC LIMIT {_MAX_SLICES}
        """
        baseline, candidate = self._census
        everything = baseline.requests + (0 if self.rollout.in_shadow else candidate.requests)
        found = self.store.select(dict[str, str], labels, **self._rows.parameters, everything=everything)
        if not found:
            return {}
        rows = self._rows.where("true", labels=[row["label"] for row in found])
        return self._contrast(
            rows, f"arrayJoin(arrayFilter(l -> has({{labels:Array(String)}}, l), {_LABELS}))"
        )

    def examples(self, gate_name: str) -> tuple[str, ...]:
        """Ids of the candidate's exchanges that show what the gate found."""
        gate = self.rollout.terms.gate(gate_name.removesuffix("_limit"))
        kind, name = (gate.kind, gate.name) if gate else (Kind.RATE, "error")
        rows, column, order = self._rows.where(IS_CANDIDATE), "id", "at_ms"
        if kind is Kind.JUDGE:
            rows = self._stage("scores FINAL").where("arm = 'candidate' AND outcome IN ('loss', 'fail')")
            column = "exchange"
        elif kind is Kind.RATE:
            measure = rate_measure(name)
            rows = rows.where(f"{measure.counts} AND {measure.y}")
        else:
            rows, order = rows.where(answers_for(name)), TIMES.get(name, "ifNull(cost_usd, 0)")
        sql = f"SELECT {column} AS example {rows.sql} ORDER BY {order} DESC LIMIT 3"
        return tuple(row["example"] for row in self.store.select(dict[str, str], sql, **rows.parameters))

    def _stamped(self, table: str) -> Rows:
        return Rows(
            f"FROM {table} WHERE rollout = {{rollout:String}} AND at_ms >= {{since_ms:Int64}}",
            {
                "rollout": self.rollout.id,
                "since_ms": self.rollout.started_ms - CLOCK_SKEW_MS,
                "settled_ms": self.now_ms - round(self.config.rollout.settle_seconds * 1000),
            },
        )

    def _stage(self, table: str) -> Rows:
        since_ms = self.rollout.step_started_ms - CLOCK_SKEW_MS
        return self._stamped(table).where(
            "stage = {stage:UInt16}", stage=self.rollout.step, since_ms=since_ms
        )

    @cached_property
    def _tallies(self) -> list[_Tally]:
        # Without FINAL, which is slow on a whole stage. No gate reads these counts.
        rows = self._stage("exchanges")
        is_shadow = IS_CANDIDATE if self.rollout.in_shadow else "false"
        sql = f"""
            SELECT ineligible_reason AS reason, countIf({is_shadow}) AS shadows, count() - shadows AS requests
            {rows.sql} GROUP BY reason
        """
        return self.store.select(_Tally, sql, **rows.parameters)

    @property
    def _window_size(self) -> int:
        size = self.config.rollout.max_evidence_requests
        if self.rollout.in_shadow:
            return size // 4  # In pairs, each two rows and a join.
        smaller_arm = min(self.rollout.share, 1 - self.rollout.share)
        return max(size, round(size * _LEAST_ARM_SHARE / smaller_arm)) if smaller_arm else size

    @property
    def _windows(self) -> float:
        in_shadow = self.rollout.in_shadow
        total = sum(t.shadows if in_shadow else t.requests for t in self._tallies if not t.reason)
        return max(total / self._window_size, 1)

    def _window_start_ms(self, condition: str = "true") -> int:
        """When the latest rows that meet the condition begin, of as many as a check reads."""
        rows = self._stage("exchanges").where("eligible").where(condition)
        rows = rows.where(IS_CANDIDATE) if self.rollout.in_shadow else rows
        sql = f"SELECT at_ms {rows.sql} ORDER BY at_ms DESC LIMIT 1 OFFSET {self._window_size}"
        edge = self.store.select(dict[str, int], sql, **rows.parameters) if self._windows > 1 else []
        return edge[0]["at_ms"] if edge else int(rows.parameters["since_ms"])

    @cached_property
    def _rows(self) -> Rows:
        rows = self._stage("exchanges FINAL").where("eligible", since_ms=self._window_start_ms())
        return rows.where(_PAIRED) if self.rollout.in_shadow else rows

    @cached_property
    def _census(self) -> tuple[Census, Census]:
        sql = f"{_CENSUS} {self._rows.sql} GROUP BY is_candidate"
        parameters = self._rows.parameters | {"previous_share": self.rollout.previous_share}
        arms = {arm.is_candidate: arm for arm in self.store.select(_ArmCensus, sql, **parameters)}
        return arms.get(False, Census()), arms.get(True, Census())

    @property
    def _turns(self) -> float | None:
        """Requests per conversation, if conversations have ids. A shadow cannot change their length."""
        baseline = self._census[0]
        if self.rollout.in_shadow or baseline.with_id <= 0.9 * baseline.requests:
            return None
        return min(baseline.requests / baseline.clusters, MAX_TURNS)

    def _contrast(self, rows: Rows, slices: str = "''") -> dict[str, Contrasts]:
        measures = list(measures_of(self.rollout, self._turns))
        # Under heavy traffic the latest rows have not settled, so later-turn signals get an earlier window.
        later = [m for m in measures if m.key[0] in LATER_TURN] if self._windows > 1 else []
        prompt = [m for m in measures if m not in later]
        found = contrast(self.store, rows, prompt, self.rollout.in_shadow, slices)
        if later:
            settled = rows.where(SETTLED, since_ms=self._window_start_ms(SETTLED))
            for label, contrasts in contrast(self.store, settled, later, slices=slices).items():
                found[label] = found.get(label, {}) | contrasts
        return found

    def _errors_and_retries(self) -> Contrasts:
        errors = rate_measure("error")
        retries = Measure(("retry", None), f"(fallback != '' AND {CONCLUDED})", FAILED)
        found = contrast(self.store, self._rows, [errors, retries]).get("")
        return (
            {errors.key: Contrast(found[retries.key].candidate, found[errors.key].candidate)} if found else {}
        )

    def _breaker_trips(self) -> bool:
        # In the order in which they ended: failures are quick, so the latest to start would be all failures.
        rows = self._stage("exchanges FINAL").where(
            f"eligible OR ineligible_reason = '{Ineligible.BREAKER_SUSPECTS}'",
            since_ms=self._rows.parameters["since_ms"],
        )
        sql = f"""
            SELECT eligible AND {IS_CANDIDATE} AS is_candidate, fallback != '' AS fell_back,
                {CONCLUDED} AS concluded, {FAILED} AS failed, cluster
            {rows.sql} ORDER BY at_ms + latency_ms DESC LIMIT {_BREAKER_ROWS}
        """
        breaker = Breaker()
        for outcome in reversed(self.store.select(_Outcome, sql, **rows.parameters)):
            if outcome.fell_back or (outcome.is_candidate and outcome.concluded):
                breaker.candidate_answered(outcome.fell_back or outcome.failed, outcome.cluster)
            if outcome.concluded and (outcome.fell_back or not outcome.is_candidate):
                breaker.baseline_answered(outcome.failed)
        return breaker.state is BreakerState.TRIPPED

    def _judge(self) -> JudgeEvidence:
        if self.config.judge is None or self.rollout.terms.gate("judge") is None:
            return JudgeEvidence()
        in_shadow = self.rollout.in_shadow
        standing = judge_standing(self.store, Mode.PAIRWISE if in_shadow else Mode.POINTWISE, self.now_ms)
        if not (standing.may_gate and standing.series):
            return JudgeEvidence(why_not=standing.reason)
        rows = self._stage("scores FINAL").where(
            f"reason = '{'pair' if in_shadow else 'uniform'}' AND {IN_SERIES}", **vars(standing.series)
        )
        # One exchange can be scored twice, once more for a late signal.
        rows = Rows(
            f"""FROM (
                SELECT cluster, outcome, arm AS assigned_arm {rows.sql}
                ORDER BY outcome = 'unscored', judged_at_ms DESC LIMIT 1 BY exchange
            ) WHERE true""",
            rows.parameters,
        )
        tally = f"""
            SELECT countIf(outcome = 'unscored') AS unscored, count() - unscored AS scored,
                countIf(outcome = 'win') AS wins, countIf(outcome = 'loss') AS losses {rows.sql}
        """
        counts = self.store.select(dict[str, int], tally, **rows.parameters)[0]
        loses = "multiIf(outcome IN ('loss', 'fail'), 1, outcome = 'tie', 0.5, 0)"
        measure = Measure(("judge", None), "(outcome != 'unscored')", loses)
        found = contrast(self.store, rows, [measure]).get("", {}).get(measure.key)
        if found and in_shadow:
            found = Contrast(0.5, found.candidate)
        return JudgeEvidence("", found, **counts)
