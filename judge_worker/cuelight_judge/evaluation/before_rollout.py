"""The regression set as a rollout's first gate."""

import asyncio
from typing import NamedTuple

from cuelight_core.cases import read_cases
from cuelight_core.config import Config
from cuelight_core.errors import UserError
from cuelight_core.routing.plan import Patch
from cuelight_judge.evaluation.evaluate import NothingToRun, Progress, Settings, evaluate
from cuelight_judge.evaluation.gate import Gate
from cuelight_judge.evaluation.target import choose_target

_NAMED = 10


class Clearance(NamedTuple):
    passed: bool | None  # `None` where the set could not be run, which clears nothing.
    reason: str


async def evaluate_candidate(config: Config, patch: Patch) -> Clearance:
    """Runs the cases that guard. Open ones cannot fail the gate, so they are not paid for."""
    try:
        cases = await asyncio.to_thread(read_cases, config.regressions.path)
        if not (guards := [case for case in cases if not case.is_open]):
            return Clearance(True, "the regression set has no fixed case yet")
        target = choose_target(config, patch=patch)
        findings = (await evaluate(guards, target, config, Settings(), Progress())).findings
    except NothingToRun:
        return Clearance(True, "the regression set has no case for the traffic that this candidate matches")
    except UserError as error:
        return Clearance(None, f"the regression set could not be run: {error}")
    named = f" ({', '.join(findings.regressions[:_NAMED])})" if findings.regressions else ""
    passed = None if findings.gate is Gate.UNDECIDED else findings.gate is Gate.PASSED
    return Clearance(passed, f"the regression set: {findings.reason}{named}")
