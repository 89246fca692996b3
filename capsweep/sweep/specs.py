"""From a checked study and its images to the rows that the plan works on."""

import hashlib
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from capsweep import reads
from capsweep.planning.admission import Space
from capsweep.planning.runs import run_key
from capsweep.planning.spec import CLASS_NAMES, RowSpec, names_digest
from capsweep.records.manifest import Manifest
from capsweep.records.notes import majority_baselines, tidied
from capsweep.records.predictions import OBJECT
from capsweep.study.data_facts import DataFacts
from capsweep.study.own_metrics import metric_digests
from capsweep.study.schema import Config
from capsweep.study.study import Study, Variant

if TYPE_CHECKING:
    from capsweep.data.images import Images
    from capsweep.data.splits import Splits


def manifest_of(study: Study, rows: dict[str, RowSpec]) -> Manifest:
    folders = study.model_folders()
    return Manifest(
        name=study.name, variants=rows, model_folders=folders, table=study.table.to_tree()
    )


def spec_without_data(variant: Variant) -> RowSpec:
    """Enough to count the runs of a new study, or to see that a setting has changed."""
    first = variant.first_config()
    tree = variant.to_tree()
    epochs = variant.space.get("train.epochs")
    search = tree.get("search", {}) | {"trials": 0}
    search.pop("budget", None)
    return RowSpec(
        settings=tree,
        sources={path: sources.digest for path, sources in variant.own_code().items()},
        metrics=metric_digests(first),
        lineage=_digest([first.identity(), search]),
        trials=variant.trials,
        budget=variant.search.whole_runs if variant.search else None,
        own_point=variant.own_point() if variant.search else {},
        own_outside=variant.own_config_is_outside if variant.search else [],
        fewest_epochs=min(epochs.extremes()) if epochs else first.train.epochs,
    )


def specs_of(
    study: Study,
    data: Mapping[str, "Splits"],
    starting_points: Mapping[str, dict[str, str]],
    test: bool,
) -> dict[str, RowSpec]:
    """`starting_points` has, by row, the digests of the models that `train.init_from` names."""
    from capsweep.sweep.class_checks import add_the_positive_class  # it brings numpy

    outliers = {key: _outliers(splits) for key, splits in data.items()}
    attributes = {key: _attributes(splits) for key, splits in data.items()}
    rows = {}
    for variant in study.variants:
        first = variant.first_config()
        splits = data[first.data.split_key]
        row = spec_without_data(variant)
        row.data = splits.digest
        row.starting_points = starting_points.get(variant.name, {})
        row.outliers = outliers[first.data.split_key]
        row.read = {CLASS_NAMES: names_digest(splits.classes)}
        for path, sources in variant.own_models().items():
            row.read |= reads.files_read(path, sources.root)
        for own in variant.own_functions():
            row.read |= own.files_read()
        row.tests = dict(splits.test_digests)
        row.attributes = attributes[first.data.split_key]
        row.scores_tests = test
        row.notes = [*splits.warnings, *splits.notes]
        add_the_positive_class(row, first, splits)
        row.notes = tidied(row.notes)
        row.majority_baselines = majority_baselines(splits, first.data.paired)
        row.images = DataFacts.of(splits)
        key = key_of(first, row, splits)
        if variant.search is None:
            row.key = key
        else:
            row.version = _version(row, key)
        rows[variant.name] = row
    return rows


def key_of(config: Config, row: RowSpec, splits: "Splits") -> str:
    return run_key(config, splits.fingerprint(config.data), row.inputs(config))


def space_of(variant: Variant, row: RowSpec, data: Mapping[str, "Splits"]) -> Space:
    def at(chosen: Mapping[str, Any]) -> tuple[Config, str]:
        config = variant.config(chosen)
        return config, key_of(config, row, data[config.data.split_key])

    return Space(variant.name, row.version, variant.space, at)


def _version(row: RowSpec, first_key: str) -> str:
    """Of all that decides which configs a search has, and what their keys are."""
    configs = dict(row.settings)
    del configs["seeds"], configs["resources"]
    configs["search"] = configs["search"]["space"]
    workers = row.settings["resources"]["workers"]
    return _digest([configs, first_key, row.sources, row.starting_points, workers])


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def _outliers(splits: "Splits") -> str:
    from capsweep.data.images import digest  # it brings numpy

    parts = [images for images in (splits.ood_val, splits.ood_test, splits.left_out) if images]
    return digest(*parts)[:12] if parts else ""


def _attributes(splits: "Splits") -> dict[str, str]:
    return {name: _attributes_digest(images) for name, images in splits.tests.items()}


def _attributes_digest(images: "Images") -> str:
    columns = {name: values.tolist() for name, values in images.shown_attributes().items()}
    # Predictions that were saved without probabilities have another digest, and are made again.
    columns[OBJECT] = images.attributes["_unit"].tolist() if "_unit" in images.attributes else []
    return hashlib.sha256(repr(columns).encode(errors="replace")).hexdigest()[:12]
