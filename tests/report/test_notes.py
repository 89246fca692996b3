"""Doubts about a number reach the table, in every format and from every source."""

import csv
import io
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import LINEAR, ROOT, command, records
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import capsweep
from capsweep.data.images import Images
from capsweep.data.multimnist import Pairs
from capsweep.metrics import heading
from capsweep.records import notes
from capsweep.records.notes import joined_notes, split_notes
from capsweep.report import contents

OWN = """\
data: {path: data, size: 8, shift: 0}
model: {name: "own_models:linear"}
train: {epochs: 3, batch_size: 8, warmup_steps: 0}
resources: {gpus_per_worker: 0}
seeds: 1
"""
HEADER = "config,seed,stage,status,test_error,test_majority_baseline,notes\n"
GUESSING = "no better than always guessing the commonest class"


def draw(folder, numbers, classes=("dark", "light"), name="{}.png"):
    """The same number and class give the same picture."""
    for shade, label in enumerate(classes):
        (folder / label).mkdir(parents=True)
        for number in numbers:
            pixels = np.random.default_rng(number).integers(0, 60, (8, 8)) + 90 * shade
            Image.fromarray(pixels.astype("u1")).save(folder / label / name.format(number))


def run(path, out, *overrides):
    return capsweep.run(path, out, overrides=overrides, debug=True)


def printed(capsys, *source):
    kinds = ("text", "md", "csv", "latex", "json")
    return {kind: command(capsys, "table", *source, "--format", kind) for kind in kinds}


@pytest.mark.slow
def test_repeated_pictures_are_told_in_every_format_from_every_source(
    study_file, out, capsys, monkeypatch
):
    path = study_file(OWN + "variants: {a: {}, b: {train.lr: 0.02}}")
    draw(path.parent / "data" / "train", range(20), name="<b>&_{}.png")
    draw(path.parent / "data" / "test", range(15, 25), name="<b>&_{}.png")
    results = run(path, out)
    tables = printed(capsys, results.folder)
    assert not results.problems and all("identical image" in text for text in tables.values())
    assert "\nAll rows: the " in tables["text"] and GUESSING not in tables["text"]
    assert r"\<b\>\&" in tables["md"] and r"\textless{}b\textgreater{}\&\_" in tables["latex"]
    assert [row["note"] for row in json.loads(tables["json"])] == list(results.table.note)
    for source in ([results.folder / "runs.csv"], ["mlflow:study", "--tracking-uri", out]):
        assert printed(capsys, *source)["latex"] == tables["latex"]
    monkeypatch.setattr(contents, "CONTENTS", {})
    command(capsys, "report", results.folder)
    html = (results.folder / "report.html").read_text()
    assert "identical image" in html and "&lt;b&gt;&amp;_" in html and "<b>&_" not in html


@pytest.mark.slow
def test_notes_follow_a_further_test_set(study_file, out, capsys):
    path = study_file(OWN)
    draw(path.parent / "data", range(20))
    draw(more := path.parent / "more", range(10))
    folder = run(path, out).folder
    sources = ([folder], ["mlflow:study", "--tracking-uri", out])
    assert "identical" not in command(capsys, "table", folder)
    command(capsys, "eval", folder, f"data.tests.more.path={more}")
    assert all("identical" in command(capsys, "table", *source) for source in sources)
    assert records(folder)[0].majority_baselines["more"] == 50

    results = run(path, out)  # the study lacks that set
    assert "more_error_n" not in results.table and results.table.note.isna().all()
    shutil.rmtree(more)
    draw(more, range(100, 110))
    command(capsys, "eval", folder, f"data.tests.more.path={more}")
    assert not any("identical" in command(capsys, "table", *source) for source in sources)


@pytest.mark.slow
def test_a_skipped_file_and_a_missing_class_are_told(study_file, out):
    path = study_file(OWN)
    draw(path.parent / "data" / "train", range(20), ("dark", "grey", "light"))
    draw(path.parent / "data" / "test", range(20, 25), ("dark", "grey"))
    cut = path.parent / "data" / "train" / "dark" / "7.png"
    cut.write_bytes(cut.read_bytes()[:60])
    (note,) = run(path, out, "data.skip_unreadable=true", "data.train_size=40").table.note
    assert "dark/7.png" in note and "none of the class light" in note


@pytest.mark.slow
def test_a_stored_study_gains_its_notes_when_it_is_run_again(out, capsys):
    folder = shutil.copytree(ROOT / "tests" / "stored" / "format-1", out / "format-1")
    (before,) = (r for r in records(folder) if r.stage == "final" and r.status == "done")
    assert not before.majority_baselines
    results = run(folder / "study.yaml", out)
    (after,) = (r for r in records(folder) if r.id == before.id)
    assert (after.history, after.updated) == (before.history, before.updated)
    assert after.majority_baselines["test"] == pytest.approx(100 * (1 - 37 / 360))
    assert list(results.runs)[-3:] == ["notes", "val_majority_baseline", "test_majority_baseline"]


@pytest.mark.slow
def test_a_model_that_learns_nothing_and_a_protocol_are_told(study_file, out, capsys):
    path = study_file(LINEAR + "seeds: 1\nvariants: {flat: {model: 'own_models:Flat'}, fit: {}}")
    results = run(path, out, "variants.fit.data.shear=0.1", "train.warmup_steps=0")
    flat, fit = results.table.note
    assert GUESSING in flat and "test_error 89.72%" in flat
    assert GUESSING not in fit and "warped" in fit
    shown = command(capsys, "table", "mlflow:study", "--tracking-uri", out)
    assert all(f"{note}." in shown for note in [*split_notes(flat), *split_notes(fit)])
    assert f"flat: {split_notes(flat)[0]}." in shown and "flat: not converged" in shown


@pytest.mark.parametrize(
    ("errors", "said"),
    [
        ([10, 10], f"a: {GUESSING}, which gives test_error 10.00%."),
        ([9, 30], f"a: {GUESSING}, which gives test_error 10.00%."),
        ([1, 2, 10], f"a: in 1 of 3 seeds, test_error is {GUESSING}, which gives 10.00%."),
        ([9.9, 9], None),
    ],
)
def test_guessing_is_judged_by_the_commonest_class(tmp_path, capsys, errors, said):
    lines = [f"a,{seed},final,done,{error},10,\n" for seed, error in enumerate(errors)]
    (tmp_path / "runs.csv").write_text(HEADER + "".join(lines) + "b,0,final,done,1,10,\n")
    shown = command(capsys, "table", tmp_path / "runs.csv", "accuracy=true").splitlines()
    assert [line for line in shown if GUESSING in line] == [said] * bool(said)


def test_a_note_stays_text_in_a_spreadsheet(tmp_path, capsys):
    (tmp_path / "runs.csv").write_text(HEADER + "a,0,final,done,1,10,'=cmd.png was skipped\n")
    (row,) = csv.DictReader(io.StringIO(printed(capsys, tmp_path / "runs.csv")["csv"]))
    assert row["note"] == "'=cmd.png was skipped"


def test_the_matching_images_are_no_test_set(tmp_path, capsys):
    header = "config,seed,stage,status,val_error,test_error,match_error,matched_test_error\n"
    (tmp_path / "runs.csv").write_text(header + "a,0,final,done,1,2,3,4\n")
    shown = command(capsys, "table", tmp_path / "runs.csv", "metrics=tests")
    assert shown.split("\n")[0].split() == ["config", "test_error", "matched_test_error"]
    assert heading("matched_novel_accuracy") == "Novel accuracy when matched (%)"


@given(st.lists(st.integers(0, 4), min_size=1))
def test_the_majority_baseline_is_the_best_constant_guess(labels):
    errors = [100 * np.mean(np.array(labels) != guess) for guess in range(5)]
    assert notes.majority_error(np.array(labels)) == pytest.approx(min(errors))


def test_the_majority_baseline_of_pairs_counts_digits():
    labels = np.repeat([0, 1, 2, 3], [50, 30, 15, 5])
    pairs = Pairs(Images(np.zeros((100, 1, 1, 1), "u1"), labels), 500, seed=0)
    drawn = labels[pairs.members(np.arange(len(pairs)))]
    assert notes.majority_error(labels, True) == pytest.approx(100 * np.mean(drawn > 1), abs=0.5)


@given(st.lists(st.text("ab |;.\n\udc80"), max_size=12))
def test_notes_come_back_from_a_cell_and_from_tags(given_notes):
    kept = notes.tidied(f"x{note}x" for note in given_notes)
    assert split_notes(joined_notes(kept)) == kept
    assert notes.from_tags(notes.to_tags(SimpleNamespace(notes=kept), ["note.13"])) == kept
