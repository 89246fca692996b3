"""Timing the tables, `status` and the report, on made-up runs."""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from capsweep.api import load_table
from capsweep.bench import plain_views
from capsweep.bench.feature import Action, Feature, python
from capsweep.metrics import IMAGES
from capsweep.planning.decisions import Pointer
from capsweep.planning.facts import Fact, Facts
from capsweep.planning.runs import Place, Score, StoredRun, run_key
from capsweep.planning.spec import RowSpec
from capsweep.records.fact_files import checksum
from capsweep.records.folder import StudyFolder
from capsweep.records.manifest import Manifest
from capsweep.records.predictions import PROBABILITY, ClassResults, to_parquet
from capsweep.records.record import place_id
from capsweep.records.view import all_records
from capsweep.study.configs import make_config
from capsweep.study.resources import Resources
from capsweep.tables.frames import to_csv
from capsweep.tables.outputs import write_outputs
from capsweep.tables.runs import runs_frame

_SEEDS = 5
_EPOCHS = 30
_ROUNDS = 3
_LOGGED = "loss lr beta cross_entropy log_likelihood elbo kl kl_layer1 kl_layer2 kl_layer3"
_LOGGED += " val_error val_loss val_ece steps train_seconds seconds"


def table_features(scratch: Path, large: bool) -> Iterator[Feature]:
    folder, size = _study(scratch, large)
    runs_csv = folder.path / "runs.csv"
    forget = partial((folder.state / "runs.cache").unlink, missing_ok=True)
    parse = partial(plain_views.parse, folder.path)
    parsing = "json.loads of every file"
    yield Feature(
        "tables, as a run ends",
        size,
        partial(write_outputs, folder),
        partial(plain_views.parse_and_write, folder.path),
        f"{parsing}, yaml.dump, the same bytes written",
        forget,
    )
    yield Feature("table, Python", size, partial(load_table, folder.path), parse, parsing, forget)
    yield Feature(
        "table, command",
        size,
        _capsweep("table", folder.path, "baseline=row0"),
        _plain("table", folder.path),
        f"typer, pydantic, SciPy, {parsing}",
        forget,
    )
    yield Feature(
        "table of runs.csv, command",
        size,
        _capsweep("table", runs_csv, "baseline=row0"),
        _plain("csv", runs_csv),
        "pandas' read_csv and groupby, SciPy",
    )
    yield Feature(
        "status, command",
        size,
        _capsweep("status", folder.path),
        _plain("status", folder.path),
        f"typer, pydantic, {parsing}",
    )
    yield from _bootstrap_features(scratch / "made-up-predictions", large)


def report_features(scratch: Path, large: bool) -> Iterator[Feature]:
    """The made-up runs have no models and no predictions, so it draws their curves and errors."""
    folder, size = _study(scratch, large)
    yield Feature(
        "report, command",
        size,
        _capsweep("report", folder.path),
        _plain("report", folder.path),
        "json.loads of every file, as many figures by matplotlib",
    )


def _bootstrap_features(path: Path, large: bool) -> Iterator[Feature]:
    classes, images = (100, 10_000) if large else (10, 1000)
    _save_with_predictions(StudyFolder(path), classes, images)
    for kind in ("error", "f1", "auc"):
        choices = ["spread=bootstrap", f"metrics=test_{kind}"]
        yield Feature(
            f"bootstrap of test_{kind}, command",
            f"{classes} classes, {images:,} images",
            _capsweep("table", path, *choices),
            _plain(kind, path),
            "read_parquet, a sparse product for 1,000 draws",
        )


def _capsweep(*arguments: object) -> Action:
    return python("-m", "capsweep", *arguments)


def _plain(*arguments: object) -> Action:
    return python("-P", plain_views.__file__, *arguments)


def _study(scratch: Path, large: bool) -> tuple[StudyFolder, str]:
    runs = 10_000 if large else 50
    folder = StudyFolder(scratch / "made-up-runs")
    if not folder.exists():
        manifest, facts = made_up_study("made-up-runs", runs, _EPOCHS)
        save_study(folder, manifest, facts)
        _save_csv(folder.path / "runs.csv", manifest, facts)
    return folder, f"{runs:,} runs"


def _save_with_predictions(folder: StudyFolder, classes: int, images: int) -> None:
    """One row, whose models are right for about two images in three."""
    manifest, facts = made_up_study(folder.path.name, _SEEDS, epochs=1)
    names = np.array([f"class{number}" for number in range(classes)])
    labels = np.arange(images) % classes
    by_class = {name: {IMAGES: float(images // classes)} for name in names.tolist()}
    chance = np.random.default_rng(0)
    for index, score in enumerate(facts):
        if not isinstance(score, Score):
            continue
        logits = chance.normal(size=(images, classes)) + 3 * np.eye(classes)[labels]
        probabilities = (np.exp(logits) / np.exp(logits).sum(1, keepdims=True)).astype(np.float32)
        columns = {"label": names[labels], "predicted": names[logits.argmax(1)]}
        for name, column in zip(names, probabilities.T, strict=True):
            columns[PROBABILITY + name] = column
        content = to_parquet(columns, ClassResults(by_class, None, None))
        file = folder.state / "predictions" / score.run / "test.parquet"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        values = {"test_error": 33.0, "test_f1": 67.0, "test_auc": 98.0}
        facts[index] = replace(score, values=values, predictions={"test": checksum(content)})
    save_study(folder, manifest, facts)


def table_seconds(runs: int) -> list[dict[str, Any]]:
    """Every run is a final one, so the table is as long as it can be, with a baseline."""
    with tempfile.TemporaryDirectory() as scratch:
        few = Path(scratch, "few.csv")
        many = Path(scratch, "many.csv")
        folder = Path(scratch, "folder")
        manifest, facts = made_up_study("folder", runs, _EPOCHS)
        save_study(StudyFolder(folder), manifest, facts)
        _save_csv(few, manifest, facts)
        _save_csv(many, *made_up_study("many", 10 * runs, epochs=1))

        first = {"from": "folder, the first time", "runs": runs, "seconds": _timed(folder)}
        cases = {few: ("runs.csv", runs), many: ("runs.csv", 10 * runs), folder: ("folder", runs)}
        seconds = defaultdict(list)
        for _ in range(_ROUNDS):
            for path in cases:
                seconds[path].append(_timed(path))
    medians = []
    for path, (kind, count) in cases.items():
        medians.append({"from": kind, "runs": count, "seconds": statistics.median(seconds[path])})
    return [*medians, first]


def _save_csv(path: Path, manifest: Manifest, facts: list[Fact]) -> None:
    records = all_records(manifest, Facts(facts))
    path.write_text(to_csv(runs_frame(records, {})), "utf-8")


def _timed(path: Path) -> float:
    command = [sys.executable, "-m", "capsweep", "table", str(path), "baseline=row0"]
    started = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def made_up_study(name: str, runs: int, epochs: int) -> tuple[Manifest, list[Fact]]:
    """Rows without a search, whose final runs have all finished."""
    chance = random.Random(name)
    rows = {}
    facts: list[Fact] = []
    for number in range(runs):
        row, seed = divmod(number, _SEEDS)
        if seed == 0:
            config = make_config({"train.lr": chance.random(), "train.beta": chance.random()})
            key = run_key(config, "made-up", "")
            more = {"seeds": list(range(_SEEDS)), "resources": Resources().to_tree()}
            settings = config.model_dump(mode="json") | more
            rows[f"row{row}"] = RowSpec(settings=settings, key=key, tests={"test": ""})
        place = Place(f"row{row}", None, 0, True, seed)
        run = StoredRun(
            name=place_id(place),
            key=key,
            place=place,
            chosen={},
            config=config,
            data="made-up",
            status="done",
            params=100_000 + row,
            history=[_random_values(_LOGGED, chance) | {"epoch": n + 1} for n in range(epochs)],
        )
        score = Score(
            run=run.name,
            finished=run.updated,
            test_set="test",
            images="",
            attributes="",
            metric_digests={},
            values=_random_values("test_error test_loss test_ece", chance),
            predictions={},
            made=0,
        )
        facts += [Pointer(place=place, key=key, run=run.name), run, score]
    return Manifest(name=name, variants=rows), facts


def _random_values(names: str, chance: random.Random) -> dict[str, float]:
    return {name: chance.random() for name in names.split()}


def save_study(folder: StudyFolder, manifest: Manifest, facts: list[Fact]) -> None:
    folder.save_manifest(manifest)
    folder.files.write_log(facts)
    for fact in facts:
        if isinstance(fact, StoredRun | Score):  # `files.write` would wait for the disk
            path, content = folder.files.file_of(fact)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
