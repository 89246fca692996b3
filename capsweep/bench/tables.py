"""Timing `capsweep table`, start-up included, on made-up runs."""

import itertools
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from capsweep.records.folder import StudyFolder
from capsweep.records.manifest import Manifest, VariantEntry
from capsweep.records.record import RunRecord
from capsweep.study.configs import make_config
from capsweep.study.schema import Resources
from capsweep.tables.frames import to_csv
from capsweep.tables.runs import runs_frame

_SEEDS, _EPOCHS, _ROUNDS = 5, 30, 3
_LOGGED = "loss lr beta cross_entropy log_likelihood elbo kl kl_layer1 kl_layer2 kl_layer3"
_LOGGED += " val_error val_loss val_ece steps train_seconds seconds"


def table_seconds(runs: int) -> list[dict[str, Any]]:
    """Every run is a final one, so the table is as long as it can be, with a baseline."""
    with tempfile.TemporaryDirectory() as scratch:
        few, many, folder = (Path(scratch, name) for name in ("few.csv", "many.csv", "folder"))
        records = list(itertools.islice(made_up_records(_EPOCHS), runs))
        few.write_text(to_csv(runs_frame(records, {})), "utf-8")
        save_study(StudyFolder(folder), records)
        records = list(itertools.islice(made_up_records(1), 10 * runs))
        many.write_text(to_csv(runs_frame(records, {})), "utf-8")
        cases = {few: ("runs.csv", runs), many: ("runs.csv", 10 * runs), folder: ("folder", runs)}
        first = {"from": "folder, the first time", "runs": runs, "seconds": _timed(folder)}
        rounds = [{path: _timed(path) for path in cases} for _ in range(_ROUNDS)]
    medians = [
        {"from": kind, "runs": count, "seconds": statistics.median(one[path] for one in rounds)}
        for path, (kind, count) in cases.items()
    ]
    return [*medians, first]


def _timed(path: Path) -> float:
    command = [sys.executable, "-m", "capsweep", "table", str(path), "baseline=row0"]
    started = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def made_up_records(epochs: int) -> Iterator[RunRecord]:
    chance = random.Random(0)
    for row in itertools.count():
        config = make_config({"train.lr": chance.random(), "train.beta": chance.random()})
        for seed in range(_SEEDS):
            lines = [{key: chance.random() for key in _LOGGED.split()} for _ in range(epochs)]
            yield RunRecord(
                variant=f"row{row}",
                stage="final",
                trial=None,
                seed=seed,
                config=config,
                chosen={},
                data="made-up",
                status="done",
                params=100_000 + row,
                history=lines,
                scores={key: chance.random() for key in ("test_error", "test_loss", "test_ece")},
            )


def save_study(folder: StudyFolder, records: list[RunRecord]) -> None:
    more = {"seeds": list(range(_SEEDS)), "resources": Resources().to_tree()}
    variants = {
        name: VariantEntry(
            settings=config.model_dump(mode="json") | more, data="", sources={}, most_runs=_SEEDS
        )
        for name, config in {record.variant: record.config for record in records}.items()
    }
    folder.open(Manifest(name=folder.path.name, variants=variants))
    for record in records:  # without waiting for the disk, as `folder.save` would
        (folder.state / "runs" / f"{record.id}.json").write_text(record.model_dump_json(), "utf-8")
