"""Keeping results on S3, against a real MinIO server on loopback."""

import shutil

import pytest
from helpers import (
    LINEAR,
    assert_mlflow_matches,
    cli,
    numbers,
    records,
    start,
    start_minio,
    wait_for,
)

import capsweep
from capsweep import InputError

STORAGE = "s3://lab/sweeps"


@pytest.mark.isolated("minio")
def test_results_outlive_the_head(study_file, tmp_path, monkeypatch):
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

    cli("run", path, "--debug", "--out", head, "--storage", STORAGE)
    assert records(head / "study")[0] == first
    calm = capsweep.run(path, tmp_path / "calm", debug=True)
    assert numbers(head / "study") == numbers(calm.folder)
    assert "lab/sweeps/study/table.md" in listed()

    laptop = capsweep.run(path, tmp_path / "laptop", storage=STORAGE, debug=True)
    assert records(laptop.folder) == records(head / "study")
    assert capsweep.load_model(laptop.folder).classes == list("0123456789")
    assert_mlflow_matches(tmp_path / "laptop", "study")

    with pytest.raises(InputError, match="holds another study"):
        capsweep.run(path, tmp_path / "calm", storage=STORAGE, debug=True)
    with pytest.raises(InputError, match="no bucket missing"):
        capsweep.run(path, tmp_path / "calm", storage="s3://missing", debug=True)
    capsweep.run(path, head, overrides=["seeds=1"], storage=STORAGE, fresh=True, debug=True)
    assert sum(name.endswith(".safetensors") for name in listed()) == 4 + 1
