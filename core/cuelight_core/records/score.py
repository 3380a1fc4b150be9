"""The judge's verdict on a sample."""

from enum import StrEnum

from msgspec import Struct

from cuelight_core.records.exchange import Arm
from cuelight_core.records.sample import SampleReason


class Mode(StrEnum):
    POINTWISE = "pointwise"
    PAIRWISE = "pairwise"


class Outcome(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    # A pair, as the candidate sees it.
    WIN = "win"
    TIE = "tie"
    LOSS = "loss"
    UNSCORED = "unscored"  # Never a pass, a tie or a zero.


class Score(Struct, omit_defaults=True, kw_only=True):
    """A row of `scores`, one per `Sample.id`."""

    id: str
    exchange: str
    at_ms: int  # The exchange's time.
    judged_at_ms: int
    mode: Mode
    reason: SampleReason
    outcome: Outcome
    unscored_reason: str = ""
    decided_by: str = "judge"  # Or "code", where no call was needed.
    category: str = ""
    reasoning: str = ""
    expected_behavior: str = ""
    judge_model: str = ""  # As the judge's server resolved it.
    rubric_hash: str = ""
    cost_usd: float | None = None
    tokens: int = 0
    arm: Arm
    tag: str = ""
    user: str = ""
    rollout: str = ""
    stage: int = 0
    cluster: int = 0
