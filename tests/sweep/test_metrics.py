"""A study's `metrics` and changed test sets, from the study file to the table and the report."""

import sys

import pandas as pd
import pytest
from helpers import LINEAR, command, numbers, records

import capsweep
from capsweep.errors import InputError
from capsweep.records.folder import StudyFolder
from capsweep.report.figures import evidence
from capsweep.report.figures.inputs import ReportInputs, ReportRow
from capsweep.study.loading import load_study
from capsweep.sweep.loading import load_rows
from capsweep.sweep.rescoring import rescore
from capsweep.training.run import Run
from capsweep.user_code import forget_edited, import_own

OWN = (
    "metrics=[{name: own_metrics:top2, direction: maximize}, "
    "{name: own_metrics:brier_loss, direction: minimize}]"
)


@pytest.mark.slow
def test_own_metrics_choose_the_winner_and_eval_adds_more(study_file, out, capsys):
    search = "search: {sampler: grid, finalists: 1, pruner: none, space: {train.lr: [1e-5, 0.03]}}"
    path, folder = study_file(LINEAR + search), out / "study"
    run = ["run", path, "--debug", "--out", out, "seeds=1", "table.sort=val_top2"]
    table = command(capsys, *run, OWN, "search.objective=val_top2,val_brier_loss")
    runs = pd.read_csv(folder / "runs.csv")
    final = runs[runs.stage == "final"].iloc[0]
    assert final["train.lr"] == 0.03 and runs.val_top2.min() < final.val_top2
    assert 1 - final.test_error / 100 < final.test_top2 < 1
    assert final.flops == 2 * (64 * 16 + 16 * 10)
    assert "test_top2" in table and "train_error" not in table and "balanced" not in table

    before = {name: scores for name, (_, _, scores) in numbers(folder).items() if scores}
    tests = [f"data.tests.noise{n}.noise={n / 10}" for n in (2, 6)]
    tests += ["data.tests.pgd={attack: pgd, epsilon: 0.1}"]
    command(capsys, "eval", folder, *tests, "metrics=own_metrics:top1_accuracy")
    (record,) = (record for record in records(folder) if record.stage == "final")
    scores = record.scores
    assert before[record.id].items() < scores.items() and "pgd_top2" in scores
    assert scores["pgd_top1_accuracy"] == pytest.approx(1 - scores["pgd_error"] / 100)
    shown = command(capsys, "table", folder, "metrics=noise6_top1_accuracy,train_error,flops")
    assert f"{scores['noise6_top1_accuracy']:.3f}" in shown and "train_error" in shown

    variant = ReportRow("study", "study", 0, [record])
    curves = evidence.strength_curves(variant)
    errors = [[scores[f"{name}_error"]] for name in ("test", "noise2", "noise6")]
    assert curves["noise", ""] == dict(zip([0, 0.2, 0.6], errors, strict=True))
    assert errors == sorted(errors) and sorted(curves["pgd", ""]) == [0, 0.1]
    material = ReportInputs(None, StudyFolder(folder), [variant])
    assert len(next(evidence.robustness(material)).figure.axes) == 2
    counts = evidence.confusion_matrix(material.predictions(record)["test"]).to_numpy()
    assert 100 - 100 * counts.trace() / counts.sum() == pytest.approx(scores["test_error"])


class Lab:
    """A user's folder, without MLflow. The metric `mine` is the accuracy plus `offset`."""

    def __init__(self, folder, monkeypatch):
        self.path, self.out, self.epochs = folder / "study.yaml", folder / "results", 0
        self.path.write_text(LINEAR.replace("epochs: 4", "epochs: 2") + "seeds: 1")
        self.write(offset=0)
        train_epoch = Run.train_epoch

        def counted(run):
            self.epochs += 1
            train_epoch(run)

        monkeypatch.setattr(Run, "train_epoch", counted)

    def write(self, offset, more=""):
        code = f"def mine(p, y):\n    return 100 * (p.argmax(1) == y).mean() + {offset}\n{more}"
        self.path.with_name("edited.py").write_text(code)

    def run(self, *overrides, **options):
        """The runs that apply. `epochs` counts what it trained."""
        self.epochs = 0
        runs = capsweep.run(self.path, self.out, overrides=overrides, debug=True, **options).runs
        return runs[runs.stage != "superseded"]


def offsets(runs, name):
    return set((runs[f"{name}_mine"] + runs[f"{name}_error"] - 100).dropna().round(6))


@pytest.fixture
def lab(tmp_path, out, monkeypatch, without_mlflow):
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield Lab(tmp_path, monkeypatch)
    (tmp_path / "edited.py").unlink()
    forget_edited()


MINE, NOISY = "metrics=edited:mine", "data.tests.noisy.noise=0.2"


@pytest.mark.slow
def test_a_reused_run_has_the_evidence_of_its_own_study_and_trains_nothing(lab):
    lab.run()
    first = rescore(lab.out / "study", [MINE, NOISY]).runs
    assert offsets(first, "noisy") == offsets(first, "val") == {0}
    same = lab.run("name=same", MINE, NOISY)
    assert lab.epochs == 0 and same.noisy_mine[0] == first.noisy_mine[0]
    plain = lab.run("name=plain")
    assert lab.epochs == 0 and plain.flops[0] and not [c for c in plain if "mine" in c]

    lab.write(offset=7)
    for name in ("other", "same"):
        runs = lab.run(f"name={name}", MINE, NOISY)
        assert lab.epochs == 0 and all(offsets(runs, s) == {7} for s in ("val", "test", "noisy"))
    assert offsets(rescore(lab.out / "study", []).runs, "noisy") == {7}
    stronger = lab.run("name=same", "data.tests.noisy.noise=0.9")
    assert "noisy_mine" not in stronger and stronger.noisy_error[0] > same.noisy_error[0]


@pytest.mark.slow
def test_trials_are_never_ranked_or_shown_by_another_function_of_the_same_name(lab):
    search = [MINE, "search={finalists: 1, pruner: none, space: {train.lr: [0.001, 0.03]}}"]
    stated = "metrics={name: edited:mine, direction: maximize}"
    by_mine = [*search, stated, "search.objective=val_mine"]
    assert offsets(lab.run(*by_mine), "val") == {0} and lab.epochs == 6
    lab.write(offset=0, more=(other := "def other(p, y):\n    return 1"))
    rescore(lab.out / "study", ["metrics=edited:other"])
    assert len(lab.run(*by_mine, "name=copy")) == 3 and lab.epochs == 0

    lab.write(offset=7, more=other)
    with pytest.raises(InputError, match="the metric mine, which the search optimises, has chan"):
        rescore(lab.out / "study", [])
    by_error = lab.run(*search, "name=by-error")
    assert lab.epochs == 0 and offsets(by_error, "val") == {7} and by_error.val_mine.count() == 1
    again = lab.run(*by_mine)  # the trials kept no model, but the final run did
    assert lab.epochs == 4 and offsets(again, "val") == {7} and again.val_mine.count() == 3
    lab.write(offset=0)
    assert offsets(lab.run(*by_mine), "val") == {0} and lab.epochs == 0


CODE = """\
from math import pi
K, J = 1, 2
L = 3
def helper(): return K * L
def mine(p, y): return pi + helper()
def spare(): return 4
"""


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("pi + ", "pi - ", True),
        ("K * L", "K / L", True),
        ("L = 3", "L = 5", True),
        ("1, 2", "0, 2", True),
        ("import pi", "import e as pi", True),
        ("def spare", "helper = int\ndef spare", True),
        ("return 4", "return 5", False),
        ("import pi", "import pi, e\nimport os\nM = 1", False),
    ],
)
def test_a_metric_changes_only_with_the_code_that_it_uses(lab, old, new, matters):
    sys.path.append(str(lab.path.parent))
    digests = []
    for code in (CODE, CODE.replace(old, new)):
        lab.path.with_name("edited.py").write_text(code)
        forget_edited()
        digests.append(import_own("edited:mine", "metric", alone=True)[1].digest)
    assert (digests[0] != digests[1]) == matters


def test_a_pretrained_stem_turns_off_a_named_sets_standardising(study_file):
    text = "data: {name: smallnorb}\nsearch.space.model.stem: [conv, 'timm:resnet18']"
    (variant,) = load_study(study_file(text)).variants
    stems = variant.space["model.stem"].values
    assert [variant.config({"model.stem": stem}).data.standardise for stem in stems] == [1, 0]
    assert "standardise" not in variant.to_tree()["data"]


ATTACK = "data.tests.a={attack: fgsm, epsilon: 0.1}"
SEARCH = "search.space.train.lr=0.1,0.2"


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["metrics=latancy"], "Did you mean latency"),
        (["metrics=nowhere:top2"], "cannot import the metric nowhere:top2"),
        (["metrics=own_metrics:np"], "should be a function"),
        (["metrics=own_metrics:f1"], "has its own f1"),
        (["metrics=own_metrics:top2,other:top2"], "another function has the name"),
        (["metrics=own_metrics:per_class"], r"one finite number, not an array of shape \(10,\)"),
        (["metrics=own_metrics:forgetful"], "one finite number, not None"),
        (["metrics=own_metrics:broken"], "raised IndexError"),
        ([SEARCH, "search.objective=val_top2"], "unknown search.objective val_top2"),
        ([SEARCH, OWN, "search.objective=top2"], "Did you mean val_top2"),
        ([SEARCH, "search.objective=val_mi_auroc"], "needs images under data.ood"),
        (
            [
                SEARCH,
                "search.objective=val_mi_auroc",
                "data.ood=digits",
                "metrics=mutual_information",
            ],
            "needs a model with a posterior",
        ),
        (["data.tests.a.attack=fgsm"], "data.tests.a.epsilon: an attack needs it"),
        (["data.tests.a.epsilon=0.1"], "needs attack"),
        ([ATTACK, "data.tests.a.epsilon=8"], "less than or equal to 1"),
        ([ATTACK, "data.tests.a.steps=3"], "needs attack: pgd"),
        (["data.tests.digits={name: digits, noise: 0.1}"], "cannot be called digits"),
        (["data.ood={name: digits, attack: pgd, epsilon: 0.1}"], "cannot be attacked"),
        ([ATTACK, "model=own_metrics:Thresholded"], "needs the gradient"),
        ([ATTACK, "model=own_metrics:Thresholded", "model.rounds=false"], "needs the gradient"),
        ([ATTACK, "model=vae", "data.size=28"], "needs the gradient"),
        (["model=em", "model.stem=timm:resnet18", "data.standardise=true"], "standardise: false"),
    ],
)
def test_bad_settings_are_refused_before_anything_trains(study_file, overrides, said):
    with pytest.raises(InputError, match=said):
        load_rows(load_study(study_file(LINEAR), overrides), None, test=True)
