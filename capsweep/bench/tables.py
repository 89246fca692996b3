"""Timing `capsweep table`, start-up included, on made-up runs."""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from capsweep.planning.decisions import Pointer
from capsweep.planning.facts import Fact, Facts
from capsweep.planning.runs import Place, Score, StoredRun, run_key
from capsweep.planning.spec import RowSpec
from capsweep.records.folder import StudyFolder
from capsweep.records.manifest import Manifest
from capsweep.records.record import place_id
from capsweep.records.view import all_records
from capsweep.study.configs import make_config
from capsweep.study.schema import Resources
from capsweep.tables.frames import to_csv
from capsweep.tables.runs import runs_frame

_SEEDS = 5
_EPOCHS = 30
_ROUNDS = 3
_LOGGED = "loss lr beta cross_entropy log_likelihood elbo kl kl_layer1 kl_layer2 kl_layer3"
_LOGGED += " val_error val_loss val_ece steps train_seconds seconds"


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
            history=[_random_values(_LOGGED, chance) for _ in range(epochs)],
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
        if isinstance(
            fact, StoredRun | Score
        ):  # without waiting for the disk, as `files.write` would
            path, content = folder.files.file_of(fact)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
