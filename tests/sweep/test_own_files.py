"""After an edit to anything of the user's that a run read, the study is what a new one would be."""

import importlib
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from helpers import cli, records
from pictures import two_classes, write

import capsweep
from capsweep import InputError
from capsweep.executors.worker import Worker
from capsweep.records.folder import StudyFolder
from capsweep.training.run import Run
from capsweep.user_code import forget_edited

pytestmark = pytest.mark.slow

STUDY = """\
data: {name: digits, size: 8, shift: 0, train_size: 32, val_size: 40, test_size: 40}
model: edited_net:Net
train: {epochs: 2, batch_size: 16}
resources: {gpus_per_worker: 0}
seeds: 2
"""
SEARCH = "search: {trials: 4, finalists: 1, space: {train.lr: {low: 0.001, high: 0.1}}}\n"
MODEL = """\
import concurrent.futures, functools, glob, importlib, json, sys
from pathlib import Path
import numpy as np, pandas as pd, safetensors.torch, torch

HERE = Path(__file__).parent
{top}

class Net(torch.nn.Linear):
    def __init__(self, channels, size, classes):
        super().__init__(channels * size * size, classes)
        {build}

    def forward(self, images):
        {forward}
        return super().forward(images.flatten(1)) * float(self.gain)
"""


def as_python(path, gain):
    path.write_text(f"GAIN = {gain}\n")


def as_json(path, gain):
    path.write_text(str(gain))


# The code that reads a gain, the file that holds it, and how that is written.
WAYS = {
    "an import in a function": (
        {"build": "from edited_gain import GAIN; self.gain = GAIN"},
        "edited_gain.py",
        as_python,
    ),
    "an import in forward": (
        {"forward": "import edited_gain; self.gain = edited_gain.GAIN"},
        "edited_gain.py",
        as_python,
    ),
    "an import by a computed name": (
        {"build": "self.gain = importlib.import_module('edited_' + 'gain').GAIN"},
        "edited_gain.py",
        as_python,
    ),
    "an import from another folder": (
        {
            "top": "sys.path.append(str(HERE.parent / 'lib')); from edited_gain import GAIN",
            "build": "self.gain = GAIN",
        },
        "../lib/edited_gain.py",
        as_python,
    ),
    "settings read on import": (
        {"top": "GAIN = json.loads((HERE / 'gain.json').read_text())", "build": "self.gain = GAIN"},
        "gain.json",
        as_json,
    ),
    "settings in the current folder": (
        {"build": "self.gain = json.loads(Path('gain.json').read_text())"},
        "../gain.json",
        as_json,
    ),
    "cached settings": (
        {
            "top": "read = functools.cache(lambda: json.loads((HERE / 'gain.json').read_text()))",
            "build": "self.gain = read()",
        },
        "gain.json",
        as_json,
    ),
    "a helper in a folder without __init__.py": (
        {"top": "from edited_utils import edited_gain", "build": "self.gain = edited_gain.GAIN"},
        "edited_utils/edited_gain.py",
        as_python,
    ),
    "a read in a thread": (
        {
            "top": "def read(): return (HERE / 'gain.json').read_text()",
            "build": "self.gain = concurrent.futures.ThreadPoolExecutor().submit(read).result()",
        },
        "gain.json",
        as_json,
    ),
    "a writable memory map": (
        {"build": "self.gain = np.memmap(HERE / 'gain.bin', float).item()"},
        "gain.bin",
        lambda path, gain: np.array(gain).tofile(path),
    ),
    "a Parquet file": (
        {"build": "self.gain = pd.read_parquet(HERE / 'gain.parquet').gain[0]"},
        "gain.parquet",
        lambda path, gain: pd.DataFrame({"gain": [gain]}).to_parquet(path),
    ),
    "torch's weights": (
        {"build": "self.gain = torch.load(HERE / 'gain.pt').item()"},
        "gain.pt",
        lambda path, gain: torch.save(torch.tensor(gain), path),
    ),
    "numpy's weights": (
        {"build": "self.gain = np.load(HERE / 'gain.npy').item()"},
        "gain.npy",
        np.save,
    ),
    "safetensors": (
        {"build": "self.gain = safetensors.torch.load_file(HERE / 'g.safetensors')['g'].item()"},
        "g.safetensors",
        lambda path, gain: safetensors.torch.save_file({"g": torch.tensor(gain)}, path),
    ),
}


class Lab:
    """A user's folder, without MLflow. `epochs` counts what the last run trained."""

    def __init__(self, top, monkeypatch):
        self.top, self.folder, self.epochs = top, top / "code", 0
        for name in ("code", "lib"):
            (top / name).mkdir()
        self.path = self.folder / "study.yaml"
        train_epoch = Run.train_epoch

        def counted(run):
            self.epochs += 1
            train_epoch(run)

        monkeypatch.setattr(Run, "train_epoch", counted)

    def write_model(self, **code):
        parts = {"top": "", "build": "", "forward": ""} | code
        (self.folder / "edited_net.py").write_text(MODEL.format(**parts))

    def run(self, text="", *overrides, out="results"):
        """Every number of the runs that apply."""
        importlib.invalidate_caches()
        self.path.write_text(STUDY + text)
        self.epochs = 0
        runs = capsweep.run(self.path, self.top / out, overrides=overrides, debug=True).runs
        runs = runs[runs.stage != "superseded"]
        return runs.filter(regex="^(seed|stage|val_|test_|train.lr)").fillna(0).to_dict("list")


@pytest.fixture
def lab(tmp_path, monkeypatch, without_mlflow):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(tmp_path)
    yield Lab(tmp_path, monkeypatch)
    for file in tmp_path.rglob("edited_*.py"):
        file.unlink()
    forget_edited()
    sys.modules.pop("edited_utils", None)


@pytest.mark.parametrize("way", WAYS)
def test_an_edit_gives_what_a_new_out_gives_and_undoing_it_trains_nothing(lab, way, capsys):
    code, name, save = WAYS[way]
    file = lab.folder / name
    file.parent.mkdir(exist_ok=True)
    lab.write_model(**code)
    save(file, 1.0)
    original = file.read_bytes()
    first = lab.run()
    assert lab.run() == first and not lab.epochs

    save(file, 3.0)
    with pytest.raises(InputError, match="gives other logits"):
        forget_edited()
        capsweep.load_model(lab.top / "results" / "study")
    edited = lab.run()
    said = capsys.readouterr().err
    assert (
        f"{file.name}, which edited_net:Net reads, has changed" in said or "the source of" in said
    )
    assert edited == lab.run(out="new") != first

    file.write_bytes(original)
    assert lab.run() == first and not lab.epochs


def relink(folder):
    (folder / "link").unlink()
    (folder / "link").symlink_to("3")


@pytest.mark.parametrize(
    ("gain", "edit"),
    [
        ("3 if (HERE / 'new.txt').exists() else 1", lambda folder: (folder / "new.txt").touch()),
        ("1 + len(list(HERE.glob('*.txt')))", lambda folder: (folder / "new.txt").touch()),
        ("1 + len(glob.glob('code/*.txt'))", lambda folder: (folder / "new.txt").touch()),
        ("len(list(HERE.iterdir()))", lambda folder: (folder / "new.txt").touch()),
        ("(HERE / 'link').resolve().read_text()", relink),
        ("default(HERE / 'default')", lambda folder: (folder / "default").write_text("3")),
    ],
)
def test_a_file_that_appears_or_a_link_that_moves_is_an_edit(lab, gain, edit):
    top = "def default(path):\n    if not path.exists(): path.write_text('1')\n"
    top += "    return path.read_text()\ndefault(HERE / 'default')"
    lab.write_model(top=top, build=f"self.gain = {gain}")
    for name in ("1", "3"):
        (lab.folder / name).write_text(name)
    (lab.folder / "link").symlink_to("1")
    (lab.folder / "__pycache__").mkdir()
    first = lab.run()
    assert lab.run() == first and not lab.epochs
    edit(lab.folder)
    assert lab.run() == lab.run(out="new") != first


def test_a_module_that_a_notebook_imported_first_is_trained_as_it_is_on_disk(lab):
    code, name, save = WAYS["settings read on import"]
    lab.write_model(**code)
    save(lab.folder / name, 1.0)
    sys.path.append(str(lab.folder))
    importlib.import_module("edited_net")
    save(lab.folder / name, 3.0)
    lab.run()
    assert sys.modules["edited_net"].GAIN == 3
    save(lab.folder / name, 5.0)
    assert lab.run() == lab.run(out="new") and sys.modules["edited_net"].GAIN == 5


def test_a_copy_of_a_project_has_its_own_code_in_the_same_process(lab):
    lab.write_model(build="self.gain = 1")
    first = lab.run()
    lab.folder = shutil.copytree(lab.folder, lab.top / "copy")
    lab.path = lab.folder / "study.yaml"
    assert lab.run() == first and not lab.epochs
    lab.write_model(build="self.gain = 3.0")
    assert lab.run() != first


def test_a_search_starts_again_and_no_other_study_gets_a_stale_run(lab):
    code, name, save = WAYS["an import in a function"]
    lab.write_model(**code)
    save(lab.folder / name, 1.0)
    first = lab.run(SEARCH)
    (lab.folder / name).write_text("# A comment.\nGAIN = 1.0")
    assert lab.run(SEARCH, "name=copy") == first and not lab.epochs

    save(lab.folder / name, 3.0)
    new = lab.run(SEARCH, out="new")
    assert lab.run(SEARCH, "name=another") == new != first
    assert lab.run(SEARCH) == new and not lab.epochs


def test_what_the_model_writes_and_what_another_model_reads_are_no_edit(lab):
    log = "log = HERE / 'log.txt'; log.open('a').close(); log.write_text(log.read_text() + '.')"
    lab.write_model(build=f"self.gain = 1; {log}")
    other = MODEL.format(top="", forward="", build="from edited_gain import GAIN; self.gain = GAIN")
    (lab.folder / "edited_other.py").write_text(other)
    rows = "variants: {other: {model: 'edited_other:Net'}, logging: {}}"
    for gain in (1.0, 2.0):
        as_python(lab.folder / "edited_gain.py", gain)
        lab.run(rows)
    assert lab.epochs == 2 * 2


def test_an_edit_while_the_study_runs_stops_it_before_a_row_is_mixed(lab, monkeypatch):
    code, name, save = WAYS["numpy's weights"]
    lab.write_model(**code)
    save(lab.folder / name, 1.0)
    prepare = Worker.prepare

    def edited_before_the_second(worker):
        save(lab.folder / name, 1.0 + worker.unfinished[0])
        return prepare(worker)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="while the study ran"):
        patch.setattr(Worker, "prepare", edited_before_the_second)
        lab.run()
    assert list(capsweep.load_table(lab.top / "results" / "study").n) == [1]
    assert lab.run() == lab.run(out="new")


def test_a_file_that_a_worker_lacks_stops_the_study_and_fails_no_run(lab, monkeypatch):
    code, name, save = WAYS["numpy's weights"]
    lab.write_model(**code)
    save(lab.folder / name, 1.0)
    prepare = Worker.prepare

    def gone_after_an_epoch(worker):
        if lab.epochs:
            (lab.folder / name).unlink()
        return prepare(worker)

    said = r"gain\.npy, which edited_net:Net reads, is missing .*FileNotFoundError.* Put it there"
    with monkeypatch.context() as patch, pytest.raises(InputError, match=said):
        patch.setattr(Worker, "prepare", gone_after_an_epoch)
        lab.run(SEARCH)
    save(lab.folder / name, 1.0)
    assert lab.run(SEARCH) == lab.run(SEARCH, out="new")


def test_a_metrics_helper_and_its_file_count_as_its_code(lab):
    lab.write_model(build="self.gain = 1")
    (lab.folder / "edited_metric.py").write_text(
        "def mine(p, y):\n"
        "    from edited_gain import GAIN\n"
        "    return GAIN + float(open('offset.txt').read())\n"
    )
    for gain, offset, seeds in ((1, 0, 1), (2, 0, 2), (2, 10, 3)):
        as_python(lab.folder / "edited_gain.py", gain)
        (lab.top / "offset.txt").write_text(str(offset))
        runs = lab.run("metrics: edited_metric:mine", f"seeds={seeds}")
        assert runs["test_mine"] == runs["val_mine"] == [gain + offset] * seeds
        assert lab.epochs == 2


def test_a_renamed_class_and_an_edited_column_reach_the_model_and_its_predictions(lab):
    lab.write_model(build="self.gain = 1")
    images = write(lab.top / "images", two_classes())
    own = [f"data.path={images}", "data.train_size=none", "data.val_size=0.2", "data.test_size=0.2"]
    lab.run("", *own)
    folder = StudyFolder(lab.top / "results" / "study")
    first, second = capsweep.load_model(folder.path).classes
    for old in list(images.rglob(first)):
        old.rename(old.with_name(f"{first}er"))
    lab.run("", *own)
    assert capsweep.load_model(folder.path).classes == [f"{first}er", second]

    files = sorted(file.relative_to(images) for file in images.rglob("*.PNG"))
    for light in ("day", "night"):
        rows = [f"{file},{light}" for file in files]
        (images / "metadata.csv").write_text("\n".join(["file_name,light", *rows]))
        lab.run("", *own)
        predictions = pd.read_parquet(folder.predictions(folder.best_run())["test"])
        assert set(predictions.light) == {light} and f"{first}er" in set(predictions.label)
    assert not lab.epochs


@pytest.mark.long
def test_rays_workers_report_what_they_read(lab, out):
    code, name, save = WAYS["an import in forward"]
    lab.write_model(**code)
    lab.path.write_text(STUDY.replace("seeds: 2", "seeds: 1"))
    save(lab.folder / name, 1.0)
    cli("run", lab.path, "--out", out)
    save(lab.folder / name, 3.0)
    capsweep.run(lab.path, out, debug=True)
    assert [run.stage for run in records(out / "study")] == ["superseded", "final"]
