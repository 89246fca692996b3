"""Reading a study's runs back from MLflow."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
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


class Logged(NamedTuple):
    """Each seed's row of `runs.csv` and its settings, and the study file, if that can be had."""

    rows: list[dict[str, Any]]
    settings: list[dict[str, Any]]
    study: list[Entry]


def read_experiment(name: str, uri: str | None) -> Logged:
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
    return Logged([_row(run, own) for run in runs], list(map(_settings, runs)), study)


def _own_metrics(study: list[Entry], runs: list["Run"]) -> tuple[str, ...]:
    """The endings of the columns of a user's metrics. Without the study, the runs must tell."""
    names: set[str] = set()
    for entry in study:
        if entry.path[0] != "table" and entry.path[-1] == "metrics":
            names |= own_paths(as_list(entry.value or [])).keys()
    for key in {key for run in runs for key in run.data.metrics} if not study else ():
        if key.startswith(("val_", "test_")) and not is_metric(key):
            names.add(key.partition("_")[2])
    return tuple(f"_{name}" for name in names)


def all_runs(client: "MlflowClient", experiment: str, deleted: bool = False) -> Iterator["Run"]:
    from mlflow.entities import ViewType

    view, token = ViewType.ALL if deleted else ViewType.ACTIVE_ONLY, None
    while True:
        page = client.search_runs([experiment], "", view, _PAGE, page_token=token)
        yield from page
        if not (token := page.token):
            return


def _checked(uri: str) -> str:
    """MLflow would make a new, empty store at a path that has none."""
    if store.is_databricks(uri):
        return uri
    if ":" in uri and not uri.startswith("sqlite:///") and not Path(uri).exists():
        return uri
    path = Path(unquote(uri[10:]) if uri.startswith("sqlite:///") else uri).expanduser().resolve()
    path = path / store.DATABASE if path.is_dir() else path
    if not path.is_file():
        raise InputError(
            f"there is no MLflow store at {path}. Give --tracking-uri a server's address, or a "
            "folder of results. If it was lost, capsweep run rebuilds it without training"
        )
    if path.name == store.DATABASE:
        store.check_is_sound(path.parent)
    return store.embedded_uri(path.parent, path.name)


def _is_a_seed(run: "Run") -> bool:
    return "seed" in run.data.params and {"config", "stage", "status"} <= run.data.tags.keys()


def _row(run: "Run", own: tuple[str, ...]) -> dict[str, Any]:
    tags, metrics = run.data.tags, run.data.metrics
    status = "running" if tags["status"] == "interrupted" else tags["status"]
    kept = {k.removeprefix("kept_"): v for k, v in metrics.items() if k.startswith("kept_")}
    measured = {k: v for k, v in metrics.items() if k == "kept_epoch" or not k.startswith("kept_")}
    measured |= kept  # under `train.keep: best`, the kept model's values count
    row: dict[str, Any] = {}
    if status != "failed":
        row = {key: v for key, v in measured.items() if is_metric(key) or key.endswith(own)}
    row |= {"params": int(metrics["params"]) if "params" in metrics else None}
    row |= {"epochs": int(metrics.get("epoch", 0)), "seed": int(run.data.params["seed"])}
    row |= {"seconds": round(metrics.get("seconds", 0.0), 3), "status": status}
    row |= {key: tags.get(key) or None for key in ("config", "stage", "data", "cause", "reused")}
    row["notes"] = joined_notes(from_tags(tags))
    return row | {"mlflow_run_id": run.info.run_id}


def _settings(run: "Run") -> dict[str, Any]:
    params = run.data.params
    return {k: _value(params.get(store.EXACT + k, params[k])) for k in params if is_setting(k)}


def _value(text: str) -> Any:
    """The reverse of `spell`."""
    return [scalar(item) for item in text.split(",")] if "," in text else scalar(text)


def _study(client: "MlflowClient", uri: str, attached: str | None, latest: str) -> list[Entry]:
    """The attached study is the current one; a run's own is as it was when the run began."""
    places = {attached: f"{store.ATTACHED}/study.yaml"} if attached else {}
    for run_id, path in (places | {latest: "study.yaml"}).items():
        with tempfile.TemporaryDirectory() as scratch, suppress(Exception):
            moved = _beside_the_database(uri, client.get_run(run_id).info.artifact_uri, path)
            return read_file(moved or Path(client.download_artifacts(run_id, path, scratch)))
    say(
        "Warning: MLflow did not give the study file, so its table section is not used, and seeds "
        "that never started are not counted"
    )
    return []


def _beside_the_database(uri: str, artifacts: str, path: str) -> Path | None:
    """A store that was copied still names its old folder, and reading must not rewrite it."""
    inner = unquote(artifacts.rpartition(f"/{store.ARTIFACTS}/")[2])
    file = Path(unquote(uri.removeprefix("sqlite:///"))).parent / store.ARTIFACTS / inner / path
    return file if uri.startswith("sqlite:///") and file.is_file() else None
