"""maj@k: whether the commonest answer of k attempts passes."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from statistics import fmean

from cuelight_judge.checks import vote
from cuelight_judge.evaluation.attempt import CaseResult, Result

Vote = tuple[Hashable, bool]  # What an attempt answered, and whether it passed.


def majority_at_each_k(result: CaseResult) -> list[float]:
    """For k from 1 to the number of graded attempts."""
    if result.passes in (0, len(result.graded)):
        return [float(bool(result.passes))] * len(result.graded)
    votes = [
        (attempt.answer and vote(result.case, attempt.answer), attempt.result is Result.PASS)
        for attempt in result.graded
    ]
    # The mean over each k consecutive runs, taken in a ring so that every run weighs the same.
    rings = (running_majority(votes[start:] + votes[:start]) for start in range(len(votes)))
    return [fmean(at_k) for at_k in zip(*rings, strict=True)]


def running_majority(votes: Sequence[Vote]) -> Iterator[float]:
    """After each vote, the share of passes among those for the commonest answer. A tie is shared out."""
    counts, passes = Counter[Hashable](), Counter[Hashable]()
    most = leading = leading_passes = 0
    for answer, passed in votes:
        counts[answer] += 1
        passes[answer] += passed
        if counts[answer] > most:
            most, leading, leading_passes = counts[answer], 0, 0
        if counts[answer] == most:
            leading, leading_passes = leading + most, leading_passes + passes[answer]
        yield leading_passes / leading
