"""Reading a study's runs back from MLflow.

They are read from the runs themselves. The attached `runs.csv` is missing or outdated while a study
runs, and still has the runs that a user has deleted.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

from capsweep.environment import environment
from capsweep.errors import InputError, suggestion
from capsweep.fields import as_list
from capsweep.messages import say
from capsweep.metrics import is_metric, is_setting, own_paths
from capsweep.records.notes import from_tags, joined_notes
from capsweep.study.yaml_files import Entry, read_file, scalar
from capsweep.tracking import store

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_PAGE = 1000
_SQLITE = "sqlite:///"


class LoggedStudy(NamedTuple):
    """Each seed's row of `runs.csv` and its settings, and the study file, if that can be had."""

    rows: list[dict[str, Any]]
    settings: list[dict[str, Any]]
    study: list[Entry]


def read_experiment(name: str, uri: str | None) -> LoggedStudy:
    """From `uri`, else `MLFLOW_TRACKING_URI`, else the embedded store under `results`."""
    uri = _checked(uri or store.own_server() or "results")
    with environment(store.quiet_environment()):
        from mlflow import MlflowClient

        try:
            client = MlflowClient(uri)
            found = client.get_experiment_by_name(store.experiment_name(name, uri))
            if found is None or found.lifecycle_stage == "deleted":
                hint = suggestion(name, (one.name for one in client.search_experiments()))
                raise InputError(f"MLflow has no experiment {name}. {hint}")
            runs = [run for run in all_runs(client, found.experiment_id) if _is_a_seed(run)]
        except InputError:
            raise
        except Exception as error:  # whatever a server or a database can raise
            raise InputError(f"cannot read {name} from MLflow: {store.cause(error)}") from None
        if not runs:
            raise InputError(f"the experiment {name} has no run that capsweep logged")
        runs.sort(key=lambda run: run.info.start_time)
        study = _study(client, uri, found.tags.get(store.ATTACHED_TAG), runs[-1].info.run_id)
    own = _own_metrics(study, runs)
    rows = [_row(run, own) for run in runs]
    settings = [_settings(run) for run in runs]
    return LoggedStudy(rows, settings, study)


def _own_metrics(study: list[Entry], runs: list["Run"]) -> tuple[str, ...]:
    """The endings of the columns of a user's metrics. Without the study, the runs must tell."""
    names: set[str] = set()
    for entry in study:
        if entry.path[0] != "table" and entry.path[-1] == "metrics":
            names |= own_paths(as_list(entry.value or [])).keys()
    if not study:
        for run in runs:
            for key in run.data.metrics:
                if key.startswith(("val_", "test_")) and not is_metric(key):
                    names.add(key.partition("_")[2])
    return tuple(f"_{name}" for name in names)


def all_runs(client: "MlflowClient", experiment: str, deleted: bool = False) -> Iterator["Run"]:
    from mlflow.entities import ViewType

    view = ViewType.ALL if deleted else ViewType.ACTIVE_ONLY
    token = None
    while True:
        page = client.search_runs([experiment], "", view, _PAGE, page_token=token)
        yield from page
        token = page.token
        if not token:
            return


def _checked(uri: str) -> str:
    """The URI of a server, or of a database that exists: MLflow would make an empty one."""
    if store.is_databricks(uri):
        return uri
    if uri.startswith(_SQLITE):
        path = _database_file(uri)
    elif ":" in uri and not Path(uri).exists():
        return uri
    else:
        path = Path(uri)
    path = path.expanduser().resolve()
    if path.is_dir():
        path = path / store.DATABASE
    if not path.is_file():
        raise InputError(
            f"there is no MLflow store at {path}. Give --tracking-uri a server's address, or a "
            "folder of results. If it was lost, capsweep run rebuilds it without training"
        )
    if path.name == store.DATABASE:
        store.check_is_sound(path.parent)
    return store.embedded_uri(path.parent, path.name)


def _database_file(uri: str) -> Path:
    return Path(unquote(uri.removeprefix(_SQLITE)))


def _is_a_seed(run: "Run") -> bool:
    return "seed" in run.data.params and {"config", "stage", "status"} <= run.data.tags.keys()


def _row(run: "Run", own: tuple[str, ...]) -> dict[str, Any]:
    """The run's row of `runs.csv`, without its settings."""
    tags = run.data.tags
    metrics = run.data.metrics
    row: dict[str, Any] = {}
    if tags["status"] != "failed":
        for key, value in _of_the_kept_model(metrics).items():
            if is_metric(key) or key.endswith(own):
                row[key] = value
    row["params"] = int(metrics["params"]) if "params" in metrics else None
    row["epochs"] = int(metrics.get("epoch", 0))
    row["seed"] = int(run.data.params["seed"])
    row["seconds"] = round(metrics.get("seconds", 0.0), 3)
    row["status"] = "running" if tags["status"] == "interrupted" else tags["status"]
    for key in ("config", "stage", "data", "cause", "reused"):
        row[key] = tags.get(key) or None
    row["notes"] = joined_notes(from_tags(tags))
    row["mlflow_run_id"] = run.info.run_id
    return row


def _of_the_kept_model(metrics: dict[str, float]) -> dict[str, float]:
    """Under `train.keep: best`, the kept model's values replace those of the last epoch."""
    last = {}
    kept = {}
    for key, value in metrics.items():
        if key.startswith("kept_") and key != "kept_epoch":
            kept[key.removeprefix("kept_")] = value
        else:
            last[key] = value
    return last | kept


def _settings(run: "Run") -> dict[str, Any]:
    params = run.data.params
    settings = {}
    for key, text in params.items():
        if is_setting(key):
            settings[key] = _value(params.get(store.EXACT + key, text))
    return settings


def _value(text: str) -> Any:
    """The reverse of `format_value`."""
    if "," in text:
        return [scalar(item) for item in text.split(",")]
    return scalar(text)


def _study(client: "MlflowClient", uri: str, attached: str | None, latest: str) -> list[Entry]:
    """The attached study is the current one; a run's own is as it was when the run began."""
    places = []
    if attached:
        places.append((attached, f"{store.ATTACHED}/study.yaml"))
    places.append((latest, "study.yaml"))
    for run_id, path in places:
        try:
            return _read_study_file(client, uri, run_id, path)
        except Exception:  # whatever a server, a disk or a damaged file can raise
            continue
    say(
        "Warning: MLflow did not give the study file, so its table section is not used, and seeds "
        "that never started are not counted"
    )
    return []


def _read_study_file(client: "MlflowClient", uri: str, run_id: str, path: str) -> list[Entry]:
    if uri.startswith(_SQLITE):
        # A store that was copied still names its old folder, and reading must not rewrite it.
        artifacts = client.get_run(run_id).info.artifact_uri
        runs_folder = unquote(artifacts.rpartition(f"/{store.ARTIFACTS}/")[2])
        file = _database_file(uri).parent / store.ARTIFACTS / runs_folder / path
        if file.is_file():
            return read_file(file)
    with tempfile.TemporaryDirectory() as scratch:
        return read_file(Path(client.download_artifacts(run_id, path, scratch)))
