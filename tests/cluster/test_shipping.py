"""What `ray up` and `ray submit` send, replace and delete.

The provider, rsync and the head's scripts are real. A folder stands for the head, in place of SSH.
"""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import click
import pytest
import typer.main
import yaml
from helpers import ROOT, wait_for
from ray.autoscaler._private.util import prepare_config
from ray.autoscaler.node_provider import NodeProvider

import capsweep
from capsweep.cli import app
from capsweep.sweep.launcher import Machines

pytestmark = pytest.mark.skipif(not shutil.which("rsync"), reason="needs rsync")

SHIPPED = ROOT / "cluster" / "loopback.yaml"
STORED = ROOT / "tests" / "stored" / "every-model" / "cluster" / "loopback.yaml"
CAPSWEEP = ["capsweep/run.py", "search_spaces/start/quickstart.yaml", "pyproject.toml", "README.md"]
CAPSWEEP += ["cluster/constraints.txt"]
KEY = "-----BEGIN OPENSSH PRIVATE KEY-----"


class NoSsh:
    """Ray's command runner, for a head whose home is a folder here."""

    def __init__(self, home):
        self.home = home

    def run(self, cmd, **_):
        variables = os.environ | {"HOME": str(self.home)}
        done = subprocess.run(["bash", "-c", cmd], env=variables, cwd=self.home)
        if done.returncode:
            raise click.ClickException("SSH command failed.")

    def run_init(self, **_):
        pass

    def run_rsync_up(self, source, target, options=None):
        rules = [f"--exclude={pattern}" for pattern in (options or {}).get("rsync_exclude") or []]
        paths = [path.replace("~", str(self.home)) for path in (source, target)]
        subprocess.run(["rsync", "-a", *rules, *paths], check=True)

    run_rsync_down = run_rsync_up


class Cluster:
    """Makes the calls that Ray's commands make."""

    def __init__(self, folder):
        self.laptop, self.head = folder / "laptop", folder / "home" / "capsweep-cluster"
        self.head.parent.mkdir()
        write(self.laptop, dict.fromkeys(CAPSWEEP, "# nothing"))

    def use(self, file, **more):
        config = prepare_config(yaml.safe_load(file.read_text()) | more)
        self.config = Machines.bootstrap_config(config)
        self.options = {"rsync_exclude": self.config["rsync_exclude"]}

    def runner(self):
        provider = object.__new__(Machines)
        provider.provider_config = self.config["provider"]
        return provider.get_command_runner()

    def up(self):
        runner = self.runner()
        for target, source in self.config["file_mounts"].items():
            runner.run(f"mkdir -p {Path(target).parent}")
            slash = "/" if Path(source).is_dir() else ""
            runner.run_rsync_up(source + slash, target + slash, self.options)
        runner.run_init()

    def submit(self, *arguments, script="capsweep/run.py"):
        with click.Context(click.Command("submit")) as context:
            context.params = {"script": script, "script_args": arguments, "args": None}
            self.runner().run_rsync_up(script, f"~/{Path(script).name}", self.options)

    def files(self):
        """Those on the head, but for capsweep's own."""
        paths = [path for path in self.head.rglob("*") if path.is_file()]
        names = {path.relative_to(self.head).as_posix() for path in paths}
        assert names >= set(CAPSWEEP)
        return {name for name in names - set(CAPSWEEP) if not name.startswith(".cluster-")}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def read(folder, names):
    return {name: (folder / name).read_text() for name in names}


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    made = Cluster(tmp_path)
    monkeypatch.chdir(made.laptop)
    monkeypatch.setattr(NodeProvider, "get_command_runner", lambda _: NoSsh(made.head.parent))
    made.use(SHIPPED)
    return made


STUDY = """
model_folders: [../zoo]
data:
  path: ../private
  root: ../sets
  tests: {scans: {path: ../scans/labels.csv}, made: {name: "my_data:make"}}
  ood: {path: odd.npz}
metrics: ["scores:brier"]
variants:
  own: {model: {name: "nets.small:build", weights: start.pt}}
  tuned: {search: {space: {train.init_from: {values: [../results/base]}}}}
matrix: {model.stem: ["stem:make"]}
"""
NEEDED = {
    "studies/s.yaml": STUDY,
    "studies/odd.npz": "",
    "studies/scores.py": "def brier():\n    import late",
    "studies/late.py": "import importlib; importlib.import_module('later')",
    "later.py": "import only_on_the_head",
    "nets/__init__.py": "",
    "nets/small.py": "from .parts import block; open('sizes.json'); load_dotenv('.env')",
    "nets/parts.py": "import helper",
    "nets/sizes.json": "",
    "helper.py": "",
    "my_data.py": "ImageFolder('birds')",
    "birds/owl/1.png": "",
    "zoo/stem.py": "",
    "start.pt": "",
    "pets/cat/1 [a]*.jpg": "",
    "scans/labels.csv": "",
    "scans/1.png": "",
    "sets/mnist/t10k-labels-idx1-ubyte": "",
    "results/base/state/manifest.json": "",
}
PRIVATE = {
    ".env": "",
    ".gitignore": "pets\nresults",
    "credentials.json": "",
    "deploy.py": "",
    "id_rsa": KEY,
    "capsweep/.env": "",
    "capsweep/token.txt": "",
    "nets/.env": "",
    "zoo/token.txt": "",
    "pets/.env": "",
    "pets/key.pem": KEY,
    "private/cat/1.jpg": "",
    "results/other/table.md": "",
    "studies/other.yaml": "",
}


@pytest.mark.slow
@pytest.mark.parametrize("file", [SHIPPED, STORED], ids=["shipped", "stored"])
def test_only_the_study_and_what_it_names_travel(cluster, file):
    write(cluster.laptop, NEEDED | PRIVATE)
    cluster.use(file)
    cluster.up()
    assert cluster.files() == set()
    cluster.submit("--out", "studies/other.yaml", "data.path=pets", "studies/s.yaml", "--debug")
    assert cluster.files() == set(NEEDED)
    assert (cluster.head / ".cluster-env").stat().st_mode & 0o077 == 0
    assert {path.name for path in cluster.head.parent.iterdir()} == {"capsweep-cluster", "run.py"}


@pytest.mark.slow
def test_a_refresh_leaves_all_that_a_study_wrote(cluster, capfd):
    study = "model: {name: 'net:make', notes: notes.txt}\ntrain.init_from: runs/base"
    model = "runs/base/state/checkpoints/a.safetensors"
    sent = {"s.yaml": study, "net.py": "", "notes.txt": "old", model: "old"}
    write(cluster.laptop, sent | {"runs/base/state/manifest.json": "old"})
    cluster.submit("s.yaml")
    names = ["runs/mlflow.db", "runs/base/state/manifest.json", "runs/base/table.md"]
    written = dict.fromkeys([*names, "notes.txt", "net.onnx", "capsweep/out/a.py"], "the head's")
    write(cluster.head, written)
    write(cluster.laptop, dict.fromkeys([*names, "notes.txt", "net.onnx"], "stale"))
    (cluster.laptop / model).unlink()

    cluster.submit("s.yaml")
    cluster.up()
    assert read(cluster.head, [*written, model]) == written | {model: "old"}
    assert "The head has written its own runs/base" in capfd.readouterr().out

    os.utime(cluster.head / "net.onnx", (0, 0))
    with pytest.raises(click.ClickException):
        cluster.submit("s.yaml", "train.init_from=net.onnx")
    assert "yours is newer" in capfd.readouterr().err
    assert read(cluster.head, written) == written


@pytest.mark.slow
def test_what_is_deleted_or_edited_at_home_is_so_on_the_head(cluster):
    files = {"s.yaml": "model: 'net:make'\ndata.path: pets", "net.py": "import old.a, same"}
    files |= {"old/a.py": "", "same.py": "A = 1", "pets/train/cat/1.png": "", "other.yaml": "a: 1"}
    write(cluster.laptop, files)
    (cluster.laptop / "pets").chmod(0o700)
    cluster.submit("s.yaml")

    def on_the_head(code):
        return subprocess.run([sys.executable, "-c", code], cwd=cluster.head).returncode

    assert on_the_head("import net") == 0
    Path("old").rename("new")
    Path("pets/train").rename("pets/test")
    was = Path("same.py").stat()
    write(cluster.laptop, {"same.py": "A = 7", "net.py": "import new.a, same"})
    os.utime("same.py", ns=(was.st_atime_ns, was.st_mtime_ns))
    cluster.submit("s.yaml")
    assert on_the_head("import net; exit(net.same.A)") == 7
    assert on_the_head("import old") == 1
    assert [path.name for path in (cluster.head / "pets").iterdir()] == ["test"]
    assert (cluster.head / "pets").stat().st_mode & 0o077 == 0

    write(cluster.laptop, {"same.py": "A = 8"})
    cluster.submit("other.yaml")  # the first study may be running, or be reported on later
    assert on_the_head("import net; exit(net.same.A)") == 8


def test_a_head_that_was_a_mirror_loses_old_modules_and_no_result(cluster):
    write(cluster.head, {"gone.py": "", "s.yaml": "old", "results/a/table.md": ""})
    write(cluster.head, {".cluster-env": ""})
    mirrored = (cluster.head / ".cluster-env").stat().st_mtime_ns

    def write_a_result():
        write(cluster.head, {"runs/mlflow.db": ""})
        return (cluster.head / "runs/mlflow.db").stat().st_ctime_ns > mirrored

    wait_for(write_a_result)
    write(cluster.laptop, {"s.yaml": "seeds: 1"})
    cluster.submit("s.yaml")
    assert cluster.files() == {"s.yaml", "results/a/table.md", "runs/mlflow.db"}


def test_links_a_table_at_the_top_and_the_files_own_exclusions(cluster, tmp_path):
    study = "data: {path: labels.csv, root: shared, ood: {path: linked/odd}}\ntrain.init_from: kept"
    files = {"s.yaml": study, "labels.csv": "", "a/1.png": "", "real/odd/x.npz": ""}
    write(cluster.laptop, files | {"credentials.json": "", "kept/home/model": ""})
    Path("linked").symlink_to(cluster.laptop / "real")
    Path("shared").symlink_to(tmp_path / "elsewhere")
    cluster.use(SHIPPED, rsync_exclude=["/kept"])
    cluster.submit("s.yaml")
    assert cluster.files() == set(files)
    assert (cluster.head / "linked").resolve() == cluster.head / "real"
    assert (cluster.head / "shared").readlink() == tmp_path / "elsewhere"
    with pytest.raises(click.ClickException, match="names the whole checkout"):
        cluster.submit("s.yaml", "data.path=.")


def test_a_script_brings_its_modules_and_its_study(cluster):
    files = {"s.yaml": "data.path: pets", "pets/cat/1.png": "", "helper.py": ""}
    files["mine.py"] = "import capsweep, helper; capsweep.run('s.yaml')"
    write(cluster.laptop, files | {".env": ""})
    cluster.submit(script="mine.py")
    assert cluster.files() == set(files)


def test_all_of_capsweep_travels_and_its_options_are_known(monkeypatch):
    from capsweep.executors.shipping import selection

    monkeypatch.chdir(ROOT)
    package = {path for path in Path("capsweep").rglob("*.*") if "__pycache__" not in path.parts}
    assert set(map(Path, selection.capsweep_itself().kinds)) >= package
    options = typer.main.get_command(app).commands["run"].params[1:]
    with_a_value = {option.opts[0] for option in options if not option.is_flag}
    assert with_a_value == set(selection.OPTIONS_WITH_A_VALUE)


@pytest.mark.parametrize(
    ("source", "place"),
    [("results/", "mlflow.db"), ("results", "results/mlflow.db"), ("results/mlflow.db", "")],
)
def test_a_database_that_is_fetched_is_whole(cluster, source, place):
    """A write is under way, and part of it has reached the log beside the database."""
    write(cluster.head, {"results/table.md": ""})
    with closing(sqlite3.connect(cluster.head / "results" / "mlflow.db")) as database:
        database.executescript("PRAGMA journal_mode=wal; CREATE TABLE runs (id)")
        database.executescript("INSERT INTO runs VALUES (1); BEGIN; INSERT INTO runs VALUES (2)")
        cluster.runner().run_rsync_down(f"~/capsweep-cluster/{source}", "fetched", cluster.options)
    assert not list(cluster.laptop.rglob("mlflow.db-*"))
    with closing(sqlite3.connect(Path("fetched", place))) as fetched:
        assert fetched.execute("SELECT id FROM runs").fetchall() == [(1,)]


def test_a_job_may_not_keep_its_only_results_in_rays_copy_of_its_folder(tmp_path):
    copy = tmp_path / "runtime_resources" / "working_dir_files" / "_ray_pkg_0"
    study = {"name": "s", "data": {"path": "nowhere"}}
    with pytest.raises(capsweep.InputError, match=r"Ray deletes .* absolute path"):
        capsweep.run(study, copy / "results", debug=True)
