"""What a setting's declaration says: its marks, and its meaning in docs/settings.md."""

import runpy
from typing import Annotated

import pytest
from helpers import ROOT
from pydantic import Field

from capsweep.fields import Count, Mark
from capsweep.models.catalog import MODELS
from capsweep.study.configs import make_config, model_keys
from capsweep.study.train_settings import TrainSettings
from capsweep.study.variants import COMMON_KEYS

SCRIPT = runpy.run_path(str(ROOT / "scripts" / "settings_page.py"))


class Explained(TrainSettings):
    #: Above it,
    #: on two lines.
    repeats: Annotated[Count, Field(le=9)] = 2
    gain: Annotated[float, Mark.SAME_STEP] = 1.0  #: After it.
    epochs: Count = 5


class Unexplained(TrainSettings):
    first: int = 0  #: Not the next one's.
    second: int = 0  # an ordinary comment


@pytest.mark.slow
def test_the_page_is_current_and_has_every_setting():
    page = SCRIPT["PAGE"].read_text(encoding="utf-8")
    assert page == SCRIPT["page"](), "docs/settings.md is out of date; run make docs"
    keys = {*COMMON_KEYS, *(key for name in MODELS for key in model_keys(name))}
    for key in keys - {"model.name", "search.space", "search.start"}:
        section, _, name = key.rpartition(".")
        part = page.split(f"\n## `{section}`")[1].split("\n## ")[0] if section else page
        assert f"\n| `{name}` " in part, key


def test_a_new_setting_needs_a_meaning():
    rows = SCRIPT["settings"](Explained).splitlines()
    assert "| `repeats` | `2` | integer > 0, ≤ 9 | Above it, on two lines. |" in rows
    assert "| `gain` | `1.0` | number | After it. |" in rows
    assert "| `epochs` | `5` | integer > 0 | Passes over the training images. |" in rows
    with pytest.raises(ValueError, match=r"Unexplained needs a `#:` comment for second$"):
        SCRIPT["settings"](Unexplained)


def test_a_new_setting_shapes_the_step_unless_it_is_marked():
    usual = Explained.in_step(Explained().model_dump())
    assert Explained.in_step(Explained(repeats=3).model_dump()) != usual
    assert Explained.in_step(Explained(gain=2).model_dump()) == usual


@pytest.mark.parametrize(
    ("key", "one", "other", "shared"),
    [
        ("train.lr", 0.1, 0.2, True),
        ("train.weight_decay", 0.1, 0.2, False),
        ("train.mixup", 0.1, 0.2, True),
        ("train.mixup", 0, 0.2, False),
        ("data.split_seed", 1, 2, True),
        ("data.rotation", 0, 20, False),
        ("data.scale", 0.1, 0.2, True),
        ("model.concentration", 1, 10, True),
        ("model.pose_size", 3, 4, False),
    ],
)
def test_which_configs_share_a_step(key, one, other, shared):
    first, second = (make_config({key: value}).step_shape() for value in (one, other))
    assert (first == second) == shared


@pytest.mark.parametrize(
    ("settings", "same_split", "same_model"),
    [
        ({"data.root": "elsewhere"}, False, True),
        ({"data.tests.turned.rotation": 45}, False, True),
        ({"data.split_seed": 1}, False, False),
        ({"data.rotation": 10}, False, False),
        ({"data.train_size": 100}, True, False),
        ({"data.flip": True}, True, False),
    ],
)
def test_which_configs_share_splits_and_runs(settings, same_split, same_model):
    usual, changed = make_config({}), make_config(settings)
    assert (usual.data.split_key == changed.data.split_key) == same_split
    assert (usual.digest() == changed.digest()) == same_model
