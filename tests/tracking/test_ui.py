import os
import signal
import socket
import sqlite3
import urllib.request
from contextlib import closing
from functools import partial

import pytest
from helpers import (
    BROWSER,
    LINEAR,
    chromium,
    cli,
    command,
    free_port,
    is_listening,
    start,
    wait_for,
)

import capsweep
from capsweep.tracking import store


def check_that_other_users_are_refused(port):
    """A socket is its maker's. Only root can make one as somebody else."""
    if os.geteuid() != 0:
        return
    os.seteuid(65534)
    try:
        others = socket.socket()
    finally:
        os.seteuid(0)
    with others:
        others.connect(("127.0.0.1", port))
        others.sendall(f"GET / HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n\r\n".encode())
        assert others.recv(12) == b"HTTP/1.1 403"


@pytest.mark.slow
def test_moved_results_open_in_the_ui_with_their_artifacts(study_file, out, tmp_path, capsys):
    results = capsweep.run(study_file(LINEAR + "seeds: 1"), out, debug=True)
    moved, port = out.rename(tmp_path / "brought home"), free_port()
    server = start("ui", "--out", moved, "--port", port)
    try:
        wait_for(lambda: is_listening(port))
        query = f"run_uuid={results.runs.mlflow_run_id[0]}&path=model/data/model.safetensors"
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/get-artifact?{query}") as response:
            (tmp_path / "model.safetensors").write_bytes(response.read())
        check_that_other_users_are_refused(port)
        served = command(
            capsys, "table", "mlflow:study", "--tracking-uri", f"http://127.0.0.1:{port}"
        )
        with closing(sqlite3.connect(moved / store.DATABASE)) as database:
            database.execute("DROP TABLE experiment_tags")
        with pytest.raises(urllib.error.HTTPError):
            urllib.request.urlopen(f"http://127.0.0.1:{port}/")
    finally:
        os.killpg(server.pid, signal.SIGINT)
        said = server.communicate()[0]
    assert server.returncode == 0 and len(said.splitlines()) == 2
    assert "Traceback" in (moved / store.UI_LOG).read_text() and store.UI_LOG in said
    assert served == command(capsys, "table", moved / "study")
    assert f"study: http://127.0.0.1:{port}/#/experiments/1/runs?" in said
    assert capsweep.load_model(tmp_path / "model.safetensors").classes == list("0123456789")


@pytest.mark.slow
@pytest.mark.skipif(not all(BROWSER), reason="needs chromium and chromedriver")
def test_the_results_stay_in_view_in_a_browser(study_file, out):
    search = (
        "seeds: 2\nsearch: {sampler: tpe, trials: 2, space: {train.lr: {low: 1e-6, high: 1e-5}}}"
    )
    capsweep.run(study_file(LINEAR + search), out, debug=True)
    port = free_port()
    server = start("ui", "--out", out, "--port", port)

    def shows(*texts):
        page = partial(browser.execute_script, "return document.body.innerText")
        return wait_for(lambda: all(text in page() for text in texts), 60)

    results = ("study (winner, trial", "(won)", "val_error_mean", "train.lr", "Models")
    try:
        with chromium() as browser:
            browser.set_window_size(1280, 900)
            wait_for(lambda: is_listening(port))
            browser.get(f"http://127.0.0.1:{port}/#/experiments/1/runs")
            shows(*results)
            browser.find_element("partial link text", "study (winner").click()
            shows("train.schedule")
            browser.back()
            shows(*results)
            browser.refresh()
            shows(*results)
            name = browser.find_element("css selector", '.ag-header-cell[col-id*="Run Name"]')
            assert name.size["width"] > 200  # MLflow's own width cuts the marks off
            error = browser.find_element(
                "css selector", '.ag-header-cell[col-id*="test_error_std"]'
            )
            assert error.rect["x"] + error.rect["width"] < 1280
            assert "Ask a question" not in browser.page_source  # MLflow's assistant
            browser.get(f"http://127.0.0.1:{port}/#/experiments/1/runs?compareRunsMode=CHART")
            shows("Results", "train.lr vs. val_error_mean")
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.communicate()


@pytest.mark.slow
def test_no_results_and_a_taken_port_are_named(out, tmp_path):
    assert "Run a study first" in cli("ui", "--out", tmp_path / "none", status=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = cli("ui", "--out", out, "--port", taken.getsockname()[1], status=2)
    assert "choose another with --port" in refused.stderr
