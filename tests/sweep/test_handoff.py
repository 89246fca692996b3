"""A study's folder that is moved, while its project is deleted, and with nothing trusted."""

import itertools
import shutil
import string
import sys

import pytest
import torch
from helpers import command, numbers
from hypothesis import given
from hypothesis import strategies as st
from pictures import two_classes, write

import capsweep
from capsweep import InputError, user_code
from capsweep.reads.secrets import may_be_secret

STUDY = """\
name: study
data: {path: images, size: 8, shift: 0, val_size: 0.2, test_size: 0.2}
model: NAME_net:Net
metrics: NAME_metric:mine
model_folders: [../lib]
train: {epochs: 1, loss: "NAME_loss:mine"}
resources: {gpus_per_worker: 0}
seeds: 1
"""
MODEL = """\
import json
from pathlib import Path
import torch
from NAME_helper import SHIFT

HERE = Path(__file__).parent

class Net(torch.nn.Linear):
    def __init__(self, channels, size, classes):
        super().__init__(channels * size * size, classes)
        self.gain = json.loads((HERE / "gain.json").read_text())
        self.key = (HERE / ".env").read_text() if (HERE / ".env").exists() else ""

    def forward(self, images):
        late = float((HERE / "late.txt").read_text())
        return super().forward(images.flatten(1) + SHIFT) * self.gain * late
"""
LOSS = """\
def mine(logits, labels):
    return -logits.log_softmax(1)[range(len(labels)), labels]
"""
IMAGES = torch.linspace(0, 1, 192).reshape(1, 3, 8, 8)
NUMBERS = itertools.count()


class Project:
    def __init__(self, tmp_path, monkeypatch):
        self.top, self.patch, self.name = tmp_path, monkeypatch, f"moved{next(NUMBERS)}"
        self.home = tmp_path / "alice"
        self.code = self.home / "project"
        self.folder = self.home / "results" / "study"
        self.path = list(sys.path)
        write(self.code / "images", two_classes())
        self.write("study.yaml", STUDY)
        self.write("NAME_net.py", MODEL)
        self.write("NAME_metric.py", "def mine(p, y):\n    return 7\n")
        self.write("../lib/NAME_helper.py", "SHIFT = 0.5\n")
        self.write("NAME_loss.py", LOSS)
        self.write("gain.json", "2")
        self.write("late.txt", "1")
        self.write("notes.txt", "never read")

    def write(self, name, text):
        file = self.code / name.replace("NAME", self.name)
        file.parent.mkdir(exist_ok=True)
        file.write_text(text.replace("NAME", self.name))

    def run(self, study=None, *overrides, **options):
        self.restart()
        out = "results" if study == self.folder else self.folder.parent
        study = study or self.code / "study.yaml"
        return capsweep.run(study, out, overrides=overrides, debug=True, **options)

    def logits(self, **options):
        self.restart()
        return capsweep.load_model(self.folder, seed=0, **options)(IMAGES).tolist()

    def restart(self):
        """As a new process would find things."""
        sys.path[:] = self.path
        for name in [name for name in sys.modules if name.startswith(f"{self.name}_")]:
            del sys.modules[name]
        user_code._forget([path for path in user_code._imported if self.name in path])

    def hand_off(self, machine="bob"):
        self.folder = shutil.copytree(self.folder, self.top / "bob" / "from alice")
        self.images = shutil.copytree(self.code / "images", self.top / "scans")
        shutil.rmtree(self.home)
        if machine:
            self.patch.setenv("XDG_CACHE_HOME", str(self.top / machine / "cache"))

    def copied(self):
        copy = self.folder / "state" / "code"
        files = [file for file in copy.rglob("*") if file.is_file() and file.suffix != ".pyc"]
        return {str(file.relative_to(copy)).replace(self.name, "NAME") for file in files}


@pytest.fixture
def project(tmp_path, monkeypatch, without_mlflow):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path, monkeypatch)


@pytest.mark.slow
def test_a_moved_folder_predicts_names_its_images_and_resumes(project, capsys):
    project.run()
    logits, before = project.logits(), numbers(project.folder)
    table = command(capsys, "table", project.folder)
    unbroken = capsweep.run(project.code / "study.yaml", "all", overrides=["seeds=2"], debug=True)
    in_the_project = {"NAME_net.py", "NAME_metric.py", "NAME_loss.py", "gain.json", "late.txt"}
    assert project.copied() == {"1/lib/NAME_helper.py", *(f"1/project/{n}" for n in in_the_project)}
    project.hand_off()

    assert command(capsys, "table", project.folder) == table
    with pytest.raises(InputError, match="add --trust"):
        project.logits()
    with pytest.raises(InputError, match="add --trust"):
        project.run(project.folder)
    assert f"{project.name}_net" not in sys.modules
    assert project.logits(trust=True) == logits
    with pytest.raises(InputError, match=f"data.path=PATH, for {project.code / 'images'}"):
        project.run(project.folder, trust=True)
    assert numbers(project.folder) == before

    results = project.run(project.folder, f"data.path={project.images}", "seeds=2")
    assert results.folder == project.folder and list(results.runs.test_mine) == [7, 7]
    assert numbers(project.folder) == numbers(unbroken.folder)
    assert not results.runs.reused.any() and "has changed" not in capsys.readouterr().err
    assert str(project.home) not in (project.folder / "study.yaml").read_text()
    assert project.logits() == logits
    project.run(project.folder, "seeds=1", fresh=True)
    assert numbers(project.folder) == before


@pytest.mark.slow
def test_the_copy_hides_no_edit_and_is_trusted_by_its_content_alone(project):
    project.run()
    first = project.logits()
    project.write("../lib/NAME_helper.py", "SHIFT = 0.25\n")
    project.run(project.folder / "study.yaml")
    edited = project.logits()
    assert edited != first
    project.hand_off(machine=None)
    assert project.logits() == edited

    (helper,) = project.folder.glob("state/code/1/lib/*.py")
    helper.write_text("SHIFT = 0.125\n")
    with pytest.raises(InputError, match="add --trust"):
        project.logits()
    project.run(project.folder, f"data.path={project.images}", trust=True)
    assert project.logits() not in (first, edited) and helper.read_text() == "SHIFT = 0.125\n"


@pytest.mark.slow
def test_a_secret_stays_behind_and_is_named_before_a_run_is_superseded(project, capsys):
    project.write(".env", "KEY=hunter2")
    project.run()
    assert f"no copy of {project.code / '.env'}, which may hold a secret" in capsys.readouterr().err
    project.hand_off()
    files = filter(lambda file: file.is_file(), project.folder.rglob("*"))
    assert not any(b"hunter2" in file.read_bytes() for file in files)
    with pytest.raises(InputError, match=r"not here. Bring them:\n.*/state/code/1/project/\.env"):
        project.run(project.folder, f"data.path={project.images}", trust=True)


@pytest.mark.slow
def test_code_that_came_with_a_study_outlives_a_namesake(project):
    project.run()
    shutil.copytree(project.home, project.top / "carol")
    project.hand_off()
    project.code = project.top / "carol" / "project"
    project.write("gain.json", "3")
    project.folder = project.folder.rename(project.folder.with_name("study"))
    project.run()
    assert (project.folder / "state/code/1/project/gain.json").read_text() == "3"
    assert (project.folder / "state/code.earlier/project/gain.json").read_text() == "2"


@pytest.mark.parametrize(
    ("name", "text", "is_secret"),
    [
        ("credentials.json", "{}", True),
        ("hf_token.txt", "abc", True),
        ("id_rsa", "-----BEGIN OPENSSH PRIVATE KEY-----", True),
        ("config.yaml", "width: 3\nwandb_api_key: 0123456789abcdef\n", True),
        ("config.json", '{"password": "sesame"}', True),
        ("net.py", 'os.environ["HF_TOKEN"] = "abcdefgh12345678"', True),
        ("net.py", 'URI = "postgresql://me:sesame@db/runs"', True),
        (
            "net.py",
            'cls_token = zeros(128)\ntoken = "class_token"\nkey = environ["API_KEY"]',
            False,
        ),
        ("class_token.py", "token = width12345678", False),
        ("tokenizer.json", '{"pad_token": "<pad>", "max_tokens": 128}', False),
        ("cls_token.pt", "PK\0", False),
    ],
)
def test_what_may_be_a_secret(tmp_path, name, text, is_secret):
    (tmp_path / name).write_text(text)
    assert may_be_secret(tmp_path / name) == is_secret


@given(before=st.text(string.printable))
def test_a_key_is_found_after_any_text(tmp_path_factory, before):
    file = tmp_path_factory.getbasetemp() / "settings.py"
    file.write_text(f"{before}\nAWS = 'AKIA{'A1' * 8}'", "utf-8")
    assert may_be_secret(file)
