"""The rollout: stages, gates and approvals."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat

from cuelight_core.config.section import Rate, Section


class RolloutConfig(Section):
    """How a candidate reaches users. A restart resumes the rollout."""

    candidate: str | None = None
    """The candidate to roll out. It starts by itself only if its content has never run."""
    stages: tuple[Literal["shadow"] | float, ...] = ("shadow", 5, 50, 100)
    """`"shadow"`, then rising percentages of conversations."""
    shadow_rate: Rate = 0.1
    """The share of conversations to mirror in the shadow stage."""
    approval: Literal["judge", "auto", "manual"] = "judge"
    """Who lets the candidate reach users."""
    min_stage_seconds: NonNegativeFloat = 600
    """The least time in each stage."""
    check_seconds: PositiveFloat = 5
    """How often the gates are checked."""
    settle_seconds: NonNegativeFloat = 300
    """How long an answer waits for later-turn signals before they are counted."""
