import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsweep import InputError
from capsweep.study.loading import load_study
from capsweep.study.shipped import find_study, shipped_studies
from capsweep.study.space import Choices, Range
from capsweep.study.yaml_files import to_yaml

LAYERED = """\
model: {widths: [64, 8, 16, 16], concentration: 2}
train: {lr: 1e-3}
search:
  space:
    train.lr: {low: 1e-3, high: 1}
    model.concentration: {low: 1, high: 100, log: true}
    model.widths.2: {values: [8, 32]}
variants:
  plain: {}
  small-0.5: {model.widths: [32, 8, 8, 8], seeds: [5, 7]}
  linear:
    model: {name: "own_models:linear"}
    search: {space: {model.hidden: {low: 4, high: 16, step: 4}}}
  fixed: {search: none}
"""


def variants(path, *overrides):
    return {variant.name: variant for variant in load_study(path, overrides).variants}


def config(path, *overrides):
    (variant,) = load_study(path, overrides).variants
    return variant.first_config().flat()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("1e-2", 0.01), ("1E-2", 0.01), (".5", 0.5), ("010", 10), ("1_000", 1000), ("'3e-3'", 0.003)],
)
def test_numbers_are_read_as_typed(study_file, typed, meant):
    assert config(study_file(f"train: {{beta: {typed}}}"))["train.beta"] == meant
    assert config(study_file("seeds: 1"), f"train.beta={typed}")["train.beta"] == meant


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("{label}.{n}", "{label}.{n}"), ("'{label},{n}'", "{label},{n}"), ("none", None)],
)
def test_a_name_pattern_is_text(study_file, typed, meant):
    path = study_file("data: {path: images, name_pattern: '{n}_{label}'}")
    assert config(path, f"data.name_pattern={typed}").get("data.name_pattern") == meant


def test_counts_may_have_an_exponent_and_words_stay_words(study_file):
    text = "name: 1.10\ndata: {train_size: 1e3}\nvariants: {no: {}, 010: {model.pose_norm: no}}"
    study = load_study(study_file(text))
    assert (study.name, [variant.name for variant in study.variants]) == ("1.10", ["no", "010"])
    settings = study.variants[1].first_config().flat()
    assert (settings["data.train_size"], settings["model.pose_norm"]) == (1000, False)


@pytest.mark.parametrize(("typed", "name"), [("", "study"), ("Art 👩\u200d🎨", "Art 👩\u200d🎨")])
def test_a_name_may_be_left_empty_or_hold_any_letters(study_file, typed, name):
    assert load_study(study_file(f"name: {typed}\nseeds: 1")).name == name


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_are_read(tmp_path, encoding):
    (tmp_path / "β.yaml").write_bytes("# β\r\ntrain:\r\n  beta: 0.5\r\n".encode(encoding))
    assert config(tmp_path / "β.yaml")["train.beta"] == 0.5


def test_anchors_and_merge_keys_work(study_file):
    text = "variants:\n  a: &a {train.lr: 0.5, train.beta: 2}\n  b: {<<: *a, train.beta: 3}"
    train = variants(study_file(text))["b"].first_config().train
    assert (train.lr, train.beta) == (0.5, 3)


def test_later_wins_and_settings_reach_only_the_models_that_have_them(study_file):
    found = variants(study_file(LAYERED))
    assert list(found["plain"].space) == ["train.lr", "model.concentration", "model.widths.2"]
    assert found["plain"].config({"model.widths.2": 32}).model["widths"] == [64, 8, 32, 16]
    assert list(found["small-0.5"].space) == ["train.lr", "model.concentration"]
    assert found["small-0.5"].seeds == (5, 7)
    assert list(found["linear"].space) == ["train.lr", "model.hidden"]
    assert "widths" not in found["linear"].first_config().model
    assert found["fixed"].search is None
    assert found["fixed"].first_config().model["concentration"] == 2


def test_the_command_line_wins_over_everything(study_file):
    found = variants(
        study_file(LAYERED),
        "train.lr=0.5",
        "model.widths=4,2,2,2",
        "seeds=2",
        "variants.small-0.5.train.beta=7",
        "search.space.model.concentration.high=10",
        "variants.fixed=none",
    )
    small = found["small-0.5"]
    assert list(found) == ["plain", "small-0.5", "linear"]
    assert small.space == found["plain"].space == {"model.concentration": Range(1, 10, log=True)}
    assert (small.seeds, small.first_config().model["widths"]) == ((0, 1), [4, 2, 2, 2])
    assert (small.first_config().train.lr, small.first_config().train.beta) == (0.5, 7)


def test_a_range_takes_its_settings_type(study_file):
    text = "search: {space: {train.beta: {low: 1, high: 3}, train.epochs: {low: 1, high: 3}}}"
    (variant,) = load_study(study_file(text), ["search.space.data.shift=0,1"]).variants
    assert variant.space["train.beta"].values is None
    assert list(variant.space["train.epochs"].values) == [1, 2, 3]
    assert variant.space["data.shift"] == Choices([0, 1])


def test_a_matrix_crosses_every_variant_that_has_the_setting(study_file):
    path = study_file(
        "variants: {caps: {}, lin: {model: 'own_models:linear'}}\n"
        "matrix: {data.train_size: [100, 200], model.concentration: [1, 10]}"
    )
    found = variants(path)
    assert len(found) == 6
    assert found["lin data.train_size=200"].first_config().data.most_images == 200
    settings = found["caps data.train_size=100 model.concentration=10"].first_config().flat()
    assert (settings["data.train_size"], settings["model.concentration"]) == (100, 10)
    assert list(variants(path, "data.train_size=50", "model.concentration=3")) == ["caps", "lin"]


def test_the_model_itself_can_be_searched(study_file):
    text = "model: {hidden: 3}\nsearch: {space: {model.name: [uncertain, 'own_models:linear']}}"
    (variant,) = load_study(study_file(text)).variants
    assert variant.config({"model.name": "own_models:linear"}).model["hidden"] == 3
    assert "hidden" not in variant.config({"model.name": "uncertain"}).model


def test_a_data_root_is_relative_to_the_file(study_file):
    path = study_file("data: {root: images}")
    assert load_study(path).variants[0].first_config().data.folder == path.parent / "images"


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        LAYERED,
        "matrix: {model.widths: [[4, 2, 2, 2], [8, 2, 2, 2]]}\nseeds: [4]",
        "search: {space: {model.widths: [[4, 2, 2, 2], [8, 2, 2, 2]]}}\n"
        "variants: {a: {model.widths.1: 3}}",
        "search: {space: {model.name: [uncertain, 'own_models:linear'], model.hidden: [2, 3]}}",
        *(path.read_text(encoding="utf-8") for path in shipped_studies().values()),
    ],
    ids=["layered", "matrix", "items", "models", *shipped_studies()],
)
def test_a_filled_in_study_reads_back_as_itself(study_file, text):
    study = load_study(study_file(text))
    again = load_study(study_file(to_yaml(study.to_tree())))
    assert again.to_tree() == study.to_tree()
    for ours, theirs in zip(study.variants, again.variants, strict=True):
        assert (ours.space, ours.first_config()) == (theirs.space, theirs.first_config())


@given(st.text(min_size=1).filter(lambda text: text.isprintable() and text.strip()))
def test_any_line_of_text_can_name_a_variant(tmp_path_factory, name):
    path = tmp_path_factory.mktemp("names") / "study.yaml"
    path.write_text(to_yaml({"variants": {name: {"seeds": 2}}}), encoding="utf-8")
    assert list(variants(path)) == [name]


def test_the_default_study_comes_from_the_environment(monkeypatch):
    assert find_study(None).name == "quickstart.yaml"
    monkeypatch.setenv("CAPSWEEP_STUDY", "mnist-search")
    assert find_study(None).name == "mnist-search.yaml"


@pytest.mark.parametrize("swap", ["model=pooled_cnn", "variants.a.model.name=pooled_cnn"])
def test_the_command_line_may_swap_a_model_whose_settings_the_file_has(study_file, swap):
    path = study_file("model: {widths: [8, 4, 4, 4]}\nvariants: {a: {}}")
    (variant,) = load_study(path, [swap]).variants
    assert variant.first_config().model["name"] == "pooled_cnn"
    with pytest.raises(InputError, match=r"unknown setting model\.depth"):
        load_study(path, [swap, "model.depth=1"])
    with pytest.raises(InputError, match=r"unknown setting model\.widht"):
        load_study(study_file("model: {widht: 8}\nvariants: {a: {}}"), [swap])


def test_a_stored_search_keeps_a_default_that_two_searched_settings_decide(study_file):
    text = "search.space: {model.name: [cnn, em], train.recipe: [paper, ours]}"
    (variant,) = load_study(study_file(to_yaml(load_study(study_file(text)).to_tree()))).variants
    assert variant.config({"model.name": "em", "train.recipe": "ours"}).train.lr == 1e-2


def test_a_stored_search_of_the_subset_keeps_the_refit_of_each_choice(study_file):
    text = "data: {folds: 3}\nsearch: {space: {data.train_size: [null, 100]}}"
    (variant,) = load_study(study_file(to_yaml(load_study(study_file(text)).to_tree()))).variants
    configs = (variant.config({"data.train_size": choice}) for choice in (None, 100))
    assert [config.data.refit for config in configs] == [True, False]
