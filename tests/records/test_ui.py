import os
import signal
import socket
import urllib.request

from helpers import LINEAR, cli, command, free_port, is_listening, start, wait_for

import capsweep


def test_moved_results_open_in_the_ui_with_their_artifacts(study_file, out, tmp_path, capsys):
    results = capsweep.run(study_file(LINEAR + "seeds: 1"), out, debug=True)
    moved, port = out.rename(tmp_path / "brought home"), free_port()
    server = start("ui", "--out", moved, "--port", port)
    try:
        wait_for(lambda: is_listening(port))
        query = f"run_uuid={results.runs.mlflow_run_id[0]}&path=model/data/model.safetensors"
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/get-artifact?{query}") as response:
            (tmp_path / "model.safetensors").write_bytes(response.read())
        served = command(
            capsys, "table", "mlflow:study", "--tracking-uri", f"http://127.0.0.1:{port}"
        )
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        said = server.communicate()[0]
    assert served == command(capsys, "table", moved / "study")
    assert f"study: http://127.0.0.1:{port}/#/experiments/1/runs?" in said
    assert capsweep.load_model(tmp_path / "model.safetensors").classes == list("0123456789")


def test_no_results_and_a_taken_port_are_named(out, tmp_path):
    assert "Run a study first" in cli("ui", "--out", tmp_path / "none", status=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = cli("ui", "--out", out, "--port", taken.getsockname()[1], status=2)
    assert "choose another with --port" in refused.stderr
