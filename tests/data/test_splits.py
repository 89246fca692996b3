import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from capsweep.data.images import stratified_order
from capsweep.data.settings import DataSettings
from capsweep.data.splits import load_splits
from capsweep.data.transforms import prepare, translate


@given(st.lists(st.integers(1, 60), min_size=1, max_size=6), st.integers(0, 99))
def test_every_prefix_of_the_order_is_stratified(sizes, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    order = stratified_order(labels, seed)
    assert sorted(order) == list(range(len(labels)))
    assert len(set(labels[order[: len(sizes)]])) == len(sizes)
    counts = np.cumsum(np.eye(len(sizes))[labels[order]], axis=0)
    shares = counts / sizes
    assert (shares.max(1) - shares.min(1) <= 1 / min(sizes) + 1e-9).all()


def test_digits_splits_are_disjoint_and_cover_the_set():
    splits = load_splits(DataSettings())
    parts = [splits.train, splits.val, splits.test]
    assert [len(part) for part in parts] == [1200, 237, 360]
    assert len({image.tobytes() for part in parts for image in part.pixels}) == 1797
    assert np.ptp(np.bincount(splits.val.labels)) <= 2


def test_validation_images_do_not_depend_on_the_other_settings():
    small = DataSettings(train_size=100, size=30, shift=0)
    everything, subset = load_splits(DataSettings()), load_splits(small)
    assert np.array_equal(everything.val.pixels, subset.val.pixels)
    assert small.images == 100
    assert everything.fingerprint(DataSettings()) != subset.fingerprint(small)


def test_another_split_seed_moves_validation_but_not_the_test_set():
    first, second = (load_splits(DataSettings(split_seed=seed)) for seed in (0, 1))
    assert not np.array_equal(first.val.pixels, second.val.pixels)
    assert np.array_equal(first.test.pixels, second.test.pixels)
    assert first.digest != second.digest


def test_each_image_moves_by_its_own_offset():
    images = torch.zeros(3, 2, 5, 5)
    images[:, :, 1, 1] = 1
    moved = translate(images, torch.tensor([[0, 0], [2, -1], [-2, 0]]), limit=2)
    assert moved[:, 1].nonzero().tolist() == [[0, 1, 1], [1, 3, 0]]


def test_bytes_become_floats_at_the_models_size():
    prepared = prepare(torch.full((1, 1, 8, 8), 255, dtype=torch.uint8), 24)
    torch.testing.assert_close(prepared, torch.ones(1, 1, 24, 24))
