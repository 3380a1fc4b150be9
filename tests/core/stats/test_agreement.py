import random
from math import exp

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cuelight_core.stats.agreement import (
    clustered_rate,
    cohens_kappa,
    corrected_pass_rate,
    length_controlled_win_rate,
)
from cuelight_core.stats.offline import wilson


def test_kappa_is_low_where_agreement_is_mostly_chance():
    assert cohens_kappa([[76, 4], [14, 6]]).value == pytest.approx(0.31, abs=0.005)


def test_kappa_is_zero_for_a_constant_rater_and_undefined_for_two():
    assert cohens_kappa([[80, 0], [20, 0]]).value == pytest.approx(0)
    assert cohens_kappa([[80, 0], [0, 0]]) is None
    assert cohens_kappa([[0, 0], [0, 0]]) is None


def test_a_few_agreeing_labels_are_not_certainty():
    assert cohens_kappa([[3, 0], [0, 3]]).low < 0.4 < cohens_kappa([[15, 0], [0, 15]]).low < 0.9


@given(st.lists(st.lists(st.integers(0, 500), min_size=3, max_size=3), min_size=3, max_size=3))
def test_kappa_lies_in_its_interval(table):
    if kappa := cohens_kappa(table):
        assert -1 <= kappa.low <= kappa.value + 1e-9
        assert kappa.value <= kappa.high <= 1


@pytest.mark.parametrize("size", [30, 100])
@pytest.mark.parametrize("shares", [(0.35, 0.15, 0.15, 0.35), (0.76, 0.04, 0.04, 0.16)])
def test_kappas_interval_covers(size, shares):
    dice, truth, covered = random.Random(1), cohens_kappa([shares[:2], shares[2:]]).value, []
    for _ in range(1000):
        cells = dice.choices(range(4), shares, k=size)
        if kappa := cohens_kappa([[cells.count(0), cells.count(1)], [cells.count(2), cells.count(3)]]):
            covered.append(kappa.low <= truth <= kappa.high)
    assert 0.92 <= sum(covered) / len(covered) <= 0.99


def test_items_that_agree_within_a_cluster_count_as_one():
    alone, _ = clustered_rate([(1, 1, 52), (0, 1, 148)])
    together, worth = clustered_rate([(10, 10, 52), (0, 10, 148)])
    assert worth == pytest.approx(200)
    for rate in (alone, together):
        assert (rate.low, rate.high) == pytest.approx(wilson(52, 200))
    assert clustered_rate([(10, 10, 3)])[1] == 3


def test_the_corrected_rate_covers_the_truth_that_a_lenient_judge_hides():
    dice, covered = random.Random(1), 0
    for _ in range(300):
        good = [dice.random() < 0.7 for _ in range(1000)]
        passed = [dice.random() < (0.97 if is_good else 0.4) for is_good in good]
        labelled = list(zip(good, passed, strict=True))[:100]
        strata = [[is_good for is_good, said in labelled if said == verdict] for verdict in (True, False)]
        rate = corrected_pass_rate(sum(passed) / 1000, 1000, *((sum(each), len(each)) for each in strata))
        covered += rate.low <= 0.7 <= rate.high
    assert 0.92 <= covered / 300 <= 0.995


def test_an_empty_stratum_could_be_anything():
    rate = corrected_pass_rate(0.5, 10**9, (10**9, 10**9), (0, 0))
    assert (rate.value, rate.low, rate.high) == pytest.approx((0.75, 0.5, 1), abs=1e-3)


def test_wins_that_length_explains_are_taken_out():
    by_length = [(gap / 10, 1000 / (1 + exp(-4 * gap / 10)), 1000) for gap in range(-1, 8)]
    assert sum(won for _, won, _ in by_length) / 9000 > 0.7
    assert length_controlled_win_rate(by_length) == pytest.approx(0.5, abs=0.005)
    assert length_controlled_win_rate([(gap / 10, 70, 100) for gap in range(5)]) == pytest.approx(0.7)
    assert length_controlled_win_rate([(0.4, 70, 100)]) == pytest.approx(0.7)
    assert length_controlled_win_rate([]) is None


@given(st.lists(st.tuples(st.floats(-1, 1), st.floats(0, 1), st.integers(1, 10**6)), min_size=1, max_size=8))
def test_the_length_controlled_rate_is_always_a_rate(draws):
    groups = [(round(gap, 2), round(2 * share * count) / 2, count) for gap, share, count in draws]
    assert 0 <= length_controlled_win_rate(groups) <= 1
