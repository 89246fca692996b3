"""A user's own MLflow server with its artifacts on S3: a real one, and MinIO, on loopback."""

import json
import os
import subprocess
import sys
import urllib.request

import mlflow
import numpy as np
import pytest
from helpers import (
    BIN,
    LINEAR,
    assert_mlflow_matches,
    assert_the_row_has_the_mean_curve,
    attach_a_report,
    attached,
    command,
    is_listening,
    mlflow_runs,
    start_minio,
    wait_for,
)

import capsweep
from capsweep.tracking import store

URI = "http://127.0.0.1:5000"
IMAGES = np.random.default_rng(0).integers(0, 256, (3, 8, 8), np.uint8)


def start_mlflow(port, *arguments):
    """It ends with the test's namespace."""
    variables = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    variables["PATH"] = f"{BIN}:{os.environ['PATH']}"
    options = ["--host=127.0.0.1", f"--port={port}", "--workers=1"]
    server = subprocess.Popen(
        [sys.executable, "-m", "mlflow", *arguments, *options], env=os.environ | variables
    )
    wait_for(lambda: is_listening(port) or server.poll() is not None)


@pytest.mark.isolated("minio")
@pytest.mark.parametrize("through_the_server", [True, pytest.param(False, marks=pytest.mark.long)])
def test_a_study_grows_on_a_server_with_s3(
    through_the_server, study_file, out, tmp_path, monkeypatch, capsys
):
    listed = start_minio(tmp_path / "minio", monkeypatch)
    options = ["--artifacts-destination=s3://lab/mlflow"]
    if not through_the_server:
        options = ["--default-artifact-root=s3://lab/mlflow", "--no-serve-artifacts"]
    start_mlflow(5000, "server", f"--backend-store-uri={store.embedded_uri(out)}", *options)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", URI)
    if through_the_server:  # then only the server needs the keys
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "unknown")
    path, own = study_file(LINEAR + "seeds: 2"), tmp_path / "own"

    folder = capsweep.run(path, own, debug=True).folder
    attach_a_report(folder)
    assert any(name.endswith("study/figures/methods.png") for name in listed())
    client, parents, _ = mlflow_runs(own, "study", URI)
    client.update_run(parents["study"].info.run_id, name="my row")
    client.set_tag(parents["study"].info.run_id, "mlflow.note.content", "my note")
    client.rename_experiment("1", "renamed")
    capsweep.run(path, own, overrides=["seeds=3"], debug=True)
    assert "MLflow" not in capsys.readouterr().err
    client.rename_experiment("1", "study")

    assert_mlflow_matches(own, "study", URI)
    assert_the_row_has_the_mean_curve(own, 3, URI)
    (row,) = mlflow_runs(own, "study", URI)[1].values()
    assert (row.info.run_name, row.data.tags["mlflow.note.content"]) == ("my row", "my note")
    assert "There is no report" in attached(client, "report.html", tmp_path)
    assert attached(client, "table.md", tmp_path) == (folder / "table.md").read_text()
    assert not any(name.endswith(".png") for name in listed())
    assert command(capsys, "table", "mlflow:study") == command(capsys, "table", folder)
    assert not (own / store.DATABASE).exists() and not (own / store.ARTIFACTS).exists()

    models = client.search_logged_models(["1"])
    assert sum("/models/" in name and name.endswith("/MLmodel") for name in listed()) == 3
    mlflow.register_model(models[0].model_uri, "digits")
    predicted = mlflow.pyfunc.load_model("models:/digits/1").predict(IMAGES)
    assert len(predicted) == 3
    if not through_the_server:
        start_mlflow(5001, "models", "serve", "-m", "models:/digits/1", "--env-manager=local")
        body = json.dumps({"inputs": IMAGES.tolist()}).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request("http://127.0.0.1:5001/invocations", body, headers)
        with urllib.request.urlopen(request) as response:
            served = [row["confidence"] for row in json.load(response)["predictions"]]
        assert served == pytest.approx(list(predicted.confidence))
