"""Folds from the cache are scikit-learn's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from capsweep.data import stratifying
from capsweep.data.stratifying import stratified_folds

LABELS = np.arange(60) % 3
GROUPS = np.arange(60) // 4


def as_lists(divisions):
    return [(kept.tolist(), held.tolist()) for kept, held in divisions]


@settings(max_examples=25)
@given(st.integers(2, 5), st.integers(0, 3), st.integers(0, 2), st.booleans())
def test_they_are_scikit_learns_whatever_was_cached_before(folds, seed, order, grouped):
    labels = np.random.default_rng(order).permutation(LABELS)
    if grouped:
        renumbered = np.random.RandomState(seed).permutation(15)[GROUPS]
        expected = as_lists(StratifiedGroupKFold(folds).split(labels, labels, renumbered))
    else:
        expected = as_lists(StratifiedKFold(folds).split(labels, labels))
    for _ in range(2):
        found = stratified_folds(labels, GROUPS if grouped else None, folds, seed)
        assert as_lists(found) == expected


def test_they_are_drawn_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    first = as_lists(stratified_folds(LABELS, GROUPS, 3, 0))
    monkeypatch.setattr(stratifying, "_drawn", lambda *_: pytest.fail("drawn again"))
    assert as_lists(stratified_folds(LABELS, GROUPS, 3, 0)) == first


def test_a_damaged_or_unusable_cache_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    first = as_lists(stratified_folds(LABELS, None, 3, 0))
    (file,) = tmp_path.glob("capsweep/folds/*")
    whole = file.read_bytes()
    damaged = [whole[:length] for length in (0, 3, len(whole) // 2)]
    for place in range(len(whole)):
        damaged.append(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
    for content in damaged:
        file.write_bytes(content)
        assert as_lists(stratified_folds(LABELS, None, 3, 0)) == first
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))
    assert as_lists(stratified_folds(LABELS, None, 3, 0)) == first
