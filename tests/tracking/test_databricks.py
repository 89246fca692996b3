"""Where an experiment goes on Databricks: MLflow's client and the SDK, against a loopback mock."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
from helpers import ROOT

from capsweep import InputError
from capsweep.records.folder import StudyFolder
from capsweep.tracking import store
from capsweep.tracking.reader import read_experiment
from capsweep.tracking.writer import Experiment

pytestmark = pytest.mark.slow
MISSING = 404, {"error_code": "RESOURCE_DOES_NOT_EXIST", "message": "there is none"}
DENIED = 403, {"error_code": "PERMISSION_DENIED", "message": "not for you"}


class Workspace(ThreadingHTTPServer):
    """It has experiments without runs. A token is its user's name."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.experiments, self.denied = [], set()

    def names(self):
        return [experiment["name"] for experiment in self.experiments]

    def answer(self, call, asked, user):
        if call in self.denied:
            return DENIED
        if call == "v2/Me":
            return 200, {"userName": f"{user}@example.org"}
        if call == "experiments/create":
            number = str(len(self.experiments))
            self.experiments.append(asked | {"experiment_id": number, "lifecycle_stage": "active"})
            return 200, {"experiment_id": number}
        if call == "experiments/update":
            self.experiments[int(asked["experiment_id"])]["name"] = asked["new_name"]
            return 200, {}
        if call == "experiments/search":
            tagged = [one for one in self.experiments if has_the_tag(one, asked.get("filter", ""))]
            return 200, {"experiments": tagged}
        if call == "experiments/get":
            return 200, {"experiment": self.experiments[int(asked["experiment_id"])]}
        if call == "experiments/get-by-name" and asked["experiment_name"] in self.names():
            place = self.names().index(asked["experiment_name"])
            return 200, {"experiment": self.experiments[place]}
        if call in ("runs/search", "logged-models/search"):
            return 200, {}
        return MISSING


def has_the_tag(experiment, query):
    return any(query == f"tags.`{tag['key']}` = '{tag['value']}'" for tag in experiment["tags"])


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        asked = dict(parse_qsl(url.query)) | json.loads(body or "{}")
        call = "/".join(url.path.split("/")[-2:])
        user = self.headers.get("Authorization", "").removeprefix("Bearer ")
        status, answer = self.server.answer(call, asked, user)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    """One for all the tests, because MLflow keeps its client."""
    with Workspace() as workspace:
        threading.Thread(target=workspace.serve_forever, daemon=True).start()
        yield workspace
        workspace.shutdown()


@pytest.fixture
def workspace(server, tmp_path, monkeypatch):
    server.experiments, server.denied = [], set()
    profiles = tmp_path / "databrickscfg"
    profiles.write_text(
        f"[DEFAULT]\nhost = {server.url}\ntoken = ada\n[lab]\nhost = {server.url}\ntoken = grace\n"
    )
    for name in ("HOST", "TOKEN", "CONFIG_PROFILE"):
        monkeypatch.delenv(f"DATABRICKS_{name}", raising=False)
    monkeypatch.delenv("CAPSWEEP_DATABRICKS_FOLDER", raising=False)
    monkeypatch.setenv("DATABRICKS_CONFIG_FILE", str(profiles))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    return server


@pytest.fixture
def connect(tmp_path):
    stored = ROOT / "tests" / "stored" / "format-1"
    folder = StudyFolder(shutil.copytree(stored, tmp_path / "format-1"))
    return lambda: Experiment(folder, folder.manifest(), "").id


@pytest.mark.parametrize(
    ("uri", "chosen", "folder"),
    [
        ("databricks", "", "/Users/ada@example.org"),
        ("databricks://lab", "", "/Users/grace@example.org"),
        ("databricks", "/Teams/vision/", "/Teams/vision"),
    ],
)
def test_an_experiment_goes_to_the_users_own_folder(
    workspace, connect, monkeypatch, uri, chosen, folder
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("CAPSWEEP_DATABRICKS_FOLDER", chosen)
    connect()
    assert workspace.names() == [f"{folder}/format-1"]
    with pytest.raises(InputError, match="has no run that capsweep logged"):
        read_experiment("format-1", None)


def test_without_a_user_nothing_is_logged(workspace, connect):
    workspace.denied = {"v2/Me"}
    with pytest.raises(InputError, match=r"set CAPSWEEP_DATABRICKS_FOLDER.*not for you"):
        connect()
    assert workspace.names() == []


def test_an_experiment_leaves_shared_unless_that_is_chosen(workspace, connect, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("CAPSWEEP_DATABRICKS_FOLDER", "Shared")
        earlier = connect()
        assert connect() == earlier and workspace.names() == ["/Shared/format-1"]
    workspace.denied = {"experiments/update"}
    with pytest.raises(Exception, match="not for you"):  # so no further run is logged there
        connect()
    workspace.denied = set()
    assert connect() == earlier
    assert workspace.names() == ["/Users/ada@example.org/format-1"]
    assert store.experiment_name("/Shared/other", "databricks") == "/Shared/other"
