"""`capsweep run FOLDER`, and the recipe of a study that names none."""

import shlex
import shutil

import numpy as np
import pytest
import torch
from helpers import command
from hypothesis import given, settings
from hypothesis import strategies as st
from pictures import png, two_classes, write

import capsweep
from capsweep.data.splits import load_splits
from capsweep.models import build
from capsweep.study.from_images import study_of_images
from capsweep.study.loading import load_study
from capsweep.study.yaml_files import to_yaml

QUICK = ["--debug", "seeds=2", "train.epochs=1", "resources.gpus_per_worker=0"]


def config_of(study, *overrides):
    return load_study(study, overrides).variants[0].first_config()


def test_a_study_that_names_no_recipe_gets_the_general_one():
    config = config_of({})
    assert (config.model["stem"], config.model["concentration"]) == ("fitted", 10)
    assert (config.train.optimizer, config.train.weight_decay) == ("muon", 0.1)
    bare = config_of({}, "train.recipe=none")
    assert (bare.model["stem"], bare.model["concentration"]) == ("conv", 1)
    assert (bare.train.optimizer, bare.train.weight_decay) == ("adam", 0)


@pytest.mark.parametrize(
    ("override", "key", "value"),
    [
        ("train.optimizer=sgd", "train.weight_decay", 0),
        ("train.optimizer=adam", "train.weight_decay", 0),
        ("train.optimizer=adamw", "train.weight_decay", 0.1),
        ("model.weight_posterior=gaussian", "model.stem", "conv"),
        ("model=dynamic_authors", "train.optimizer", "adam"),
        ("model=vae", "train.optimizer", "adam"),
        ("model=cnn", "train.optimizer", "adam"),
        ("model=own_models:linear", "train.optimizer", "adam"),
        ("model=pooled_cnn", "train.optimizer", "muon"),
    ],
)
def test_the_general_recipe_gives_way(override, key, value):
    assert config_of({}, override).flat()[key] == value


def test_a_written_study_keeps_each_optimisers_own_decay(study_file):
    study = load_study({"search": {"space": {"train.optimizer": ["muon", "sgd"]}}})
    (again,) = load_study(study_file(to_yaml(study.to_tree()))).variants
    assert again.config({"train.optimizer": "muon"}).train.weight_decay == 0.1
    assert again.config({"train.optimizer": "sgd"}).train.weight_decay == 0


def test_a_written_study_from_before_recipes_gets_none():
    tree = load_study({"train": {"recipe": None}}).to_tree()
    del tree["train"]["recipe"], tree["model"]["stem"]
    assert config_of(tree).model["stem"] == "conv"


@settings(max_examples=12)
@given(st.integers(7, 400), st.integers(7, 400), st.sampled_from([0, 1, 2]))
def test_a_fitted_stem_leaves_a_small_grid_that_the_capsules_fit(height, width, depth):
    model = {"stem": "fitted", "widths": [4, 2, 2, 2], "depth": depth}
    with torch.device("meta"):
        net = build("uncertain", channels=3, size=(height, width), classes=2, **model)
        maps = net.primary.stem(torch.empty(2, 3, height, width))
    needed = 7 if depth == 2 else 4
    assert maps.shape[1:] == (4, *net.primary.grid)
    assert needed <= min(net.primary.grid) <= 2 * needed - 2


@pytest.mark.parametrize(
    ("width", "height", "size"), [(48, 48, 48), (640, 480, [111, 148]), (12, 8, [16, 24])]
)
def test_the_size_follows_the_images(tmp_path, width, height, size):
    files = {f"{label}/{n}.png": png(n, size=(width, height)) for label in "ab" for n in range(2)}
    chosen = study_of_images(write(tmp_path / "scans", files), [])
    assert chosen.tree["name"] == "scans" and chosen.tree["data"]["size"] == size
    assert chosen.tree["data"]["flip"] and "class_weights" not in chosen.tree["train"]


def test_a_large_grey_unbalanced_set(tmp_path):
    images = np.zeros((20_000, 16, 16), np.uint8)
    np.savez(tmp_path / "cells.npz", images=images, labels=np.arange(20_000) % 10 == 0)
    tree = study_of_images(tmp_path / "cells.npz", []).tree
    assert tree["train"] == {"epochs": 10, "batch_size": 128, "class_weights": "balanced"}
    assert not tree["data"]["flip"] and "test_sensitivity" in tree["table"]["metrics"]


def test_arguments_say_how_to_read_the_images_and_are_kept(tmp_path):
    files = {f"{label}.{n}.png": png(n) for label in ("cat", "dog") for n in range(3)}
    arguments = ["data.name_pattern={label}.{number}", "data.size=64", "seeds=5"]
    chosen = study_of_images(write(tmp_path / "pets", files), arguments)
    assert "pets.yaml seeds=5 --out" in chosen.save(tmp_path)
    capsules, cnn = (row.first_config() for row in load_study(tmp_path / "pets.yaml").variants)
    assert (capsules.data.name_pattern, capsules.data.size) == ("{label}.{number}", 64)
    assert len(cnn.model["downsample"]) == 4


def test_the_suggested_stem_gets_larger_images_of_the_same_pixels(tmp_path):
    folder = write(tmp_path / "pets", two_classes())
    (suggestion,) = study_of_images(folder, []).suggestions(tmp_path)
    arguments = shlex.split(suggestion.partition("capsweep run ")[2])[1:3]
    chosen = study_of_images(folder, arguments)
    study = load_study(chosen.tree, arguments)
    capsules, cnn = (row.first_config() for row in study.variants)
    assert study.name == "pets-pretrained" and capsules.model["stem"] == "timm:resnet18"
    assert capsules.data.size == [112, 133]
    assert load_splits(capsules.data).digest == load_splits(cnn.data).digest
    assert (capsules.train.epochs, cnn.train.epochs) == (20, 100)
    assert not chosen.suggestions(tmp_path)


@pytest.mark.slow
def test_a_folder_gives_a_table_and_a_study_to_edit(tmp_path, out, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.make_archive("my pets", "zip", write(tmp_path / "pictures", two_classes()))
    file = out / "my pets.yaml"
    command(capsys, "run", "my pets.zip", "--dry-run", *QUICK)
    assert not file.exists()

    said = command(capsys, "run", "my pets.zip", *QUICK, stream="err")
    assert "capsweep run 'results/my pets.yaml' seeds=2" in said and "model.stem=timm:" in said
    table = capsweep.load_table(out / "my pets")
    assert list(table.config) == ["Capsules", "CNN"] and list(table.n) == [2, 2]
    command(capsys, "run", file, *QUICK)
    assert capsweep.load_table(out / "my pets").equals(table)

    edited = file.read_text().replace("flip: true", "flip: false")
    file.write_text(edited)
    assert "is left as it is" in command(capsys, "run", "my pets.zip", *QUICK, stream="err")
    assert file.read_text() == edited


def test_results_are_never_written_among_the_images(tmp_path, monkeypatch, capsys):
    folder = write(tmp_path / "pets", two_classes())
    before = sorted(folder.rglob("*"))
    for here, arguments in ((tmp_path, ["pets", "--out", "."]), (folder, ["."])):
        monkeypatch.chdir(here)
        assert "--out" in command(capsys, "run", *arguments, *QUICK, status=2, stream="err")
    assert sorted(folder.rglob("*")) == before
