import random

from hypothesis import example, given, settings
from hypothesis import strategies as st

from cuelight_core.routing.breaker import Breaker, BreakerState


def state_after(events):
    """Each event is (on the candidate, failed, cluster)."""
    breaker = Breaker()
    for on_candidate, failed, cluster in events:
        breaker.candidate_answered(failed, cluster) if on_candidate else breaker.baseline_answered(failed)
    return breaker.state


def trips_by_the_rule(events):
    candidate = [(at, failed, cluster) for at, (mine, failed, cluster) in enumerate(events) if mine]
    baseline = [(at, failed) for at, (mine, failed, _) in enumerate(events) if not mine]
    for end in range(1, len(candidate) + 1):
        window = candidate[max(0, end - 10) : end]
        clusters = [cluster for _, failed, cluster in window if failed]
        before, through = (sum(at < edge[0] for at, _ in baseline) for edge in (window[0], window[-1]))
        around = [failed for _, failed in baseline[max(0, before - 10) : through + 10]]
        if len(clusters) >= 9 and len(set(clusters)) >= 4 and through + 10 <= len(baseline):  # noqa: SIM102
            if sum(around) <= 0.05 * len(around):
                return True
    return False


DEAD = [(True, True, cluster) for cluster in range(9)]
HEALTHY = [(False, False, 0)] * 10


def test_it_waits_for_the_baseline_before_it_trips():
    assert state_after(DEAD + HEALTHY[1:]) is BreakerState.SUSPECTS
    assert state_after(DEAD + HEALTHY) is BreakerState.TRIPPED


def test_one_user_or_a_shared_incident_does_not_trip_it():
    assert state_after([(True, True, 1)] * 50 + HEALTHY) is BreakerState.CLOSED
    assert state_after(DEAD + [(False, True, 0)] * 2 + HEALTHY) is BreakerState.CLOSED


@settings(max_examples=1000)
@example(14354, 1.0, 0.0625)
@given(st.integers(0, 10**6), st.floats(0.7, 1), st.floats(0, 0.2))
def test_it_trips_when_the_rule_says(seed, candidate_fails, baseline_fails):
    chance = random.Random(seed)
    arms = [chance.random() < 0.4 for _ in range(70)]
    events = [
        (a, chance.random() < (candidate_fails if a else baseline_fails), chance.randrange(6)) for a in arms
    ]
    tripped = state_after(events) is BreakerState.TRIPPED
    assert tripped == trips_by_the_rule(events)
