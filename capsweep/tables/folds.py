"""Joining the test folds of a row, so that each of its seeds counts as one run on all images."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from capsweep.data.catalog import UNOFFICIAL
from capsweep.errors import InputError
from capsweep.metrics import CLASS_KINDS, IMAGES, MAJORITY, POSITIVES, is_setting
from capsweep.records.notes import joined_notes, split_notes
from capsweep.study.folds import FOLD, FOLDS, fold_of, row_of
from capsweep.tables.frames import Frame, Row, typed, unique

_Folds = dict[int, Row]  # one seed's runs, by fold
_NOT_AVERAGED = ("config", "seed", "stage", "status", "data", "mlflow_run_id", "reused")
_NESTED = (
    "nested {folds}-fold cross-validation: each image is tested once for each seed, by a model "
    "whose training, validation and search never saw it. Each fold had its own search and winner, "
    "and the search's cost is their total. The choice of the space, and any choice among these "
    "rows, is not nested"
)
_NOT_SEARCHED = (
    "{folds}-fold cross-validation: each image is tested once for each seed, by a model whose "
    "training and validation never saw it. The settings were given, so any earlier tuning on these "
    "images, and any choice among these rows, is not nested"
)
_POOLING = (
    "errors, and a positive class's sensitivity and specificity, are counted over all folds; AUC "
    "and the other metrics are means over the folds"
)


def joined_variants(variants: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Each row's keys. A row of several folds has those in which its folds agree."""
    joined: dict[str, dict[str, Any]] = {}
    for name, keys in variants.items():
        row = row_of(name) if keys.get(FOLDS) else name
        earlier = joined.get(row, keys)
        joined[row] = {key: value for key, value in keys.items() if earlier.get(key) == value}
        joined[row]["seeds"] = unique([*earlier.get("seeds", []), *keys.get("seeds", [])])
    return joined


def joined_runs(runs: Frame) -> Frame:
    """The same frame, if no row is cross-validated. A seed is done when all its folds are."""
    if FOLDS not in runs.columns:
        return runs
    rows: list[Row] = []
    finals: dict[str, list[Row]] = defaultdict(list)
    searched = set()
    for run in runs.rows:
        if not run[FOLDS] or run["stage"] == "superseded":
            rows.append(run)
        elif run["stage"] == "search":
            variant, _, trial = run["config"].rpartition("/")
            searched.add(row_of(variant))
            rows.append(run | {"config": f"{row_of(variant)}/{fold_of(variant)}.{trial}"})
        elif fold_of(run["config"]):
            finals[row_of(run["config"])].append(run)
        else:
            notes = [f"tested on only one of {run[FOLDS]} folds", *split_notes(run.get("notes"))]
            rows.append(run | {"notes": joined_notes(notes)})
    for name, of_the_row in finals.items():
        rows += _joined_seeds(name, of_the_row, name in searched)

    columns = unique([*runs.columns, "cause", "notes"])
    for key in (FOLDS, FOLD):
        if key in columns and len({row.get(key) for row in rows if row["stage"] == "final"}) < 2:
            columns.remove(key)
    return typed(rows, columns)


def _joined_seeds(name: str, runs: list[Row], searched: bool) -> list[Row]:
    by_seed: dict[int, _Folds] = defaultdict(dict)
    for run in runs:
        fold = fold_of(run["config"]) or 0
        if fold in by_seed[run["seed"]]:
            raise InputError(f"{run['config']} has the seed {run['seed']} twice; rename one")
        by_seed[run["seed"]][fold] = run
    folds = max(run[FOLDS] for run in runs)
    shared: Row = {"config": name, "stage": "final", "data": _fingerprint(runs)}
    for key in filter(is_setting, runs[0]):
        values = {run[key] for run in runs}
        shared[key] = values.pop() if len(values) == 1 else None
    on_the_method = [(_NESTED if searched else _NOT_SEARCHED).format(folds=folds), _POOLING]

    seeds = []
    for seed, parts in by_seed.items():
        row = shared | {"seed": seed} | _outcome(parts, folds)
        if row["status"] == "done":
            row |= _metrics(list(parts.values()))
        row["notes"] = joined_notes([*on_the_method, *_notes(parts)])
        seeds.append(row)
    return seeds


def _fingerprint(runs: Sequence[Row]) -> str:
    fingerprints = sorted({str(run.get("data")) for run in runs})
    digest = hashlib.sha256("/".join(fingerprints).encode()).hexdigest()[:12]
    return UNOFFICIAL + digest if fingerprints[0].startswith(UNOFFICIAL) else digest


def _outcome(parts: _Folds, folds: int) -> Row:
    for fold, run in parts.items():
        if run["status"] == "failed":
            return {"status": "failed", "cause": f"fold {fold}: {run.get('cause') or 'failed'}"}
    done = [fold for fold, run in parts.items() if run["status"] == "done"]
    return {"status": "done" if sorted(done) == list(range(1, folds + 1)) else "running"}


def _notes(parts: _Folds) -> list[str]:
    """One that only some folds have says which."""
    folds_by_note = defaultdict(list)
    for fold, run in sorted(parts.items()):
        for note in split_notes(run.get("notes")):
            folds_by_note[note].append(str(fold))
    notes = []
    for note, folds in folds_by_note.items():
        is_of_all = len(folds) == len(parts)
        notes.append(note if is_of_all else f"in fold {', '.join(folds)}, {note}")
    return notes


def _metrics(runs: list[Row]) -> Row:
    joined = {}
    for key in runs[0]:
        if is_setting(key) or key in (*_NOT_AVERAGED, "cause", "notes"):
            continue
        measured = [run for run in runs if isinstance(run[key], int | float)]
        if not measured or not all(run in measured or _is_undefined(run, key) for run in runs):
            continue
        weights = [_weight(run, key) for run in measured]
        joined[key] = fmean([run[key] for run in measured], weights if any(weights) else None)
    if "params" in joined:
        joined["params"] = round(joined["params"])
    return joined


def _is_undefined(run: Row, key: str) -> bool:
    """Whether the run was scored on the set, which lacks a class that this metric needs."""
    for kind in CLASS_KINDS:
        if key.endswith(f"_{kind}"):
            return run.get(key.removesuffix(kind) + "error") is not None
    return False


def _weight(run: Row, key: str) -> float:
    """How many of the fold's images the metric is a share of; 1 for one that is not pooled."""
    for ending in ("_error", "_loss", MAJORITY, "_sensitivity", "_specificity"):
        if not key.endswith(ending):
            continue
        images = run.get(f"{key.removesuffix(ending)}_{IMAGES}")
        positives = run.get(f"{key.removesuffix(ending)}_{POSITIVES}")
        if ending in ("_error", "_loss", MAJORITY):
            return images or 1
        if images is not None and positives is not None:
            return positives if ending == "_sensitivity" else images - positives
    return 1
