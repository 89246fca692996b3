"""`data.test_folds`: every image is tested once, by a model that has never seen it."""

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import command, records
from scans import STUDY, write_scans
from sklearn.metrics import roc_auc_score

import capsweep
from capsweep.data.splits import load_splits
from capsweep.errors import InputError
from capsweep.records.folder import StudyFolder
from capsweep.study.configs import make_config
from capsweep.study.loading import load_study
from capsweep.training.run import Run


def folds_of(path, folds, **more):
    settings = {"data.path": str(path), "data.test_folds": folds}
    settings |= {f"data.{key}": value for key, value in more.items()}
    configs = [make_config(settings | {"data.test_fold": n + 1}) for n in range(folds)]
    return [load_splits(config.data) for config in configs]


@pytest.mark.parametrize("folds", [2, 5])
def test_each_patient_is_tested_once_and_nowhere_else_in_that_fold(tmp_path, folds):
    patients = write_scans(tmp_path / "scans.npz")
    tested = []
    reseeded = folds_of(tmp_path / "scans.npz", folds, split_seed=1)
    for splits, other in zip(folds_of(tmp_path / "scans.npz", folds), reseeded, strict=True):
        train, val, test = (set(part.attributes["patient"]) for part in splits.parts())
        assert not (train & val or train & test or val & test) and len(train | val | test) == 24
        assert set(splits.tests["test"].labels) == {0, 1}
        assert splits.test_digests == other.test_digests and splits.digest != other.digest
        tested += list(splits.tests["test"].attributes["patient"])
    assert sorted(tested) == list(patients)


def test_a_sets_own_splits_are_pooled_and_copies_stay_together(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (30, 8, 8), np.uint8)
    labels = np.arange(30) % 2
    np.savez(
        tmp_path / "set.npz", x_train=images, y_train=labels, x_test=images[:10], y_test=labels[:10]
    )
    every = folds_of(tmp_path / "set.npz", 3)
    assert sum(len(splits.tests["test"]) for splits in every) == 40
    for splits in every:
        assert not splits.warnings and "are pooled" in splits.notes[1]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["data.test_folds=1"], "greater than or equal to 2"),
        (["data.test_fold=2"], "needs data.test_folds"),
        (["data.test_folds=3", "data.test_fold=4"], "needs data.test_folds of 4"),
        (["data.test_folds=3", "data.test_size=0.1"], "cannot go with data.test_folds"),
        (["data=mnist", "data.test_folds=3", "data.tests=affnist"], "would train on the images"),
        (["search.space.data.test_folds=2,3"], "cannot be searched"),
    ],
)
def test_what_cannot_work_is_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        load_study({"name": "folds"}, overrides)


def test_a_class_needs_an_object_for_each_fold(tmp_path):
    write_scans(tmp_path / "scans.npz")
    with pytest.raises(InputError, match="is 9, but the class affected has only 8 objects by"):
        folds_of(tmp_path / "scans.npz", 9)


def test_the_study_file_that_is_written_has_one_variant_for_a_rows_folds():
    study = load_study({"name": "folds", "data": {"test_folds": 3}, "variants": {"a": {}, "b": {}}})
    tree = study.to_tree()
    assert list(tree["variants"]) == ["a", "b"] and len(study.variants) == 6
    assert load_study(tree).to_tree() == tree


@pytest.mark.slow
def test_a_row_joins_its_folds(tmp_path, study_file, out, capsys, monkeypatch):
    patients = write_scans(tmp_path / "scans.npz")
    study = study_file(
        STUDY.format(path=tmp_path / "scans.npz")
        + "variants:\n  fixed: {}\n"
        + "  tuned: {search: {space: {train.lr: [0.001, 0.1]}, finalists: 0}}\n"
    )
    results = capsweep.run(study, out, overrides=["data.test_folds=3"], debug=True)
    table, folder = results.table, StudyFolder(results.folder)
    assert list(table.config) == ["fixed", "tuned"] and list(table.n) == [2, 2]
    assert table.data.nunique() == 1 and not results.problems
    assert "The settings were given" in table.note[0] and "nested 3-fold" in table.note[1]
    assert list(table.search_trials.fillna(0)) == [0, 6]

    by_seed = []
    for seed in (0, 1):
        runs = [run for run in records(folder.path) if run.seed == seed and "fixed" in run.variant]
        folds = [pd.read_parquet(folder.predictions(run)["test"]) for run in runs]
        pooled = pd.concat(folds)
        assert sorted(pooled.patient) == list(patients)
        is_right = pooled.thresholded == pooled.label
        aucs = [roc_auc_score(one.label == "affected", one.probability_affected) for one in folds]
        by_seed.append(
            {
                "error": (pooled.predicted != pooled.label).mean(),
                "sensitivity": is_right[pooled.label == "affected"].mean(),
                "specificity": is_right[pooled.label == "healthy"].mean(),
                "auc": np.mean(aucs),
            }
        )
    by_class = pd.read_csv(folder.path / "classes.csv").iloc[0]
    for kind, values in (100 * pd.DataFrame(by_seed)).items():
        found = table[f"test_{kind}_mean"][0], table[f"test_{kind}_std"][0]
        assert found == pytest.approx((values.mean(), values.std()))
        assert kind == "error" or by_class[f"{kind}_mean"] == pytest.approx(values.mean())

    # Every other source gives the same rows.
    for source in ([folder.path / "runs.csv"], ["mlflow:scans", "--tracking-uri", out]):
        text = command(capsys, "table", *source, "metrics=test_error,test_auc,test_sensitivity")
        for metric in ("test_error", "test_auc", "test_sensitivity"):
            assert f"{table[f'{metric}_mean'][1]:.2f} ±" in text

    # A seed that lacks a fold does not count.
    runs = results.runs
    of_one_fold = (runs.config == "fixed data.test_fold=2") & (runs.seed == 1)
    runs[~of_one_fold].to_csv(tmp_path / "lost.csv", index=False)
    row = capsweep.load_table(tmp_path / "lost.csv").set_index("config").loc["fixed"]
    assert (row.n, row.missing) == (1, 1)
    assert row.test_error_mean == pytest.approx(100 * by_seed[0]["error"])
    runs.assign(status=runs.status.mask(of_one_fold, "failed")).to_csv(
        tmp_path / "failed.csv", index=False
    )
    assert "1 of 2 seeds failed (fold 2" in command(capsys, "table", tmp_path / "failed.csv")

    # The files that it wrote train nothing.
    monkeypatch.delattr(Run, "train_epoch")
    assert capsweep.run(folder.path / "study.yaml", out, debug=True).table.equals(table)
    assert "fixed" in yaml.safe_load((folder.path / "best.yaml").read_text())["variants"]
    best = capsweep.run(folder.path / "best.yaml", out, debug=True).table
    assert list(best.test_auc_mean) == list(table.test_auc_mean)
    assert capsweep.load_model(folder.path, "tuned").classes == ["affected", "healthy"]
