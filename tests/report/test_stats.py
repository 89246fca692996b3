import math

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from capsweep.sample import Sample
from capsweep.tables import statistics
from capsweep.tables.statistics import differences, holm, margin_of, ps_of_gaps

VALUES = st.lists(
    st.integers(0, 10_000).map(lambda n: n / 100), min_size=2, max_size=9, unique=True
)


def welch(one, other, confidence=0.95):
    return differences([(one, other)], confidence)[0]


def p_of_a_gap(one, other):
    return ps_of_gaps([(one, other)])[0]


@given(VALUES, st.sampled_from([0.9, 0.95, 0.99]))
def test_the_interval_is_scipys(values, confidence):
    sample = Sample.of(values)
    expected = scipy.stats.ttest_1samp(values, 0).confidence_interval(confidence)
    margin = margin_of(sample, confidence)
    assert sample.std == pytest.approx(scipy.stats.tstd(values))
    assert (sample.mean - margin, sample.mean + margin) == pytest.approx(expected)


@given(VALUES, VALUES, st.sampled_from([0.9, 0.95]))
def test_at_equal_n_the_test_is_scipys_welch(one, other, confidence):
    one, other = one[: len(other)], other[: len(one)]
    expected = scipy.stats.ttest_ind(one, other, equal_var=False)
    gap = welch(Sample.of(one), Sample.of(other), confidence)
    assert (gap.low, gap.high) == pytest.approx(expected.confidence_interval(confidence))
    assert gap.p == pytest.approx(expected.pvalue)


@given(VALUES, VALUES)
def test_p_is_the_level_at_which_the_interval_reaches_zero(one, other):
    pair = Sample.of(one), Sample.of(other)
    gap = welch(*pair)
    assert gap.p == p_of_a_gap(*pair) == pytest.approx(welch(*pair[::-1]).p)
    assert gap.p >= scipy.stats.ttest_ind(one, other, equal_var=False).pvalue - 1e-9
    if 1e-6 < gap.p < 0.99:
        at_p = welch(*pair, confidence=1 - gap.p)
        assert at_p.high - at_p.value == pytest.approx(abs(gap.value), rel=1e-5)


def test_a_case_of_unequal_n_worked_by_hand():
    """The means' variances are 1 and 1/3; the 97.5% points on 1 and 2 degrees are as below."""
    gap = welch(Sample.of([1, 3]), Sample.of([4, 5, 6]))
    margin = (12.706**2 + 4.303**2 / 3) ** 0.5
    assert gap[:3] == pytest.approx((-3, -3 - margin, -3 + margin), abs=1e-3)
    steady = welch(Sample.of([2, 2]), Sample.of([4, 5, 6]))
    assert steady.p == pytest.approx(scipy.stats.ttest_1samp([4, 5, 6], 2).pvalue)


def test_a_case_worked_by_hand():
    """t = -3 / √(2/3) on 4 degrees of freedom, whose 97.5% point is 2.776."""
    gap = welch(Sample.of([1, 2, 3]), Sample.of([4, 5, 6]))
    assert gap == pytest.approx((-3, -5.267, -0.733, 0.0213), abs=1e-3)
    assert margin_of(Sample.of([1, 2, 3])) == pytest.approx(4.303 / 3**0.5, abs=1e-3)


@given(VALUES, st.floats(0, 100))
def test_a_single_seed_is_judged_by_the_other_sides_deviation(many, one):
    expected = scipy.stats.ttest_ind_from_stats(one, 0, 1, *Sample.of(many)[1:], len(many)).pvalue
    assert p_of_a_gap(Sample.of([one]), Sample.of(many)) == pytest.approx(expected)
    assert math.isnan(welch(Sample.of([one]), Sample.of(many)).p)


def test_seeds_that_agree_exactly():
    same, other = Sample.of([0.1] * 3), Sample.of([0.2] * 3)
    assert (same.mean, same.std, margin_of(same)) == (0.1, 0, 0)
    assert (welch(same, Sample.of([0.1] * 5)).p, welch(same, other).p) == (1, 0)
    assert math.isnan(p_of_a_gap(Sample.of([1]), Sample.of([2])))


def test_holms_correction():
    adjusted = holm([0.01, 0.04, math.nan, 0.03, 0.005])
    assert adjusted == pytest.approx([0.03, 0.06, math.nan, 0.06, 0.02], nan_ok=True)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=9))
def test_holm_keeps_the_order_and_is_never_harsher_than_bonferroni(ps):
    pairs = sorted(zip(ps, holm(ps), strict=True))
    assert [adjusted for _, adjusted in pairs] == sorted(holm(ps))
    assert all(p <= adjusted <= min(1, len(ps) * p) for p, adjusted in pairs)


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
def test_the_interval_of_a_mean_covers(seeds):
    draws = np.random.default_rng(seeds).normal(5, 0.3, (10_000, seeds)).tolist()
    covered = [abs(one.mean - 5) <= margin_of(one) for one in map(Sample.of, draws)]
    assert 0.94 <= np.mean(covered) <= 0.96


@pytest.mark.slow
@pytest.mark.parametrize(("seeds", "ratio"), [((3, 3), 1), ((3, 3), 3), ((5, 5), 5), ((10, 5), 2)])
def test_the_interval_of_a_difference_covers(seeds, ratio):
    chance = np.random.default_rng(0)
    ones = chance.normal(5, 0.1, (20_000, seeds[0])).tolist()
    others = chance.normal(3, 0.1 * ratio, (20_000, seeds[1])).tolist()
    gaps = differences(list(zip(map(Sample.of, ones), map(Sample.of, others), strict=True)))
    assert 0.94 <= np.mean([gap.low <= 2 <= gap.high for gap in gaps]) <= 0.975


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [(2, 10), (3, 5)])
def test_the_interval_covers_at_unequal_n_whichever_side_varies_more(seeds, monkeypatch):
    """Welch's covers 88% at 2 and 10. The bound is 2.6 standard errors under 95%."""
    monkeypatch.setattr(statistics, "_HALVINGS", 0)  # p plays no part
    random = np.random.default_rng(0)
    for ratio in (0.1, 1, 3, 30):
        draws = [random.normal(0, sd, (5000, n)) for n, sd in zip(seeds, (ratio, 1), strict=True)]
        sides = ([Sample.of(values) for values in side.tolist()] for side in draws)
        gaps = differences(list(zip(*sides, strict=True)))
        assert 0.942 <= np.mean([gap.low <= 0 <= gap.high for gap in gaps]) < 0.999, ratio
