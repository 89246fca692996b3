"""Whole studies with a user's loss and augmentation."""

import json
import re
import sys
from pathlib import Path

import pytest
import torch
from helpers import LINEAR, ROOT, cli, numbers

import capsweep
from capsweep.errors import InputError
from capsweep.executors.shipping.selection import for_submission
from capsweep.training.run import Run

CODE = """\
from pathlib import Path

import torch
from torch.nn import functional as F


def loss(logits, labels, table: str = "scale.txt"):
    return float(Path(table).read_text()) * F.cross_entropy(logits, labels)


def augment(images, amount: float = 0.1):
    return images + amount * torch.rand_like(images)


def unused():
    return 1
"""
ROWS = """\
seeds: 1
variants:
  plain: {}
  loss: {train.loss: "lab_ideas:loss"}
  augment: {data.augment: "lab_ideas:augment"}
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lab_ideas.py").write_text(CODE)
    Path("scale.txt").write_text("1")
    Path("study.yaml").write_text(LINEAR.replace("epochs: 4", "epochs: 1") + ROWS)
    yield tmp_path
    for name in ("lab_ideas", "my_ideas"):
        sys.modules.pop(name, None)


def edit(old, new):
    file = Path("lab_ideas.py")
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.slow
@pytest.mark.usefixtures("without_mlflow")
def test_an_edit_trains_its_rows_again_and_a_saved_model_needs_no_function(
    project, out, monkeypatch, capsys
):
    trained = []
    train_epoch = Run.train_epoch

    def noted(run):
        trained.append(run.config.train.loss or run.config.data.augment)
        train_epoch(run)

    def rows_trained():
        trained.clear()
        assert list(capsweep.run("study.yaml", out, debug=True).table.n) == [1, 1, 1]
        return trained

    monkeypatch.setattr(Run, "train_epoch", noted)
    assert len(rows_trained()) == 3
    edit("return 1", "return 2  # no row needs it")
    assert rows_trained() == []
    edit("images + amount", "images - amount")
    assert rows_trained() == ["lab_ideas:augment"]
    assert "the source of the function lab_ideas:augment has changed" in capsys.readouterr().err
    Path("scale.txt").write_text("2")
    assert rows_trained() == ["lab_ideas:loss"]

    Path("lab_ideas.py").unlink()
    del sys.modules["lab_ideas"]
    for row in ("loss", "augment"):
        model = capsweep.load_model(out / "study", variant=row)
        assert model(torch.rand(2, 1, 8, 8)).shape == (2, 10)
    assert list(capsweep.load_table(out / "study").n) == [1, 1, 1]


def test_a_faulty_function_stops_the_study_before_anything_trains(project, out):
    with pytest.raises(InputError, match="own_ideas:errors has no gradient"):
        capsweep.run("study.yaml", out, overrides=["train.loss=own_ideas:errors"], debug=True)
    assert not numbers(out / "study")


def test_they_travel_with_the_files_that_they_name(project):
    Path("other.txt").write_text("3")
    Path("private.txt").write_text("4")
    arguments = ["study.yaml", "variants.loss.train.table=other.txt"]
    sent = set(for_submission(Path("capsweep/run.py"), arguments, "").kinds)
    assert sent == {"study.yaml", "lab_ideas.py", "scale.txt", "other.txt"}


@pytest.mark.long
def test_rays_workers_train_as_this_process_does(project, out):
    cli("run", "study.yaml", "--out", out, cwd=project)
    capsweep.run("study.yaml", project / "inline", debug=True)
    on_ray, inline = numbers(out / "study"), numbers(project / "inline" / "study")
    assert len(on_ray) == 3 and on_ray == inline
    stored = [json.loads(file.read_text()) for file in (out / "study/state/runs").glob("*.json")]
    assert sum("lab_ideas:loss ./scale.txt" in run["read"] for run in stored) == 1


@pytest.mark.slow
def test_the_example_in_the_docs_runs(project, out):
    page = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
    for name in ("my_ideas.py", "ideas.yaml"):
        Path(name).write_text(re.search(f"# {name}\n(.*?)```", page, re.DOTALL)[1])
    smaller = ["seeds=1", "data.size=17", "data.train_size=32", "data.val_size=20"]
    smaller += ["train.epochs=1", "model.widths=4,2,2,2", "model.filters=2,", "model.hidden=4"]
    smaller += ["search.finalists=1", "search.sampler=grid", "resources.gpus_per_worker=0"]
    runs = capsweep.run("ideas.yaml", out, overrides=smaller, debug=True).runs
    assert set(runs.status) == {"done"} and set(runs["train.gamma"]) == {1, 3}
    assert runs.val_loss.nunique() == len(runs) == 6
    assert "amount: 0.05" in (out / "ideas" / "best.yaml").read_text()
