"""AUC, average precision, sensitivity and specificity; the positive class; and the threshold."""

import numpy as np
import pandas as pd
import pytest
from helpers import LINEAR, records
from scans import STUDY, write_scans
from sklearn import metrics

import capsweep
from capsweep.data.images import Images, ImageSet
from capsweep.data.positive import positive_class
from capsweep.data.splits import load_splits
from capsweep.errors import InputError
from capsweep.evaluation.class_metrics import choose_threshold, measure, summary
from capsweep.records.folder import StudyFolder
from capsweep.study.configs import make_config
from capsweep.tracking import writer
from capsweep.training.run import Run


@pytest.fixture
def trained(monkeypatch):
    """The seed of each epoch that is trained. MLflow is left out."""
    seeds, train_epoch = [], Run.train_epoch
    monkeypatch.setattr(Run, "train_epoch", lambda run: (seeds.append(run.seed), train_epoch(run)))
    monkeypatch.setattr(writer.Experiment, "write", lambda *_: iter(()))
    return seeds


@pytest.fixture
def study(tmp_path, study_file):
    write_scans(tmp_path / "scans.npz")
    return study_file(STUDY.format(path=tmp_path / "scans.npz"))


def two(scores):
    return np.stack([1 - np.array(scores), scores], 1)


@pytest.mark.parametrize(
    ("classes", "labels", "given", "expected"),
    [
        (["0", "1"], [1, 1, 0], None, 1),
        (["NORMAL", "PNEUMONIA"], [1, 1, 0], None, 1),
        (["cracked", "not_cracked"], [0, 0, 1], None, 0),
        (["cat", "dog"], [0, 1, 1], None, 0),
        (["cat", "dog"], [0, 1], None, 1),
        (["cat", "dog"], [0, 1, 1], "Dog", 1),
        (["a", "b", "c"], [0, 1, 2], None, None),
        (["0", "1", "2"], [0, 1, 2], 2, 2),
    ],
)
def test_which_class_is_positive(classes, labels, given, expected):
    source = ImageSet(classes, Images(np.zeros((len(labels), 1, 1, 1)), np.array(labels)))
    assert positive_class(source, make_config({"data.positive": given}).data) == expected


def test_a_positive_class_must_exist():
    with pytest.raises(InputError, match=r"data\.positive is ten, which is no class"):
        load_splits(make_config({"data.positive": "ten"}).data)


@pytest.mark.parametrize(
    ("labels", "scores", "expected"),
    [
        ([0, 0, 1, 1], [0.1, 0.2, 0.3, 0.4], 0.25),
        ([0, 1, 0, 1], [0.1, 0.2, 0.5, 0.7], 0.6),  # 0.15 is as good, and further from a half
        ([0, 0, 0], [0.1, 0.2, 0.3], 0.5),
        ([0, 1], [0.3, 0.3], 0.5),
        ([1, 0], [0.1, 0.2], 0.5),
    ],
)
def test_the_threshold_lies_between_two_images(labels, scores, expected):
    assert choose_threshold(np.array(labels), two(scores), 1) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_no_threshold_has_a_higher_sum(seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(40) % 4 == 0
    scores = (0.3 * labels + 0.6 * rng.random(40)).round(1)

    def total(cut):
        return (scores[labels] >= cut).mean() + (scores[~labels] < cut).mean()

    chosen = choose_threshold(labels.astype(int), two(scores), 1)
    assert total(chosen) == pytest.approx(max(map(total, scores)))


def test_without_a_positive_class_the_metrics_are_means_over_the_classes():
    rng = np.random.default_rng(0)
    labels, probabilities = np.arange(60) % 3, rng.dirichlet(np.ones(3), 60)
    found = summary(measure(labels, probabilities, "abc", None, None))
    tables = metrics.multilabel_confusion_matrix(labels, probabilities.argmax(1))
    expected = {
        "auc": metrics.roc_auc_score(labels, probabilities, multi_class="ovr"),
        "average_precision": metrics.average_precision_score(np.eye(3)[labels], probabilities),
        "sensitivity": metrics.recall_score(labels, probabilities.argmax(1), average="macro"),
        "specificity": (tables[:, 0, 0] / tables[:, 0].sum(1)).mean(),
    }
    assert found == pytest.approx({kind: 100 * share for kind, share in expected.items()})


def test_a_set_of_one_class_has_only_what_can_be_measured():
    assert summary(measure(np.array([1, 1]), two([0.2, 0.9]), "ab", 1, 0.5)) == {"sensitivity": 50}


@pytest.mark.slow
def test_scores_follow_from_the_predictions_and_the_validation_images(study, out, trained):
    results = capsweep.run(study, out, debug=True)
    assert "test_sensitivity" in repr(results) and "is affected; sensitivity" in repr(results)
    run = records(results.folder)[0]
    saved = pd.read_parquet(StudyFolder(results.folder).predictions(run)["test"])
    is_ill, scores = saved.label == "affected", saved.probability_affected
    assert saved.groupby("patient").object_number.nunique().eq(1).all()
    called = scores >= run.scores["threshold"]
    assert list(called) == list(saved.thresholded == "affected")
    expected = {
        "test_auc": metrics.roc_auc_score(is_ill, scores),
        "test_average_precision": metrics.average_precision_score(is_ill, scores),
        "test_sensitivity": called[is_ill].mean(),
        "test_specificity": 1 - called[~is_ill].mean(),
    }
    assert {key: run.scores[key] / 100 for key in expected} == pytest.approx(expected)
    by_class = pd.read_csv(results.folder / "classes.csv").set_index("class")
    assert by_class.sensitivity_mean["healthy"] == pytest.approx(
        results.table.test_specificity_mean[0]
    )

    trained.clear()
    other = capsweep.run(study, out, overrides=["data.positive=healthy"], debug=True)
    assert not trained and "is healthy; sensitivity" in repr(other)
    assert list(other.runs.test_sensitivity) == pytest.approx(list(results.runs.test_specificity))
    assert list(other.runs.threshold) == pytest.approx(list(1 - results.runs.threshold))
    assert capsweep.run(study, out, debug=True).table.equals(results.table) and not trained


@pytest.mark.slow
def test_a_refitted_model_has_no_threshold_of_its_own(study, out, trained):
    results = capsweep.run(study, out, overrides=["data.refit=true", "seeds=1"], debug=True)
    assert list(results.runs.threshold) == [0.5] and "val_auc" not in results.runs
    assert "at a probability of 0.5" in results.table.positive_note[0]


@pytest.mark.slow
@pytest.mark.parametrize(("objective", "trains"), [("val_auc", False), ("val_sensitivity", True)])
def test_another_positive_class_repeats_only_a_search_for_it(
    study, out, trained, objective, trains
):
    search = [f"search.objective={objective}", "search.space.train.lr=0.001,0.1", "seeds=1"]
    search += ["search.finalists=0"]
    runs = capsweep.run(study, out, overrides=search, debug=True).runs
    trials = runs[(runs.stage == "search") & (runs.status == "done")]
    assert trials[objective].between(0, 100).all() and len(trials)
    trained.clear()
    again = capsweep.run(study, out, overrides=[*search, "data.positive=healthy"], debug=True).runs
    assert bool(trained) == trains
    assert again[again.stage == "search"].val_sensitivity.notna().any() == trains


@pytest.mark.slow
def test_a_metric_of_the_users_keeps_its_name(study_file, out, trained, tmp_path, monkeypatch):
    (tmp_path / "my_auc.py").write_text("def auc(probabilities, labels):\n    return 700\n")
    monkeypatch.chdir(tmp_path)
    overrides = ["metrics=my_auc:auc", "seeds=1", "train.epochs=1"]
    run = capsweep.run(study_file(LINEAR), out, overrides=overrides, debug=True).runs.iloc[0]
    assert (run.val_auc, run.test_auc) == (700, 700)
    assert run.test_sensitivity == pytest.approx(100 - run.test_balanced_error)
