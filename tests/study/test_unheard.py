"""Nothing that a user wrote is ignored in silence."""

import re

import pytest
from helpers import ROOT, command
from hypothesis import given
from hypothesis import strategies as st

from capsweep import InputError
from capsweep.errors import nearest
from capsweep.study.configs import RECIPES, model_keys
from capsweep.study.loading import load_study
from capsweep.study.shipped import shipped_studies
from capsweep.study.variants import COMMON_KEYS
from capsweep.study.yaml_files import to_yaml
from capsweep.sweep.request import make_request

KEYS = (*COMMON_KEYS, *model_keys("uncertain"))
QUOTED = "table: {published: [{source: s, config: a, %s}]}"
IN_VAIN = [
    (
        "table: {metrics: tset_error}",
        "tset_error, which no run will have. Did you mean test_error?",
    ),
    ("table: {sort: -tets_accuracy}", "Did you mean test_accuracy?"),
    ("table: {where: {validation_loss.max: 1}}", "Did you mean val_loss?"),
    ("table: {labels: {novel_error: New}}", "Its sets are test, val."),
    ("table: {accuracy: true, labels: {test_error: A}}", "the table shows test_accuracy"),
    ("table: {labels: {test_accuracy: A}}", "the table shows test_error"),
    (QUOTED % "tset_error: 1", "published tset_error. Did you mean test_error?"),
    (QUOTED % "test_error: 1, data.trian_size: 9", "Did you mean data.train_size?"),
]
REFUSED = [
    ("data: {folds: 3}", "data.folds has no effect without a search"),
    ("model: cnn\ntrain: {beta: 3}", "train.beta has no effect without a model with a KL"),
    ("model: 'own_models:linear'\nsearch: {space: {train.beta: [1, 2]}}", "a model with a KL"),
    ("model: {prior: uniform}\nmatrix: {model.concentration: [1, 9]}", "other than uniform"),
    ("model: {depth: 0}\nsearch: {space: {model.widths.2: [4, 8]}}", "a larger model.depth"),
    ("model: em\ntrain: {eval_samples: 5}", "a model with a posterior"),
    ("data: {white: 16}", "data.white has no effect without images of your own"),
    ("data:\n  tests:\n    mnist:", ":3: data.tests.mnist has no value"),
    ("matrix:\n  train.lr:", ":2: matrix.train.lr has no value"),
    ("train: {check_every: 5}", "no effect without train.target_error"),
    ("search: {space: {train.beta_ramp: [0.1, 1]}}", "no effect without a train.beta_schedule"),
    ("data: {brightness: 1}\nmodel: {input_norm: true}", "no effect without model.input_norm"),
    ("data: {contrast: 0.5}\nmodel: {input_norm: true}", "no effect without model.input_norm"),
    ("model: {concentration: 3}\nmatrix: {train.recipe: [paper, ours]}", "ours changes nothing"),
    (
        "data: {match_on_test: true}\nsearch: {space: {train.target_error: [5, 9]}}",
        "as no trial is",
    ),
    ("model: {name: self_routing_authors, matrix_init: identity}", "has no matrices"),
    ("model: {name: self_routing, depth: 0, matrix_init: identity}", "without a model.depth"),
    ("data: {redraw: true}", "no effect without data.train_size"),
    ("variants: {a: {train.lr: 1}}\nmatrix: {train.lr: [2, 3]}", "matrix replaces train.lr"),
    ("variants: {a: {search.trials: 2}, b: {search.space.train.lr: [1, 2]}}", "a has no space"),
]
HEARD = [
    "data: {tests: {turned: {rotation: 9}}}\ntable: {metrics: turned_accuracy, sort: seconds}",
    "variants: {margin_loss: {}}\ntable: {labels: {margin_loss: Margin}}",
    "train: {beta_ramp: 0.1}\nsearch: {space: {train.beta_schedule: [constant, linear]}}",
    "table: {metrics: train_error, sort: train_accuracy}",
    "variants: {a, b}",
    "data: {folds: 3}\nvariants: {a: {search.space.train.lr: [1, 2]}, b: {}}",
    "train: {beta: 3}\nvariants: {a: {model: cnn}, b: {}}",
    "model: {name: cnn}\ntrain: {beta: 1}",
    "model: {prior: uniform}\ntrain: {recipe: strong}",
    "model: {name: self_routing, matrix_init: identity}",
    "model: {name: self_routing_authors, matrix_init: identity, reconstruction: 0.1}",
    "model: {depth: 0, matrix_init: identity}",
    "model: {concentration: 3}\ntrain: {recipe: ours}",
    "train: {lr: 0.1}\nvariants: {a: {train.recipe: paper}, b: {model: cnn, train.recipe: ours}}",
    QUOTED % "affnist_error: 1",
]


@pytest.mark.parametrize(("text", "said"), IN_VAIN, ids=[said for _, said in IN_VAIN])
def test_a_metric_that_no_run_will_have_gets_a_warning(study_file, capsys, text, said):
    assert load_study(study_file(text)).variants
    (warning,) = capsys.readouterr().err.splitlines()
    assert warning.startswith("Warning: ") and said in warning


def asked(path, *overrides):
    return make_request(path, overrides, path.parent, None, None, False, True, True)


@pytest.mark.parametrize(("text", "said"), REFUSED, ids=[said for _, said in REFUSED])
def test_a_setting_that_no_row_uses_is_refused(study_file, text, said):
    with pytest.raises(InputError, match=re.escape(said)):
        asked(study_file(text))


def test_a_file_may_keep_what_an_argument_leaves_idle(study_file):
    path = study_file("data: {folds: 3}\nsearch: {space: {train.beta: [1, 2], train.lr: [1, 2]}}")
    assert asked(path, "model=cnn") and asked(path, "search=none")
    with pytest.raises(InputError, match=r"argument train\.beta=3: train\.beta has no effect"):
        asked(path, "model=cnn", "train.beta=3")


@pytest.mark.parametrize("model", ["uncertain", "pooled_cnn"])
@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(
    "key", ["train.recipe", "matrix.train.recipe", "search.space.train.recipe"]
)
def test_a_recipe_over_a_stored_study_is_refused(study_file, model, recipe, key):
    study = load_study(study_file(f"model: {model}\ntrain: {{recipe: strong}}"))
    stored = study_file(to_yaml(study.to_tree()))
    assert asked(stored)
    with pytest.raises(InputError, match=f"the recipe {recipe} changes nothing"):
        asked(stored, f"{key}={recipe}" + "," * (key != "train.recipe"))


@pytest.mark.slow
def test_what_is_used_gets_none(study_file, capsys):
    for path in (*map(study_file, HEARD), *shipped_studies().values()):
        study = load_study(path)
        assert not capsys.readouterr().err and not study.in_vain, path.read_text()


@pytest.mark.slow
def test_the_files_that_capsweep_wrote_have_nothing_in_vain(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/stored/format-2")
    written = [*ROOT.glob("results/published/*/*.yaml"), *ROOT.glob("tests/stored/**/best.yaml")]
    assert len(written) > 20
    for path in written:
        assert not load_study(path).in_vain, path


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("data: {train_where: {azimuth: 0, 20}}", "20 has no value. .* a list in"),
        ("data: {tests: {mnist, affnist}}", "mnist has no value"),
        ("table: {labels: {cnn: CNN, plain}}", "quote text that has a comma"),
        ("table: {labels: {cnn:CNN}}", "space after the colon"),
    ],
)
def test_what_follows_a_comma_in_braces_is_not_dropped(study_file, text, said):
    with pytest.raises(InputError, match=said):
        load_study(study_file(text))


@pytest.mark.parametrize(
    ("section", "status"),
    [
        ("metrics: tset_error", 0),
        ("sort: tset_error", 0),
        ("labels: {tset_error: A}", 0),
        ("published: [{source: s, config: b, tset_error: 1}]", 0),
        ("where: {tset_error.max: 5}", 2),
    ],
)
def test_a_table_tells_of_a_metric_that_no_run_has(tmp_path, capsys, section, status):
    (tmp_path / "runs.csv").write_text("config,seed,stage,status,test_error\na,0,final,done,1\n")
    (tmp_path / "study.yaml").write_text(f"table: {{{section}}}")
    said = command(capsys, "table", tmp_path, "--format", "csv", status=status, stream="err")
    assert "tset_error" in said and "Did you mean test_error?" in said


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("flip", "data.flip"),
        ("train.flip", "data.flip"),
        ("data.horizontal_flip", "data.flip"),
        ("train.learning_rate", "train.lr"),
        ("train.num_epochs", "train.epochs"),
        ("train.batchSize", "train.batch_size"),
        ("data.size_train", "data.train_size"),
        ("train.size", "data.train_size"),
        ("data.validation_size", "data.val_size"),
        ("data.standardize", "data.standardise"),
        ("search.n_trails", "search.trials"),
        ("train.seed", "seeds"),
    ],
)
def test_a_name_near_in_meaning_is_offered(typed, meant):
    assert meant in nearest(typed, KEYS) and len(nearest(typed, KEYS)) < 3


@pytest.mark.parametrize(
    ("typed", "other"),
    [
        ("data.flip", "data.refit"),
        ("train.clip", "data.flip"),
        ("data.crop", "data.root"),
        ("data.shape", "data.shear"),
        ("train.momentum", "train.mixup"),
        ("model.step", "model.stem"),
        ("data.test_size", "data.val_size"),
        ("test_error", "val_error"),
        ("kmnist", "mnist"),
        ("cifar100", "cifar10"),
        ("rnn", "cnn"),
        ("mine.yaml", "yours.yaml"),
    ],
)
def test_another_word_is_not_offered(typed, other):
    assert nearest(typed, [other]) == []


@given(st.sampled_from([key for key in KEYS if len(key.rpartition(".")[2]) > 4]), st.data())
def test_a_dropped_letter_is_always_found(key, data):
    place = data.draw(st.integers(key.rfind(".") + 2, len(key) - 1))
    if not key[place].isdigit() and key[place - 1] != "_":
        assert key in nearest(key[:place] + key[place + 1 :], KEYS)
