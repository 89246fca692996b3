"""`table.spread: bootstrap`: its draws, its intervals and their coverage, and the table."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import ROOT, command, records
from scans import STUDY, write_scans
from scipy.stats import binomtest
from sklearn import metrics

import capsweep
from capsweep.records.folder import StudyFolder
from capsweep.tables import resampling
from capsweep.tables.intervals import difference, interval
from capsweep.tables.resampling import KINDS, resample
from capsweep.tracking import writer


def right_and_wrong(is_wrong, units=None):
    labels = np.arange(len(is_wrong)) % 2
    said = labels ^ np.array(is_wrong)
    units = np.arange(len(labels)) if units is None else units
    return resampling.Tested(labels, said, said, np.eye(2)[said], units, 1)


def errors(*seeds, units=None, images=""):
    return resample("error", [[right_and_wrong(one, units)] for one in seeds], images)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_a_draw_is_scikit_learns_metric_with_weights(kind, classes):
    rng = np.random.default_rng(classes)
    labels, units = np.arange(90) % classes, rng.permutation(90) // 3
    probabilities = rng.dirichlet(np.ones(classes), 90).round(1)  # so that scores tie
    if classes == 2:
        probabilities[:, 0] = 1 - probabilities[:, 1]
    said, members = probabilities.argmax(1), np.eye(classes)[labels]
    draws = resample(kind, [[resampling.Tested(labels, said, said, probabilities, units, None)]])

    def expected(**weights):
        tables = metrics.multilabel_confusion_matrix(labels, said, **weights)
        recall = metrics.recall_score(labels, said, average="macro", **weights)
        return {
            "error": 1 - metrics.accuracy_score(labels, said, **weights),
            "balanced_error": 1 - recall,
            "f1": metrics.f1_score(labels, said, average="macro", **weights),
            "auc": metrics.roc_auc_score(members, probabilities, **weights),
            "average_precision": metrics.average_precision_score(members, probabilities, **weights),
            "sensitivity": recall,
            "specificity": (tables[:, 0, 0] / tables[:, 0].sum(1)).mean(),
        }[kind]

    blocks, weights = resampling._weights(30)
    assert draws.observed_S[0] == pytest.approx(100 * expected()) and draws.of_objects
    assert draws.drawn_SB[0, 0] == pytest.approx(
        100 * expected(sample_weight=weights[blocks[units], 1])
    )


@pytest.mark.parametrize(
    ("wrong", "size"), [(0, 200), (3, 200), (60, 200), (200, 200), (900, 12000)]
)
def test_for_one_model_on_independent_images_it_is_wilsons_interval(wrong, size):
    exact = binomtest(wrong, size).proportion_ci(method="wilson")
    found = interval(100 * wrong / size, errors(np.arange(size) < wrong), 0.95)
    assert found == pytest.approx((100 * exact.low, 100 * exact.high), abs=0.3)


def test_more_images_of_the_same_objects_or_more_of_the_same_seed_tell_nothing_more():
    is_wrong = np.arange(40) < 8
    alone = interval(20, errors(is_wrong), 0.95)
    repeated = errors(is_wrong.repeat(10), units=np.arange(40).repeat(10))
    assert interval(20, repeated, 0.95) == pytest.approx(alone)
    assert interval(20, errors(is_wrong, is_wrong, is_wrong), 0.95) == pytest.approx(alone)
    low, high = interval(80, errors(is_wrong).mirrored(), 0.95)
    assert (100 - high, 100 - low) == pytest.approx(alone)


def test_seeds_that_differ_widen_it():
    seeds = [np.arange(1000) < wrong for wrong in (100, 200, 300)]
    low, high = interval(20, errors(*seeds), 0.95)
    assert low < 10 and high > 40


def test_rows_on_the_same_images_are_paired():
    better, worse = errors(np.arange(200) < 40), errors(np.arange(200) < 50)
    paired = difference(5, worse, better, 0.95)
    assert (paired.low, paired.high) == pytest.approx((1.95, 8.05), abs=0.15) and paired.p < 0.01
    assert difference(5, replace(worse, images="others"), better, 0.95).p > 0.2
    flawless = errors(np.zeros(200, bool))
    assert difference(0, flawless, flawless, 0.95) == pytest.approx((0, -1.9, 1.9, 1), abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("objects", "images", "alike"), [(200, (1, 1), 0), (40, (5, 15), 0.5)])
def test_it_covers_the_truth_in_95_percent(monkeypatch, objects, images, alike):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.intervals.coverage import coverage
    from benchmarks.intervals.world import Design

    found = coverage("error", 15, Design(objects, images, alike), 600, np.random.default_rng(0))
    assert 93 <= found["row"] <= 97 and 93 <= found["difference"] <= 97


@pytest.mark.slow
def test_a_cross_validated_table(tmp_path, study_file, out, capsys, monkeypatch):
    monkeypatch.setattr(writer.Experiment, "write", lambda *_: iter(()))
    write_scans(tmp_path / "scans.npz")
    study = study_file(
        STUDY.format(path=tmp_path / "scans.npz")
        + "variants: {slow: {}, fast: {train.lr: 0.1}}\ntable: {spread: bootstrap}\n"
    )
    results = capsweep.run(study, out, overrides=["data.test_folds=3"], debug=True)
    assert "[95% bootstrap interval] over test objects and n seeds" in repr(results)
    assert results.table.equals(capsweep.load_table(results.folder))

    def row(*choices, source=results.folder):
        return json.loads(command(capsys, "table", source, *choices, "--format", "json"))[1]

    fast = row("baseline=slow")
    bootstrap = capsweep.tables.sources.load_source(results.folder).bootstrap
    for metric in (f"test_{kind}" for kind in KINDS):
        shown = row(f"metrics={metric}")
        draws = bootstrap.draws("fast", metric)
        assert draws.observed_S.mean() == pytest.approx(shown[f"{metric}_mean"])
        assert (
            0 <= shown[f"{metric}_low"] <= shown[f"{metric}_mean"] <= shown[f"{metric}_high"] <= 100
        )
    assert bootstrap.draws("fast", "test_error").units == 24
    assert results.table.test_auc_low[1] == fast["test_auc_low"]
    assert row("accuracy=true")["test_accuracy_low"] == pytest.approx(100 - fast["test_error_high"])
    pair = [bootstrap.draws(name, "test_auc") for name in ("fast", "slow")]
    assert pair[0].images == pair[1].images
    assert fast["test_auc_diff_low"] == difference(fast["test_auc_diff"], *pair, 0.95).low

    # Without predictions, the table says that it has only the seeds.
    over_seeds = row("spread=interval")["test_error_low"]
    assert (
        row("spread=bootstrap", source=results.folder / "runs.csv")["test_error_low"] == over_seeds
    )
    StudyFolder(results.folder).predictions(records(results.folder)[-1])["test"].write_bytes(b"")
    assert row()["test_error_low"] == over_seeds
    assert "The figures of fast are over seeds alone" in command(capsys, "table", results.folder)
