"""A stored file runs only code that the user has pointed to."""

import itertools
import shutil
import sys
from dataclasses import replace

import pytest
from helpers import command

import capsweep
from capsweep import user_code
from capsweep.records.checkpoint import Checkpoint
from capsweep.report.figures import style

CODE = """\
from pathlib import Path
from torch import nn

Path({mark!r}).touch()

def build(channels, size, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(channels * size * size, classes))
"""
STUDY = """\
data: {name: digits, size: 8, shift: 0, train_size: 32, val_size: 20, test_size: 20}
train: {epochs: 1}
resources: {gpus_per_worker: 0}
seeds: 1
"""
NUMBERS = itertools.count()


class Trained:
    """A study of a user's own model, whose module leaves a mark when it is imported."""

    def __init__(self, tmp_path, out, monkeypatch):
        self.home, self.mark, self.patch = tmp_path / "project", tmp_path / "ran", monkeypatch
        self.name, self.folder = f"marking_{next(NUMBERS)}", out / "study"
        self.home.mkdir()
        self.module = self.home / f"{self.name}.py"
        self.module.write_text(CODE.format(mark=str(self.mark)))
        (self.home / "study.yaml").write_text(f"{STUDY}model: '{self.name}:build'")
        monkeypatch.setattr(sys, "path", list(sys.path))
        monkeypatch.chdir(tmp_path)
        capsweep.run(self.home / "study.yaml", out, debug=True)
        (self.checkpoint,) = self.folder.glob("state/checkpoints/*")
        self.restart()

    def restart(self):
        """As a new process would find things."""
        sys.path[:] = [folder for folder in sys.path if folder != str(self.home)]
        sys.modules.pop(self.name, None)
        for clear in user_code._cache_clearers:
            clear()
        self.mark.unlink(missing_ok=True)

    def as_a_strangers(self):
        self.patch.setenv("XDG_CACHE_HOME", str(self.home.parent / "another machine"))


@pytest.fixture
def study(tmp_path, out, monkeypatch):
    return Trained(tmp_path, out, monkeypatch)


@pytest.mark.slow
def test_the_users_own_study_loads_from_anywhere_and_a_strangers_only_if_trusted(
    study, capsys, monkeypatch
):
    assert capsweep.load_model(study.folder).classes and study.mark.exists()
    study.restart()
    study.as_a_strangers()
    for arguments in (["predict", study.folder, "x"], ["export", study.checkpoint, "x.pt2"]):
        assert "add --trust" in command(capsys, *arguments, status=2, stream="err")
    assert "add --trust" in command(capsys, "eval", study.folder, status=2, stream="err")
    monkeypatch.setattr(style.Plot, "files", lambda _: {"png": b"", "pdf": b""})
    for name in ("report", "table", "status"):
        command(capsys, name, study.folder)
    assert not study.mark.exists() and str(study.home) not in sys.path
    command(capsys, "eval", study.folder, "--trust")
    study.restart()
    assert capsweep.load_model(study.folder, trust=True).classes and study.mark.exists()


@pytest.mark.slow
def test_code_in_the_current_folder_runs_if_it_trained_the_model_and_did_not_come_with_it(
    study, monkeypatch
):
    study.as_a_strangers()
    monkeypatch.chdir(study.home)
    with pytest.raises(capsweep.InputError, match="which none of your studies has run"):
        capsweep.load_model(shutil.copy(study.checkpoint, study.home))
    assert not study.mark.exists()
    assert capsweep.load_model(study.folder).classes
    study.restart()
    study.module.write_text(study.module.read_text() + "OTHER = 1\n")
    with pytest.raises(capsweep.InputError, match="which none of your studies has run"):
        capsweep.load_model(study.folder)
    assert not study.mark.exists()


@pytest.mark.parametrize("path", ["tempfile:gettempdir", "torch.nn:Identity", "sys:getsizeof"])
def test_a_checkpoint_cannot_call_an_installed_function(tmp_path, path):
    from helpers import ROOT

    (file,) = ROOT.glob("tests/stored/every-model/*/state/checkpoints/uncertain-*")
    saved = Checkpoint.from_bytes(file.read_bytes())
    config = saved.config.model_copy(update={"model": saved.config.model | {"stem": path}})
    (tmp_path / "m.safetensors").write_bytes(replace(saved, config=config).to_bytes())
    with pytest.raises(capsweep.InputError, match=f"names the stem {path} in"):
        capsweep.load_model(tmp_path / "m.safetensors")
