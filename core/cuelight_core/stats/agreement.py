"""How far a judge agrees with people, and the rates that rest on its verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp, hypot, sqrt

from cuelight_core.stats.offline import Z_95, wilson

Table = Sequence[Sequence[float]]  # Square: one rater's classes are the rows, the other's the columns.

_PSEUDO_ITEMS = 2


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


def cohens_kappa(table: Table) -> Estimate | None:
    """Agreement beyond chance. Undefined where both raters only ever name one and the same class."""
    total = sum(map(sum, table))
    if any(row[index] == total for index, row in enumerate(table)):
        return None
    value, _ = _kappa_and_error(table)
    # The large-sample error is zero at perfect agreement. A few pseudo-items keep a short run of luck
    # from looking certain, as in the Agresti-Coull interval.
    padding = _PSEUDO_ITEMS / len(table) ** 2
    centre, error = _kappa_and_error([[count + padding for count in row] for row in table])
    low, high = centre - Z_95 * error, centre + Z_95 * error
    return Estimate(value, max(min(low, value), -1.0), min(max(high, value), 1.0))


def _kappa_and_error(table: Table) -> tuple[float, float]:
    """The standard error is that of Fleiss, Cohen and Everitt (1969)."""
    total = sum(map(sum, table))
    rows = [sum(row) / total for row in table]
    columns = [sum(column) / total for column in zip(*table, strict=True)]
    observed = sum(row[index] for index, row in enumerate(table)) / total
    chance = sum(row * column for row, column in zip(rows, columns, strict=True))
    kappa = (observed - chance) / (1 - chance)
    second_moment = sum(
        count / total * ((i == j) - (columns[i] + rows[j]) * (1 - kappa)) ** 2
        for i, row in enumerate(table)
        for j, count in enumerate(row)
    )
    variance = (second_moment - (kappa - chance * (1 - kappa)) ** 2) / (total * (1 - chance) ** 2)
    return kappa, sqrt(max(variance, 0))


def clustered_rate(groups: Sequence[tuple[float, int, int]]) -> tuple[Estimate, float]:
    """A rate over items that come in clusters, and how many independent items it is worth.

    Each group is (successes in a cluster, its items, the number of such clusters).
    """
    items = sum(size * clusters for _, size, clusters in groups)
    rate = sum(successes * clusters for successes, _, clusters in groups) / items
    # What the items would be worth if those of a cluster always agreed.
    least = items**2 / sum(size**2 * clusters for _, size, clusters in groups)
    variance = (
        sum((successes - rate * size) ** 2 * clusters for successes, size, clusters in groups) / items**2
    )
    worth = min(rate * (1 - rate) / variance, items) if variance > 1e-15 else least
    return Estimate(rate, *wilson(rate * worth, worth)), worth


def corrected_pass_rate(
    judged_rate: float, answers: float, among_passes: tuple[int, int], among_fails: tuple[int, int]
) -> Estimate:
    """The rate at which people would pass answers: the judge's rate, reweighted by a labelled sample.

    Each stratum is (passed by people, labelled), among the answers that the judge passed or failed.
    """
    passes, fails = _stratum(*among_passes), _stratum(*among_fails)
    value = judged_rate * passes.value + (1 - judged_rate) * fails.value
    sampling = Z_95 * (passes.value - fails.value) * sqrt(judged_rate * (1 - judged_rate) / answers)

    def distance(pass_bound: float, fail_bound: float) -> float:
        return hypot(
            judged_rate * (pass_bound - passes.value),
            (1 - judged_rate) * (fail_bound - fails.value),
            sampling,
        )

    low, high = value - distance(passes.low, fails.low), value + distance(passes.high, fails.high)
    return Estimate(value, max(low, 0.0), min(high, 1.0))


def _stratum(passed: int, labelled: int) -> Estimate:
    return Estimate(passed / labelled if labelled else 0.5, *wilson(passed, labelled))


def length_controlled_win_rate(groups: Sequence[tuple[float, float, int]]) -> float | None:
    """The win rate that a logistic fit on length predicts for answers of equal length.

    Each group is (length gap in [-1, 1], points won, pairs); a tie is half a point.
    """
    pairs = sum(count for _, _, count in groups)
    points = sum(won for _, won, _ in groups)
    if points in (0, pairs):
        return points / pairs if pairs else None
    # Where the gap hardly varies its effect cannot be told, and this penalty keeps the raw rate.
    ridge = 0.05
    intercept = slope = 0.0
    for _ in range(50):  # Newton's method
        pull, pull_slope, weight, weight_gap, weight_gap2 = 0.0, -ridge * slope, 0.0, 0.0, ridge
        for gap, won, count in groups:
            expected = _logistic(intercept + slope * gap)
            surprise, spread = won - count * expected, count * expected * (1 - expected)
            pull, pull_slope = pull + surprise, pull_slope + surprise * gap
            weight, weight_gap = weight + spread, weight_gap + spread * gap
            weight_gap2 += spread * gap**2
        determinant = weight * weight_gap2 - weight_gap**2
        step = (weight_gap2 * pull - weight_gap * pull_slope) / determinant
        step_slope = (weight * pull_slope - weight_gap * pull) / determinant
        damping = max(hypot(step, step_slope) / 2, 1)
        intercept, slope = intercept + step / damping, slope + step_slope / damping
    return _logistic(intercept)


def _logistic(log_odds: float) -> float:
    return 1 / (1 + exp(-log_odds))
