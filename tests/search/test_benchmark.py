"""That the benchmark of searches is sound. Its figures are not tested."""

import numpy as np
import pytest
from helpers import ROOT


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)


def test_the_table_has_every_config_with_two_seeds():
    from benchmarks.search import real_curves

    curves = real_curves.read()
    assert len(curves) == 2 * len(real_curves.points()) >= 400
    assert all(0 < error <= 100 for curve in curves.values() for error in curve)
    assert real_curves.TABLE.stat().st_size < 10**6


def test_the_made_up_curves_start_in_the_reverse_order():
    from benchmarks.search.problems import Reversed

    problem = Reversed(task=0)
    places = np.random.default_rng(0).random((20, len(problem.space)))
    configs = [dict(zip(problem.space, place, strict=True)) for place in places]
    curves = np.array([problem.curve(config, 0) for config in configs])
    by_regret = np.argsort([problem.regret(config) for config in configs])
    assert list(np.argsort(curves[:, -1])) == list(by_regret) == list(np.argsort(-curves[:, 0]))


@pytest.mark.slow
def test_every_searcher_picks_a_config_of_the_table():
    from benchmarks.search.__main__ import searchers
    from benchmarks.search.problems import Recorded

    problem = Recorded(swapped=False)
    for name, (searcher, _) in searchers("recorded").items():
        (pick,) = searcher(problem, 0, [6])
        assert 0 <= problem.regret(pick) < 100, name
