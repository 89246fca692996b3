import numpy as np
import official_files as files
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from capsweep import InputError
from capsweep.data import splits as splitting
from capsweep.data.folds import fold
from capsweep.data.images import Images, ImageSet
from capsweep.data.multimnist import Pairs
from capsweep.data.novel_views import novel_views
from capsweep.data.preprocessing import Preprocessing
from capsweep.data.sampling import hold_out, stratified_order
from capsweep.data.settings import DataSettings
from capsweep.data.splits import load_splits
from capsweep.study.loading import load_study
from capsweep.study.shipped import find_study

CLASS_SIZES = st.lists(st.integers(1, 60), min_size=1, max_size=6)


@given(CLASS_SIZES, st.integers(0, 99))
def test_every_prefix_of_the_order_is_stratified(sizes, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    order = stratified_order(labels, seed)
    assert sorted(order) == list(range(len(labels)))
    assert len(set(labels[order[: len(sizes)]])) == len(sizes)
    counts = np.cumsum(np.eye(len(sizes))[labels[order]], axis=0)
    shares = counts / sizes
    assert (shares.max(1) - shares.min(1) <= 1 / min(sizes) + 1e-9).all()


@given(CLASS_SIZES, st.integers(0, 99), st.integers(1, 100), st.none() | st.integers(1, 20))
def test_holding_out_loses_no_image_splits_no_group_and_leaves_every_class(
    sizes, seed, count, kinds
):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    groups = (
        kinds
        and np.unique(
            np.random.default_rng(seed).integers(kinds, size=len(labels)), return_inverse=True
        )[1]
    )
    kept, held = hold_out(labels, count, seed, groups)
    assert sorted([*kept, *held]) == list(range(len(labels)))
    assert set(labels[kept]) == set(labels)
    if groups is None:
        assert len(held) == min(count, len(labels) - len(sizes))
    else:
        assert not set(groups[kept]) & set(groups[held])


def test_digits_splits_are_disjoint_and_cover_the_set():
    splits = load_splits(DataSettings())
    parts = [splits.train, splits.val, splits.tests["test"]]
    assert [len(part) for part in parts] == [1200, 237, 360]
    assert len({image.tobytes() for part in parts for image in part.pixels}) == 1797
    assert np.ptp(np.bincount(splits.val.labels)) <= 2


def test_validation_images_do_not_depend_on_the_other_settings():
    small = DataSettings(train_size=100, size=30, shift=0)
    everything, subset = load_splits(DataSettings()), load_splits(small)
    assert np.array_equal(everything.val.pixels, subset.val.pixels)
    assert len(subset.training(small, 0, final=True)) == 100
    assert everything.fingerprint(DataSettings()) != subset.fingerprint(small)


def test_another_split_seed_moves_validation_but_not_the_test_set():
    first, second = (load_splits(DataSettings(split_seed=seed)) for seed in (0, 1))
    assert not np.array_equal(first.val.pixels, second.val.pixels)
    assert np.array_equal(first.tests["test"].pixels, second.tests["test"].pixels)
    assert first.digest != second.digest


def test_a_subset_is_redrawn_only_if_asked_and_a_refit_is_for_final_runs():
    splits = load_splits(DataSettings())

    def drawn(seed, final=True, **more):
        images = splits.training(DataSettings(train_size=100, **more), seed, final)
        return {image.tobytes() for image in images.pixels}

    assert drawn(0) == drawn(1) == drawn(0, final=False, refit=True)
    assert drawn(0, redraw=True) == drawn(0, redraw=True) != drawn(1, redraw=True)
    assert drawn(0, refit=True) == drawn(0) | {image.tobytes() for image in splits.val.pixels}


def protocol(study, row, *overrides):
    data = load_study(find_study(study), overrides).variants[row].first_config().data
    splits = load_splits(data)
    return splits.training(data, 0, final=True), splits, data


@pytest.mark.parametrize(
    ("study", "sizes"),
    [
        ("smallnorb-azimuth", [8100, 1620, 4050, 16200]),
        ("smallnorb-elevation", [8100, 1620, 4050, 16200]),
        ("smallnorb", [24300, 4860, 24300]),
    ],
)
def test_smallnorbs_protocols_have_the_papers_sizes_and_share_no_object(tmp_path, study, sizes):
    files.write_smallnorb(tmp_path / "smallnorb", side=1)
    train, splits, _ = protocol(study, 0, f"data.root={tmp_path}")
    parts = [train, splits.val, *splits.tests.values()]
    assert [len(part) for part in parts] == sizes
    objects = [
        set(zip(p.labels, p.attributes["instance"], strict=True))
        for p in (splits.train, *parts[1:])
    ]
    assert [len(some) for some in objects[:3]] == [20, 5, 25]
    assert not (objects[0] & objects[1] or (objects[0] | objects[1]) & objects[-1])
    if "novel" in splits.tests:
        view = study.rpartition("-")[2]
        assert not set(train.attributes[view]) & set(splits.tests["novel"].attributes[view])


@pytest.mark.parametrize("has_test", [True, False])
def test_novel_validation_has_the_held_out_objects_at_views_that_nothing_trains_on(
    monkeypatch, has_test
):
    label, instance, azimuth = np.indices((2, 8, 6)).reshape(3, -1)
    pixels = np.arange(len(label), dtype="u1").reshape(-1, 1, 1, 1)
    images = Images(pixels, label, {"instance": instance, "azimuth": azimuth})
    parts = [images[np.flatnonzero(side)] for side in (instance < 6, instance >= 6)]
    source = ImageSet(["a", "b"], *(parts if has_test else [images]))
    monkeypatch.setattr(splitting, "load_image_set", lambda *_: source)
    given = {"path": "any", "group_by": ["label", "instance"], "folds": 3, "novel_val": True}
    settings = DataSettings(**given, train_where={"azimuth": [0, 1]})
    splits = load_splits(settings)

    def objects(part):
        return set(zip(part.labels, part.attributes["instance"], strict=True))

    assert not objects(splits.left_out) & objects(splits.tests["novel"])
    folds = [fold(splits.train, splits.val, settings, number)[1] for number in range(3)]
    for held in (splits.val, *folds):
        views = novel_views(splits.left_out, held)
        assert objects(views) == objects(held)
        assert sorted(views.attributes["azimuth"]) == sorted([2, 3, 4, 5] * len(objects(held)))
    plain = load_splits(settings.model_copy(update={"novel_val": False}))
    assert plain.left_out is None and plain.digest == splits.digest
    with pytest.raises(InputError, match="keeps every one of the validation objects"):
        load_splits(DataSettings(**given, train_where={"azimuth": list(range(6))}))
    with pytest.raises(InputError, match="leaves out only other classes"):
        load_splits(DataSettings(**given, train_where={"label": ["a"]}))
    with pytest.raises(ValueError, match=r"needs data\.train_where"):
        DataSettings(**given)


def test_the_other_protocols_have_the_papers_sizes_and_share_no_image(monkeypatch):
    """Each image's three pixels spell its number."""
    sizes = {"svhn": (73_257, 26_032), "affnist": (0, 320_000)}

    def numbered(name, *_):
        train, test = sizes.get(name, (60_000, 10_000))
        pixels = np.arange(train + test, dtype="<u4").view("u1").reshape(-1, 1, 2, 2)
        images = Images(pixels, np.arange(train + test) % 10)
        return ImageSet(list("0123456789"), images[:train], images[train:])

    def numbers(images):
        return set(np.ascontiguousarray(images.pixels).reshape(-1, 4).view("<u4").ravel())

    monkeypatch.setattr(splitting, "load_image_set", numbered)
    for study, row, expected in [
        ("svhn", 0, [10_000, 26_032]),
        ("svhn", 1, [20_000, 26_032]),
        ("affnist", 0, [55_000, 10_000, 320_000]),
        ("affnist", -1, [60_000, 10_000, 320_000]),
        ("multimnist", 0, [60_000, 10_000]),
    ]:
        train, splits, data = protocol(study, row)
        assert [len(part) for part in (train, *splits.tests.values())] == expected
        assert len(numbers(train)) == len(train) and not numbers(train) & numbers(
            splits.tests["test"]
        )
    assert len(Pairs(train, data.pairs, 0)) == 60_000_000
    assert len(Pairs(splits.tests["test"], data.test_pairs, 0)) == 10_000_000


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"train_where": {"azimut": [0]}}, "no attribute azimut. Did you mean azimuth"),
        (
            {"train_where": {"azimuth": [0, 30]}},
            "lists 30, which no image has. The values are 0, 20",
        ),
        ({"group_by": "label"}, "nothing can be held out for data.val_size"),
        ({"tests": ["digits"]}, "classes that the model is not trained on"),
    ],
)
def test_a_split_that_cannot_be_made_is_explained(tmp_path, settings, said):
    files.write_smallnorb(tmp_path / "smallnorb", [0], [0, 2], [0], side=1)
    with pytest.raises(InputError, match=said):
        load_splits(DataSettings(name="smallnorb", root=str(tmp_path), **settings))


def test_outliers_for_validation_are_not_those_for_the_test():
    splits = load_splits(DataSettings(ood="digits"))
    assert (len(splits.ood_val), len(splits.ood_test)) == (237, 360)
    assert not {p.tobytes() for p in splits.ood_val.pixels} & {
        p.tobytes() for p in splits.ood_test.pixels
    }
    assert splits.without_test().parts() == [splits.train, splits.val, splits.ood_val]


def test_each_image_moves_by_its_own_offset():
    images = torch.zeros(3, 2, 5, 5)
    images[:, :, 1, 1] = 1
    draws = torch.tensor([[0.0, 0, 0], [2, -1, 0], [-2, 0, 0]])
    moved = Preprocessing(2, 5, 5, shift=2).augmented(images, draws)
    assert moved[:, 1].nonzero().tolist() == [[0, 1, 1], [1, 3, 0]]
    turned = Preprocessing(2, 5, 5, rotation=180).augmented(
        images[:1], torch.tensor([[0, 0, 180.0]])
    )
    torch.testing.assert_close(turned, images[:1].flip(2, 3), atol=1e-5, rtol=0)


def test_crops_stay_inside_the_image_and_placed_images_inside_the_canvas():
    corners = torch.tensor([[1.0, 1, 0], [-1, -1, 0], [0, 0, 0]])
    norb = Preprocessing.of(DataSettings(name="smallnorb"), 2)
    pixels = torch.rand(1, 2, 48, 48).expand(3, -1, -1, -1)
    standard = (pixels[0] - pixels.mean()) / pixels[0].std(correction=0)
    expected = torch.stack([standard[:, n : n + 32, n : n + 32] for n in (0, 16, 8)])
    torch.testing.assert_close(norb.augmented(pixels, norb.shift * corners), expected)
    torch.testing.assert_close(norb.plain(pixels)[0], expected[2])

    canvas = Preprocessing.of(DataSettings(name="mnist", size=40, resize=28), 1)
    white = torch.full((3, 1, 28, 28), 255, dtype=torch.uint8)
    placed = canvas.augmented(white, canvas.shift * corners)
    assert (
        placed.sum((1, 2, 3)).tolist() == [784] * 3
        and placed[0, 0, -1, -1] == placed[1, 0, 0, 0] == 1
    )
    assert canvas.plain(torch.ones(1, 1, 40, 40), framed=True).sum() == 1600
