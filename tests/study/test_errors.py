import pytest

from capsweep import InputError
from capsweep.study.dict_studies import read_dict
from capsweep.study.loading import load_study
from capsweep.study.shipped import find_study

SPACE = "search:\n  space:\n    "
BOMB = "a: &a [1, 1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n"
    for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)

BAD_FILES = [
    ("", "is not a study"),
    ("- a\n- b", "is not a study"),
    ("seeds: 1\n---\nseeds: 2", ":3: a file holds one study"),
    ("train:\n\tlr: 1", ":2: not valid YAML: it has a tab"),
    ("name:\xa0a\nseeds: 1", "non-breaking space"),
    ("data:\n  name_pattern: {label}.{number}", "put the pattern in quotes"),
    ("train: {lr: 1\nseeds: 2", "not valid YAML"),
    ("a: &a {b: *a}", "refers to itself"),
    ("a: &a [1, *a]", "an alias refers to itself"),
    ("train: &a {<<: *a}", ": an alias refers to itself"),
    ("seeds: " + "[" * 60 + "]" * 60, "is nested too deeply"),
    (BOMB, "expands to more than"),
    ("trian: {lr: 1}", ":1: unknown key trian. Did you mean train?"),
    ("epochs: 3", "Did you mean train.epochs?"),
    ("train:\n  epoch: 3", ":2: unknown setting train.epoch. Did you mean train.epochs?"),
    ("model: {beta: 3}", "Did you mean train.beta?"),
    ("train:\n  lr: 1\n  lr: 2", ":3: lr is repeated; it is also at"),
    ("train: {lr: 1}\ntrain.lr: 2", ":2: train.lr is repeated"),
    ("train: 5", "should hold keys and values"),
    ("train:\n  lr: fast", ":2: train.lr is 'fast', but should be a valid number"),
    ("train:\n  lr: 0,01", "Write numbers as 10000 or 0.01"),
    ("train: {lr: 0}", "greater than 0"),
    ("train: {lr: 1e999}", "finite"),
    ("train: {epochs: 1:30}", "'1:30'"),
    ("train: {epochs: 2.5}", "train.epochs is 2.5"),
    ("train: {epochs: true}", "must be a number"),
    ("train: {batch_size: 1}", "train.batch_size is 1"),
    ("train: {lr: {low: 1, high: 2}}", "belongs under search.space"),
    ("data: {name: minst}", "Did you mean mnist?"),
    ("data:\n  size: 6", ":2: data.size 6 is too small"),
    ("data: {train_size: 5000}", "1200, which is what digits has left"),
    ("data: {val_size: 2000}", "data.val_size is 2000"),
    ("data: {shift: 20}", "half of data.size"),
    ("model: {name: uncertian}", "Did you mean uncertain?"),
    ("model: {widths: [1, 2, 3]}", "at least 4 items"),
    ("model: {widths.4: 3}", "has items 0 to 3"),
    ("model: {name: 'own_models:linear', widths: [4, 2, 2, 2]}", "unknown setting model.widths"),
    ("seeds: 0", "seeds is 0"),
    ("seeds: [1, 1]", "different seeds"),
    ("seeds: [-1]", "seeds is [-1]"),
    ("seeds: {a: 1}", "seeds.a"),
    ("name: ../up", "cannot name a folder"),
    ("name: mlflow.db", "capsweep's own files"),
    ("variants: [a, b]", "variants are names with settings"),
    ("variants: {a: {name: b}}", "unknown key name"),
    ("variants:\n  a: {}\n  b: {model.hidden: 3}", ":3: unknown setting model.hidden in variant b"),
    ("model: {name: scae, canonicalise: true}", "It is a setting of generative, which model.name"),
    ("model: vae\ntrain: {recipe: strong}", ":2: train.mixup needs labels"),
    ("variants: {a: {train.lr: 1, search.space.train.lr: [1, 2]}}", "keep one"),
    ("matrix: {train.lr: [1, 1]}", "each once"),
    ("matrix: {train.lr: [1, -1]}", "train.lr is -1"),
    ("matrix: {train.lrr: [1, 2]}", "Did you mean train.lr?"),
    ("search: {train.lr: [1, 2]}", "Did you mean search.space.train.lr?"),
    ("train: {epochs:2}", "space after the colon"),
    ("name.first: a", "unknown setting name.first"),
    ("search: {trials: 3}", "nothing to search"),
    (SPACE + "train.lr: {low: 2, high: 1}", ":3: search.space.train.lr has low 2.0 above high"),
    (SPACE + "train.beta: {low: 0, high: 1, log: true}", "must start above zero"),
    (SPACE + "train.lr: {low: -1, high: 1}", "train.lr is -1"),
    (SPACE + "train.lr: {low: 1}", "needs low and high"),
    (SPACE + "train.lr: {low: 1, hihg: 2}", "Did you mean high?"),
    (SPACE + "train.lr: {}", "needs low and high"),
    (SPACE + "train.lr: {values: []}", "has no values"),
    (SPACE + "train.lr: {values: [1, 1.0]}", "twice"),
    (SPACE + "train.lr: {values: [1], low: 1}", "not both"),
    (SPACE + "train.epochs: {low: 1, high: 4, step: 2}", "does not reach high"),
    (SPACE + "train.lrr: [1, 2]", "Did you mean train.lr?"),
    (SPACE + "lr: {low: 1, high: 2}", "Did you mean train.lr?"),
    (SPACE + "model.widths.7: [1, 2]", "has items 0 to 3"),
    (SPACE + "model.widths.1: [8, 0]", "model.widths.1 is 0"),
    (SPACE + "data.size: {low: 5, high: 30}", "data.size 5 is too small"),
    (SPACE + "data.size: [30, 20]\n    data.shift: [1, 12]", "half of data.size (20)"),
    (SPACE + "data.split_seed: [1, 2]", "same validation images"),
    (SPACE + "resources.workers: [1, 2]", "cannot be searched"),
    (SPACE + "train.lr: {low: 1, high: 2}\n  sampler: grid", "a grid needs values or a step"),
    (SPACE + "train.lr: [1, 2]\n  sampler: bayes", "'tpe', 'random' or 'grid'"),
    (SPACE + "train.lr: [1, 2]\n  objective: test_error", "never chooses anything"),
    (SPACE + "train.lr: [1, 2]\nseeds: [1000000]", "kept for the search"),
    ("resources: {workers: 4}\ntrain: {batch_size: 2}", "cannot be shared by 4 workers"),
    ("resources: {workers: 2, gpus_per_worker: 0.5}", "cannot share a GPU"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("text", "said"), BAD_FILES, ids=[said for _, said in BAD_FILES])
def test_a_bad_file_is_named_with_its_cause(study_file, text, said):
    path = study_file(text)
    with pytest.raises(InputError) as raised:
        load_study(path)
    assert str(raised.value).startswith(str(path))
    assert said in str(raised.value)


@pytest.mark.parametrize(
    ("argument", "said"),
    [
        ("seeds", "KEY=VALUE"),
        ("seeds=", "missing"),
        ("train.lr=-1", "greater than 0"),
        ("train.learning_rate=1", "unknown setting"),
        ("data.train_size=1,500", "Write numbers as 10000"),
        ("seeds=1,000", "without commas"),
        ("matrix.train.beta=0,01", "without commas"),
        ("model.widths=[1,2", "not valid YAML"),
        ("variants.other.seeds=2", "unknown variant other"),
    ],
)
def test_a_bad_override_is_named_with_its_cause(study_file, argument, said):
    with pytest.raises(InputError) as raised:
        load_study(study_file("seeds: 1"), [argument])
    assert str(raised.value).startswith(f"argument {argument}: ")
    assert said in str(raised.value)


def test_a_file_in_another_encoding_is_refused(tmp_path):
    (tmp_path / "old.yaml").write_bytes("name: café\nseeds: 1".encode("cp1252"))
    with pytest.raises(InputError, match="save it as UTF-8"):
        load_study(tmp_path / "old.yaml")


def test_a_missing_study_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean quickstart"):
        find_study("quikstart")


def test_a_dict_that_holds_itself_is_refused():
    train = {}
    train["lr"] = [train]
    with pytest.raises(InputError, match="the dict holds itself"):
        read_dict({"train": train})
