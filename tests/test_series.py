"""`capsweep run paper`, on small files of random pixels."""

import official_files as files
import pytest
from helpers import command

import capsweep
from capsweep.data.named.download import no_downloads
from capsweep.study import shipped
from capsweep.sweep import series
from capsweep.sweep.dry_run import DryRun

TINY = """\
data: {name: digits, size: 8, train_size: 32, test_size: 20}
model: {name: pooled_cnn, filters: [2, 2, 2]}
train: {epochs: 1}
resources: {gpus_per_worker: 0}
"""


@pytest.fixture
def root(tmp_path):
    """It has smallNORB and MNIST, and lacks SVHN and affNIST."""
    files.write_smallnorb(tmp_path / "root/smallnorb", [0], [0], [0], side=12)
    files.write_mnist(tmp_path / "root/mnist")
    return tmp_path / "root"


def test_the_series_has_every_study_of_the_paper_that_quotes_a_table():
    studies = shipped.shipped_studies().items()
    of_the_paper = {name: path.read_text() for name, path in studies if path.parent.name == "paper"}
    tables = {name for name, text in of_the_paper.items() if "  published:" in text}
    assert set(shipped.SERIES["paper"]) == tables


def test_every_missing_set_is_named_before_anything_trains(root, tmp_path, capsys):
    arguments = ["run", f"data.root={root}", "paper", "--out", tmp_path / "out"]
    with no_downloads():
        said = command(capsys, *arguments, status=2, stream="err")
    assert "For affnist: affnist is not in" in said and "For svhn: svhn is not in" in said
    assert "capsweep data svhn" in said
    assert "each of smallnorb-azimuth, smallnorb-elevation, smallnorb, multimnist." in said
    assert not (tmp_path / "out").exists()


def test_a_dry_run_adds_up_what_it_can_count(root, tmp_path, capsys, monkeypatch):
    def an_hour(request):
        if request.study.name == "smallnorb":
            raise capsweep.InputError("no images")
        return DryRun("its rows\n", runs=3, seconds=3600, gpu_seconds=1800)

    monkeypatch.setattr(series, "dry_run", an_hour)
    said = command(capsys, "run", "paper", f"data.root={root}", "--dry-run", "--out", tmp_path)
    (total,) = (line.split() for line in said.splitlines() if line.startswith("total"))
    assert (total[1], float(total[2]), total[-1]) == ("15", 5, "2.5")
    assert "leaves out smallnorb: no images" in said and "download svhn" in said


def test_what_needs_one_study_is_refused(tmp_path, capsys):
    said = command(capsys, "run", "paper", "name=mine", "--out", tmp_path, status=2, stream="err")
    assert "cannot share a name" in said
    with pytest.raises(capsweep.InputError, match="Name one of smallnorb-azimuth"):
        capsweep.run("paper", tmp_path)


@pytest.mark.slow
def test_studies_run_in_turn_with_the_overrides_and_resume(tmp_path, out, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(shipped.SERIES, "paper", ("one", "two"))
    (tmp_path / "one").write_text(TINY)
    (tmp_path / "two").write_text(TINY.replace("32", "16"))
    arguments = ["run", "paper", "seeds=1", "--debug", "--out", out]
    tables = command(capsys, *arguments)
    assert tables.index("\none\n") < tables.index("\ntwo\n")
    assert tables.count("from 1 seed") == 2
    assert command(capsys, *arguments) == tables  # with the same seconds, so nothing was trained
