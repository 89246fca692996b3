"""Studies that change, and runs that serve several studies. Training stays in this process."""

import json
import os
import random
import re
import shlex
import shutil
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from statistics import fmean

import pytest
from helpers import ROOT, assert_mlflow_matches, command, numbers, records
from killing import Killed, Killer

import capsweep
from capsweep.data.named import digits
from capsweep.records import fact_files
from capsweep.records.folder import StudyFolder
from capsweep.study.loading import load_study
from capsweep.sweep import driver
from capsweep.training.run import Run
from capsweep.user_code import import_own

MODEL = '''"""A model. {comment}"""
from torch import nn

def build(channels, size, classes, hidden=4, spare: float = 1):  # {comment}
    layers = nn.Flatten(), nn.Linear(channels * size * size, hidden), nn.{activation}()
    return nn.Sequential(*layers, nn.Linear(hidden, classes))
'''
STUDY = """\
data: {name: digits, size: 8, shift: 0, train_size: 32, val_size: 40, test_size: 40}
model: {name: "grown:build"}
train: {epochs: 2, batch_size: 16}
resources: {gpus_per_worker: 0}
seeds: 2
"""
SEARCH = """\
search: {sampler: tpe, trials: 4, finalists: 2, finalist_seeds: 1}
search.space.train.lr: {low: 1e-4, high: 1e-3, log: true}
"""
DIGITS = digits.load_digits(None)


class Lab:
    """A user's folder. It notes every epoch that is trained, without asking the records."""

    def __init__(self, folder, out, monkeypatch):
        self.path, self.out = folder / "study.yaml", out
        self.epochs, self.sources, self.images = Counter(), {}, 0
        self.write_model()
        train_epoch = Run.train_epoch

        def noted(run):
            train_epoch(run)
            source = self.source_of(run.config, run.seed)
            self.epochs[source, len(run.history)] += 1
            self.sources[run.history[-1]["seconds"]] = source

        def load(_):
            pixels = DIGITS.train.pixels.copy()
            pixels[:, :, 0, 0] += self.images
            return replace(DIGITS, train=replace(DIGITS.train, pixels=pixels))

        monkeypatch.setattr(Run, "train_epoch", noted)
        monkeypatch.setattr(digits, "load_digits", load)

    def source_of(self, config, seed):
        settings = {k: float(v) if type(v) is int else v for k, v in config.flat().items()}
        return json.dumps(settings), seed, self.activation, self.images

    def write_model(self, activation="ReLU", comment=""):
        self.activation = activation
        self.path.with_name("grown.py").write_text(MODEL.format_map(locals()))

    def run(self, text, *overrides, **options):
        """Also sets `trained`, the number of runs that it started."""
        self.path.write_text(STUDY + text)
        before = self.epochs.copy()
        results = capsweep.run(self.path, self.out, overrides=overrides, debug=True, **options)
        self.trained = sum(epoch == 1 for _, epoch in self.epochs - before)
        self.check(results.folder)
        return results

    def check(self, folder):
        """Each row is the mean of runs that were trained just as the study now asks."""
        table, stored = capsweep.load_table(folder), records(folder)
        variants = load_study(folder / "study.yaml").variants
        assert list(table.config) == [variant.name for variant in variants]
        live = [run for run in stored if run.stage != "superseded"]
        assert {run.variant for run in live} == set(table.config)
        for variant, row in zip(variants, table.to_dict("records"), strict=True):
            own = [run for run in live if run.variant == variant.name]
            finals = [run for run in own if run.stage == "final"]
            for run in own:
                assert all(run.chosen[key] in domain for key, domain in variant.space.items())
                wanted = self.source_of(variant.config(run.chosen), run.seed)
                assert {self.sources[line["seconds"]] for line in run.history} == {wanted}
                assert not (run.of_search and run.scores)
            assert sorted(run.seed for run in finals) == sorted(variant.seeds)
            assert len({str(run.chosen) for run in finals}) == 1 and row["n"] == len(finals)
            errors = [run.metrics()["val_error"] for run in finals]
            assert row["val_error_mean"] == pytest.approx(fmean(errors))

    def assert_nothing_was_trained_twice(self):
        assert set(self.epochs.values()) == {1}


@pytest.fixture
def logged_lab(tmp_path, out, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield Lab(tmp_path, out, monkeypatch)
    (tmp_path / "grown.py").unlink()  # so that the next test imports its own


@pytest.fixture
def lab(logged_lab, without_mlflow):
    return logged_lab


def stages(results):
    return results.runs.stage.value_counts().to_dict()


@pytest.mark.slow
def test_a_new_user_widens_adds_a_variant_edits_a_comment_and_copies(logged_lab, capsys):
    lab, folder = logged_lab, logged_lab.out / "study"
    text = "search: {finalists: 1, pruner: none, space: {train.lr: [1e-6, 1e-5, 0.001]}}\n"
    lab.path.write_text(STUDY + text)
    said = command(capsys, "run", lab.path, "--out", lab.out, "--debug", stream="err")
    (widening,) = re.findall(r"upper edge .*: capsweep (run .*)", said)
    command(capsys, *shlex.split(widening))
    lab.check(folder)
    assert {run.chosen["train.lr"] for run in records(folder)} == {1e-6, 1e-5, 0.001, 0.1}
    assert "2 looks at the test set, counting 1 earlier winner" in (folder / "table.md").read_text()

    text = text.replace("0.001", "0.001, 0.1") + "variants: {old: {}, new: {model.hidden: 8}}"
    grown = lab.run(text)
    assert lab.trained == 4 + 2
    assert list(grown.table.note.fillna("").str.contains("2 looks")) == [True, False]
    lab.write_model(comment="It is small.")
    assert lab.run(text).table.equals(grown.table) and not lab.trained
    copy = lab.run(text, "name=copy")
    assert copy.table.equals(grown.table) and copy.runs.reused.str.startswith("study/").all()
    assert capsweep.load_model(copy.folder).classes == list("0123456789")
    lab.assert_nothing_was_trained_twice()
    assert_mlflow_matches(lab.out, "copy")


@pytest.mark.slow
def test_a_changed_setting_starts_a_new_search_and_the_old_one_comes_back(lab, capsys):
    first = lab.run(SEARCH)
    before = numbers(first.folder)
    changed = lab.run(SEARCH, "train.beta=2")
    assert "train.beta was 1.0 and is now 2.0" in capsys.readouterr().err
    assert stages(changed)["superseded"] == len(before) == lab.trained
    assert before.items() < numbers(first.folder).items()
    assert list(changed.runs["train.lr"].unique()[:3]) == list(first.runs["train.lr"].unique()[:3])
    back = lab.run(SEARCH)
    assert not lab.trained and back.table.drop(columns="note").equals(
        first.table.drop(columns="note")
    )
    assert "2 looks at the test set" in back.table.note[0]


@pytest.mark.slow
def test_the_trials_in_a_changed_space_stay_and_inform_the_sampler(lab, monkeypatch, capsys):
    from optuna.samplers import TPESampler

    first = lab.run(SEARCH).runs.query("stage == 'search'")
    lab.run(SEARCH, "search.space.train.lr.high=0.1")
    assert not lab.trained and "Raise search.trials" in capsys.readouterr().err
    known, sample = [], TPESampler.sample_independent

    def spy(self, study, trial, *rest):
        known[:] = [one.params for one in study.trials if one.user_attrs]
        return sample(self, study, trial, *rest)

    monkeypatch.setattr(TPESampler, "infer_relative_search_space", lambda *_: {})
    monkeypatch.setattr(TPESampler, "sample_independent", spy)
    rates = sorted(first["train.lr"].unique())
    narrower = f"search.space.train.lr.high={(rates[-2] + rates[-1]) / 2}"
    runs = lab.run(SEARCH, narrower, "search.space.model.hidden=2,4,8").runs
    assert sorted(tuple(one.values()) for one in known) == [(rate, 4) for rate in rates[:3]]
    assert set(runs.query("`train.lr` == @rates[-1]").stage) == {"superseded"}
    assert runs.query("stage == 'search'").config.nunique() == 4
    lab.assert_nothing_was_trained_twice()


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["curves", "tpe"])
def test_a_renamed_or_copied_search_keeps_trials_that_the_sampler_would_not_draw_again(
    lab, sampler
):
    lab.run(SEARCH, f"search.sampler={sampler}")
    wider = [f"search.sampler={sampler}", "search.space.train.lr.high=0.1", "search.trials=6"]
    first = lab.run(SEARCH, *wider)
    for more in (["name=copy"], ["variants.renamed={}"]):
        again = lab.run(SEARCH, *wider, *more)
        assert not lab.trained and again.table.iloc[:, 1:].equals(first.table.iloc[:, 1:])
    runs = lab.run(SEARCH, *wider, "matrix.model.hidden=4,8").runs.query("stage != 'superseded'")
    assert list(runs.reused.notna()) == list(runs["model.hidden"] == 4)
    lab.run(SEARCH, *wider, "name=repeat", "search.sampler_seed=1")
    shared = 3 if sampler == "curves" else 0  # the own config, the best known one and the centre
    assert lab.trained >= 6 - shared


@pytest.mark.slow
def test_a_search_is_the_same_whatever_is_stored_beside_it(lab):
    text = "search: {sampler: grid, finalists: 1, space: {train.lr: [1e-5, 1e-4, 1e-3, 0.03]}}"
    alone = lab.run(text, "variants.v={}")
    assert "pruned" in set(alone.runs.status)
    expected = numbers(alone.folder)
    lab.run(text, "variants.v={}", "search.pruner=none")
    assert lab.trained == (alone.runs.status == "pruned").sum()
    shutil.move(alone.folder, lab.out / "moved")
    beside = lab.run(text, "variants.v={}")
    assert not lab.trained and numbers(beside.folder) == expected


@pytest.mark.slow
def test_a_reused_run_has_just_the_test_scores_that_its_study_asks_for(lab):
    lab.run("", "name=unseen", test=False)
    turned = lab.run("", "name=turned", "data.tests.turned.rotation=90")
    assert not lab.trained and turned.runs.turned_error.notna().all()
    assert turned.runs.reused.notna().all()
    shutil.rmtree(lab.out / "unseen")
    blind = lab.run("", "name=blind", test=False)
    assert blind.runs.test_error.isna().all() and not list(blind.folder.rglob("*.parquet"))
    plain = lab.run("", "name=plain")
    assert "turned_error" not in plain.runs and plain.runs.test_error.equals(turned.runs.test_error)
    lab.assert_nothing_was_trained_twice()
    lab.run("", "name=tested", "seeds=1000000,")
    lab.run("search: {space: {train.lr: [0.01]}}", "name=searched")
    assert lab.trained == 1  # its trial, although a tested run has that config and seed


@pytest.mark.slow
def test_a_run_whose_model_is_damaged_does_not_serve(lab):
    folder = StudyFolder(lab.run("").folder)
    folder.checkpoint(folder.records()[0]).write_bytes(b"")
    assert list(lab.run("", "name=copy").runs.reused.notna()) == [False, True]
    assert list(lab.run("").runs.reused.notna()) == [True, False] and not lab.trained


@pytest.mark.slow
def test_fresh_trains_anew_even_when_it_is_resumed(lab):
    lab.run("", "name=other")
    lab.run("", "seeds=1", fresh=True)
    assert lab.trained == 1
    assert lab.run("").runs.reused.isna().all() and lab.trained == 1
    lab.run("", "name=other", "train.lr=0.5", fresh=True)
    shutil.rmtree(lab.out / "study")
    lab.run("")
    assert lab.trained == 2  # what was set aside serves no study


@pytest.mark.slow
def test_another_studys_runs_are_found_without_reading_the_rest(lab, monkeypatch):
    lab.run("variants: {a: {}, b: {model.hidden: 5}}")
    opened, read_json = [], fact_files.read_json

    def noted(path, *rest):
        opened.append(path)
        return read_json(path, *rest)

    monkeypatch.setattr(fact_files, "read_json", noted)
    lab.run("search: {sampler: grid, space: {train.lr: [0.5]}}", "name=new", "seeds=1")
    assert not [path for path in opened if path.is_relative_to(lab.out / "study")]


@pytest.mark.slow
def test_a_dry_run_shows_what_is_kept_and_trained_and_writes_nothing(lab, capsys):
    lab.run("variants: {a: {}, b: {model.hidden: 2}, c: {model.hidden: 3}}")
    text = "variants: {a: {seeds: 3}, b: {model.hidden: 5}, renamed: {model.hidden: 3}}"
    lab.path.write_text(STUDY + text)
    before = {path: path.stat().st_mtime_ns for path in lab.out.rglob("*")}
    shown = command(capsys, "run", lab.path, "--out", lab.out, "--dry-run", "--debug")
    assert {path: path.stat().st_mtime_ns for path in lab.out.rglob("*")} == before
    assert "model.hidden was 2 and is now 5 (b)" in shown
    assert re.search("kept +reused +superseded +to train", shown)
    rows = re.findall(r"^(\w+) +(\d) +(\d) +(\d) +(\d)", shown, re.MULTILINE)
    assert ["".join(row) for row in rows] == ["a2001", "b0022", "renamed0200", "c0020"]
    lab.run(text)
    assert f"Runs: {lab.trained}," in shown


@pytest.mark.slow
def test_a_folder_of_format_1_can_change_and_change_back(lab, monkeypatch):
    monkeypatch.setattr(digits, "load_digits", lambda _: DIGITS)
    folder = shutil.copytree(ROOT / "tests" / "stored" / "format-1", lab.out / "format-1")
    path, before = shutil.copy(folder / "study.yaml", lab.path), numbers(folder)

    def run(*overrides):
        return capsweep.run(path, lab.out, overrides=overrides, debug=True)

    assert list(run("name=copy", "seeds=1").runs.reused.notna()) == [True] * 3
    assert stages(run("search=none", "seeds=1")) == {"superseded": 4, "final": 1}
    lab.epochs.clear()
    assert stages(run("search.space.model.concentration.high=20"))["search"] == 2
    assert [epoch for _, epoch in lab.epochs] == [2]  # of the run that had been cut off
    assert sum(numbers(folder)[key][:2] == run[:2] for key, run in before.items()) == 3


@pytest.mark.parametrize(
    ("code", "is_same"),
    [
        ("def f(x):\n    '''Doubles.'''\n\n    return (x  *\n  2, u'a')  # twice", True),
        ("'A module.'\ndef f(x): return x*0x2, \"a\"", True),
        ("def f(x): return x * 2.0, 'a'", False),
        ("def f(x): return 2 * x, 'a'", False),
        ("def f(x): return x * 2, 'b'", False),
        ("def f(x=None): return x * 2, 'a'", False),
    ],
)
def test_comments_docstrings_and_formatting_are_no_change_of_code(lab, code, is_same):
    digests = set()
    lab.path.write_text("seeds: 1")
    for text in ("def f(x): return x * 2, 'a'", code):
        lab.path.with_name("grown.py").write_text(text)
        load_study(lab.path)
        digests.add(import_own("grown:f", "model")[1].digest)
    assert (len(digests) == 1) == is_same


@pytest.fixture
def kill_after(monkeypatch):
    """Kills the study once, after so many writes."""
    killer = Killer(monkeypatch)
    return lambda writes: setattr(killer, "left", writes)


@pytest.mark.slow
def test_a_change_that_is_killed_at_any_write_ends_as_one_never_killed(
    lab, kill_after, monkeypatch
):
    folder = lab.run(SEARCH, "search.seeds=2").folder
    start = shutil.copytree(folder, lab.out.parent / "start")
    change = ["search.seeds=2", "search.space.train.lr.low=3e-4", "variants.renamed={}"]
    expected = [(run.id, run.stage, run.notes) for run in records(lab.run(SEARCH, *change).folder)]
    results = numbers(folder)
    shutil.rmtree(folder)
    start.rename(folder)
    monkeypatch.setattr(
        driver, "write_outputs", lambda *_, **__: capsweep.Results(0, 0, folder, [])
    )
    for kills in range(100):
        kill_after(5 + kills % 3)
        with suppress(Killed):
            capsweep.run(lab.path, lab.out, overrides=change, debug=True)
            break
    assert kills > 4 and numbers(folder) == results
    assert [(run.id, run.stage, run.notes) for run in records(folder)] == expected


EDITS = {
    "name": ["study", "study", "copy"],
    "train.beta": [1, 2],
    "data.split_seed": [0, 1],
    "seeds": [1, 2],
    "variants": ["none", "{a: {}}", "{b: {}}", "{a: {}, c: {model.spare: 2}}"],
    "matrix": ["none", "{train.epochs: [1, 2]}"],
    "search.trials": [2, 3],
    "search.space.train.lr": ["[0.01, 0.1]", "[0.001, 0.01]", "{low: 0.005, high: 0.5}"],
    "search.space.model.hidden": ["none", "[4, 6]"],
    "search": ["{}", "none"],
    "activation": ["ReLU", "Tanh"],
    "comment": ["", "A remark."],
    "images": [0, 1],
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40 if "CAPSWEEP_TEST_LONG" in os.environ else 2))
def test_after_any_edits_a_row_is_of_one_config_data_and_code(lab, kill_after, seed):
    rng, state = random.Random(seed), {key: values[0] for key, values in EDITS.items()}
    ended, finished = {}, set()
    for _ in range(8):
        for key in rng.sample(sorted(EDITS), rng.randint(1, 3)):
            state[key] = rng.choice([one for one in EDITS[key] if one != state[key]])
        lab.write_model(state["activation"], state["comment"])
        lab.images = state["images"]
        overrides = [f"{key}={state[key]}" for key in list(EDITS)[:-3] if key != "variants"]
        text = f"search: {{finalists: 1, pruner: none}}\nvariants: {state['variants']}"
        kill_after(rng.randint(1, 12) if rng.random() < 0.25 else 0)
        before = lab.epochs.copy()
        with suppress(Killed):
            lab.run(text, *overrides)
        trained = lab.epochs - before
        assert set(trained.values()) <= {1} and not finished & {source for source, _ in trained}
        stored = {
            (name, run.id): run for name in ("study", "copy") for run in records(lab.out / name)
        }
        assert ended.items() <= {key: str(run.history) for key, run in stored.items()}.items()
        ended = {key: str(run.history) for key, run in stored.items() if run.status == "done"}
        finished |= {lab.sources[stored[key].history[-1]["seconds"]] for key in ended}
    assert finished
