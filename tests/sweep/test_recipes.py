"""Folds, kept epochs, own stems and starting weights, from the study file to the table."""

import numpy as np
import pytest
from helpers import CAPSULES, LINEAR, command, records
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils import parameters_to_vector

import capsweep
from capsweep.data.folds import check_folds, fold
from capsweep.data.images import Images
from capsweep.data.settings import DataSettings
from capsweep.records.folder import StudyFolder
from capsweep.records.notes import protocol_notes

SEARCH = (
    "search: {trials: 3, finalists: 2, finalist_seeds: 1, space: {train.lr: [0.001, 0.01, 0.1]}}\n"
)


def run(study_file, out, text, *overrides, **options):
    path = study_file(text + "seeds: 1\n")
    return capsweep.run(path, out, overrides=overrides, debug=True, **options)


@pytest.mark.slow
@given(st.integers(2, 4), st.integers(2, 5), st.integers(0, 9), st.booleans())
def test_folds_hold_each_image_once_and_whole_objects_of_every_class(classes, folds, seed, grouped):
    labels, objects, _ = np.indices((classes, folds, 3)).reshape(3, -1)
    numbers = np.arange(len(labels), dtype=np.uint8).reshape(-1, 1, 1, 1)
    images = Images(numbers, labels, {"_group": labels * folds + objects} if grouped else {})
    images = images[np.random.RandomState(seed).permutation(len(images))]
    settings = DataSettings(path="x", folds=folds, split_seed=seed)
    arguments, seen = (images[5:], images[:5], list("abcd"), settings), []
    check_folds(*arguments, "images")
    for number in range(folds):
        kept, held = (part.loaded() for part in fold(images[5:], images[:5], settings, number))
        assert sorted([*kept.pixels.ravel(), *held.pixels.ravel()]) == numbers.ravel().tolist()
        assert (labels[held.pixels.ravel()] == held.labels).all()
        assert np.bincount(held.labels).tolist() == [3] * classes
        assert not grouped or len(set(held.pixels.ravel() // 3)) == classes
        seen += held.pixels.ravel().tolist()
    assert sorted(seen) == numbers.ravel().tolist()
    with pytest.raises(capsweep.InputError, match=r"data\.folds is 16, but the class a has only"):
        check_folds(*arguments[:3], settings.model_copy(update={"folds": 16}), "images")


@pytest.mark.slow
@pytest.mark.usefixtures("without_mlflow")
def test_a_trial_is_the_mean_over_its_folds_and_the_winner_is_refitted(study_file, out):
    folds = ["data.folds=3", "search.pruner=none", "data.train_size=none", "train.epochs=1"]
    results = run(study_file, out, LINEAR + SEARCH, "search.sampler=tpe", *folds)
    search = results.runs[results.runs.stage == "search"].groupby("train.lr").val_error
    assert search.size().tolist() == [3, 6, 6]
    wrong = results.runs.val_error.dropna() * 479 / 100  # a third of the 1,437 images
    assert np.allclose(wrong, wrong.round())
    (final,) = (record for record in records(results.folder) if record.stage == "final")
    assert final.config.train.lr == search.mean().idxmin()
    assert final.history[-1]["steps"] == 1437 // 32
    assert "val_error" not in final.metrics() and "test_error" in final.metrics()


@pytest.mark.slow
@pytest.mark.usefixtures("without_mlflow")
def test_a_subset_keeps_its_size_after_folds_and_a_refit_that_is_asked_for_is_told(study_file, out):
    search = "search.space.train.lr: [0.01]"
    rows = f"variants: {{folds: {{data.folds: 3, {search}}}, refit: {{data.refit: true}}}}\n"
    results = run(study_file, out, LINEAR + rows, "train.epochs=1")
    steps = {record.variant: record.history[-1]["steps"] for record in records(results.folder)}
    assert steps == {"folds": 128 // 32, "refit": (128 + 100) // 32}
    notes = (results.folder / "table.md").read_text()
    assert "refit: data.refit added the 100 validation images to the 128 of" in notes
    assert notes.count("data.refit added") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("refit", "said"), [(False, "good, seed 0, which is best"), (True, "bad, seed 0, the first")]
)
@pytest.mark.usefixtures("without_mlflow")
def test_predict_says_truly_how_it_chose_its_model(study_file, out, capsys, refit, said):
    rows = "variants: {bad: {train.lr: 1e-9}, good: {train.warmup_steps: 0}}\n"
    folder = run(study_file, out, LINEAR + rows, f"data.refit={refit}").folder
    np.save(out / "images.npy", np.zeros((2, 8, 8), np.uint8))
    assert said in command(capsys, "predict", folder, out / "images.npy", stream="err")


@pytest.mark.slow
def test_the_table_has_the_metrics_of_the_epoch_that_was_kept(study_file, out):
    unsteady = ["train.lr=3", "train.schedule=constant", "train.epochs=50"]
    results = run(study_file, out, LINEAR, *unsteady, "train.keep=best", "train.patience=2")
    errors = [line["val_error"] for line in records(results.folder)[0].history]
    assert results.table.val_error_mean[0] == pytest.approx(min(errors)) != errors[-1]


@pytest.mark.slow
def test_matched_errors_are_in_the_table_with_a_note(study_file, out):
    matched = ["data.match_on_test=true", "train.target_error=60", "data.refit=true"]
    with pytest.raises(capsweep.InputError, match="cannot go with --no-test"):
        run(study_file, out, LINEAR, *matched, test=False)
    results = run(study_file, out, LINEAR, *matched, "train.epochs=8")
    assert results.table.matched_test_error_mean[0] > results.table.test_error_mean[0]
    assert "half of the familiar test images" in (results.folder / "table.md").read_text()


@pytest.mark.parametrize(
    ("keep", "said"), [("last", "the end of training"), ("best", "best epoch")]
)
def test_the_note_on_matching_names_the_epoch_of_the_other_columns(keep, said):
    (note,) = protocol_notes({"data.match_on_test": True, "train.keep": keep})
    assert note.endswith(f"{said}.")


@pytest.mark.slow
@pytest.mark.usefixtures("without_mlflow")
def test_a_study_starts_from_another_and_notices_when_that_changes(study_file, out):
    def weights(results):  # not errors, since batch normalisation's statistics move at any rate
        return parameters_to_vector(capsweep.load_model(results.folder).parameters()).detach()

    first = run(study_file, out, LINEAR, "name=first")
    frozen = [f"train.init_from={first.folder}", "train.lr=1e-9", "name=second"]
    second = run(study_file, out, LINEAR, *frozen)
    assert np.allclose(earlier := weights(second), weights(first), atol=1e-6)
    with pytest.raises(capsweep.InputError, match="holds the model own_models:linear, not"):
        run(study_file, out, CAPSULES, *frozen, "name=third")
    with pytest.raises(capsweep.InputError, match=r"train\.init_from: cannot read"):
        run(study_file, out, LINEAR, "train.init_from=absent.safetensors")
    first = run(study_file, out, LINEAR, "name=first", "train.epochs=1", fresh=True)
    again = run(study_file, out, LINEAR, *frozen)
    assert np.allclose(weights(again), weights(first), atol=1e-6)
    assert not np.allclose(weights(again), earlier, atol=1e-3)
    assert (again.runs.stage == "superseded").sum() == len(second.runs)


@pytest.mark.slow
@pytest.mark.usefixtures("without_mlflow")
def test_a_study_cannot_start_from_what_running_it_would_change(study_file, out):
    folder = run(study_file, out, LINEAR).folder
    checkpoint, table = StudyFolder(folder).best_model(), (folder / "table.md").read_text()
    for start, fresh in ((folder / "state/..", False), (folder, True), (checkpoint, True)):
        with pytest.raises(capsweep.InputError, match="name=OTHER"):
            run(study_file, out, LINEAR, f"train.init_from={start}", fresh=fresh)
        assert StudyFolder(folder).best_model() == checkpoint
        assert (folder / "table.md").read_text() == table
    further = run(study_file, out, LINEAR, f"train.init_from={checkpoint}")
    assert sorted(further.runs.stage) == ["final", "superseded"]
    assert set(further.runs.status) == {"done"}


@pytest.mark.slow
def test_an_own_stem_trains_and_loads_and_a_bad_one_is_refused_first(study_file, out):
    results = run(study_file, out, CAPSULES, "model.stem=own_stems:pooling")
    assert capsweep.load_model(results.folder).net.primary.to_poses.in_features == 5
    for override, message in {
        "model.stem=own_stems:flat": r"should give \[batch, features, height, width\] maps",
        "model.stem=own_stems:for_colour": "cannot be built and run: RuntimeError",
        "data.size=12": "maps of size 5 at size 12, and the capsule layers need 7",
    }.items():
        with pytest.raises(capsweep.InputError, match=message):
            run(study_file, out, CAPSULES, "model.stem=own_stems:pooling", override, "name=bad")
    assert not (out / "bad").exists()
