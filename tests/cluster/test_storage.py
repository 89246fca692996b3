"""Keeping results on S3, against a real MinIO server on loopback."""

import shutil

import psutil
import pytest
from helpers import (
    LINEAR,
    assert_mlflow_matches,
    command,
    numbers,
    record_file,
    records,
    start,
    start_minio,
    wait_for,
)

import capsweep
from capsweep import InputError
from capsweep.sweep import driver as driving

STORAGE = "s3://lab/sweeps"


@pytest.mark.isolated("minio")
def test_results_outlive_the_head(study_file, tmp_path, monkeypatch, capsys):
    listed, head = start_minio(tmp_path / "minio", monkeypatch), tmp_path / "head"
    path = study_file(LINEAR.replace('linear"', 'linear", pause: 0.1') + "seeds: 4")

    driver = start("run", path, "--debug", "--out", head, "--storage", STORAGE)
    wait_for(lambda: records(head / "study"))
    wait_for(lambda: any("seed1.safetensors" in name for name in listed()))
    driver.kill()
    driver.wait()
    with pytest.raises(InputError, match="another capsweep"):
        capsweep.run(path, tmp_path / "elsewhere", storage=STORAGE, debug=True)
    first = records(head / "study")[0]
    shutil.rmtree(head)

    command(capsys, "run", path, "--debug", "--out", head, "--storage", STORAGE)
    assert records(head / "study")[0] == first
    calm = capsweep.run(path, tmp_path / "calm", debug=True)
    assert numbers(head / "study") == numbers(calm.folder)
    assert "lab/sweeps/study/table.md" in listed()

    laptop = capsweep.run(path, tmp_path / "laptop", storage=STORAGE, debug=True)
    assert records(laptop.folder) == records(head / "study")
    assert capsweep.load_model(laptop.folder).classes == list("0123456789")
    assert_mlflow_matches(tmp_path / "laptop", "study")

    check_that_content_decides(path, head / "study", laptop.folder)

    with pytest.raises(InputError, match="holds another study"):
        capsweep.run(path, tmp_path / "calm", storage=STORAGE, debug=True)
    with pytest.raises(InputError, match="no bucket missing"):
        capsweep.run(path, tmp_path / "calm", storage="s3://missing", debug=True)
    capsweep.run(path, head, overrides=["seeds=1"], storage=STORAGE, fresh=True, debug=True)
    assert (
        sum("/checkpoints/" in name and name.endswith(".safetensors") for name in listed())
        == 4 + 1 + 1
    )

    check_that_a_failed_copy_is_a_failure(path, head, monkeypatch, capsys)


def check_that_content_decides(path, head, laptop):
    def sync(folder):
        assert not capsweep.run(path, folder.parent, storage=STORAGE, debug=True).problems

    def read(folder, names):
        return {name: (folder / name).read_bytes() for name in names}

    run = records(head)[0].run
    record = str(record_file(head, records(head)[0]).relative_to(head))
    model = f"state/checkpoints/{run}.safetensors"
    added = ["report.html", "figures/a.png", "figures/b.png", f"state/pictures/{run}/1.png"]
    for name in added:
        (head / name).parent.mkdir(parents=True, exist_ok=True)
        (head / name).write_text("first")
    sync(head)
    sync(laptop)
    assert files(laptop) == files(head)

    # The head changes files but no size; the laptop's model is damaged, at the same size.
    added.remove("figures/b.png")
    (head / "figures/b.png").unlink()
    for name in added[:2]:
        (head / name).write_text("later")
    threads = (head / record).read_text().replace('"threads":"1"', '"threads":"7"')
    (head / record).write_text(threads)
    other = f"state/checkpoints/{records(head)[1].id}.safetensors"
    (laptop / other).write_bytes((laptop / other).read_bytes()[:-4] + b"rot!")
    sync(head)
    sync(laptop)
    compared = [*added, record, model, other]
    assert read(laptop, compared) == read(head, compared)
    assert records(laptop)[0].environment["threads"] == "7"
    assert not (laptop / "figures/b.png").exists()

    capsweep.run(path, laptop.parent, overrides=["train.epochs=1", "seeds=1"], debug=True)
    capsweep.run(path, head.parent, overrides=["train.epochs=2", "seeds=1"], debug=True)
    sync(head)
    with pytest.raises(InputError, match="have each gone on without the other"):
        sync(laptop)


def files(folder):
    return {file.relative_to(folder) for file in folder.rglob("*") if file.is_file()}


def check_that_a_failed_copy_is_a_failure(path, out, monkeypatch, capsys):
    """The bucket is lost while the study trains. This ends the server."""
    train, returned = driving._train, []
    run_study = driving.run_study

    def train_without_the_server(*arguments):
        (server,) = (child for child in psutil.Process().children() if child.name() == "minio")
        server.kill()
        return train(*arguments)

    def note_the_results(request):
        returned.append(run_study(request))
        return returned[0]

    monkeypatch.setattr(driving, "_train", train_without_the_server)
    monkeypatch.setattr(driving, "run_study", note_the_results)
    arguments = ("run", path, "seeds=2", "--debug", "--out", out, "--storage", STORAGE)
    said = command(capsys, *arguments, status=1, stream="err")
    (problem,) = returned[0].problems
    assert "cannot use s3://lab/sweeps/study" in problem and "NETWORK_CONNECTION" in problem
    assert problem in said
