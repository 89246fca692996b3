"""`capsweep eval`: scoring a study's saved final models on further test sets and metrics."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from capsweep.environment import environment
from capsweep.errors import InputError
from capsweep.fields import as_list
from capsweep.records import as_stored
from capsweep.records.folder import StudyFolder
from capsweep.records.manifest import Manifest
from capsweep.results import Results
from capsweep.study.loading import load_study
from capsweep.study.overrides import read_override
from capsweep.study.study import Study
from capsweep.sweep.changes import changes_between
from capsweep.sweep.specs import manifest_of, spec_without_data
from capsweep.tracking import store
from capsweep.trust import remember, stored_code


def rescore(path: Path, overrides: Sequence[str], trust: bool = False) -> Results:
    """Trains nothing. A set that a model has been scored on already is left as it is."""
    folder = StudyFolder(path.expanduser().resolve())
    earlier = folder.manifest()
    _check_overrides(overrides, list(earlier.variants))
    code = stored_code(folder.path, earlier.model_folders, earlier.code_digests(), trust, overrides)
    with folder.locked(), environment(store.quiet_environment()), code:
        study = as_stored.as_it_ran(_extended(folder.path / "study.yaml", overrides), earlier)
        _check_the_settings(study, earlier)
        finals = [record for record in folder.records(curves=False) if record.stage == "final"]
        if not any(record.status == "done" for record in finals):
            raise InputError(f"{folder.path} has no finished final run to score")

        from capsweep.sweep.saved_models import score_saved_models  # it brings torch

        results = score_saved_models(study, earlier, folder, trust)
        remember(own for own in study.own_sources() if own.path in " ".join(overrides))
        return results


def _check_the_settings(study: Study, earlier: Manifest) -> None:
    """Before any image is loaded. The code is compared later, with all that it reads."""
    rows = {}
    for variant in study.variants:
        rows[variant.name] = spec_without_data(variant)
        rows[variant.name].sources = {}
        rows[variant.name].metrics = {}
    changes = changes_between(earlier, manifest_of(study, rows))
    if changes:
        raise _cannot_do(changes[0])


def _extended(path: Path, overrides: Sequence[str]) -> Study:
    """`metrics=` adds to each row's list, in which a search may have its objective."""
    others = []
    more = []
    for override in overrides:
        if override.partition("=")[0].strip() != "metrics":
            others.append(override)
            continue
        for entry in read_override(override, []):
            more += as_list(entry.value or [])
    study = load_study(path, others)
    if not more:
        return study
    variants = []
    for variant in study.variants:
        metrics = [*variant.first_config().metric_entries(), *more]
        variants.append(variant.with_settings({"metrics": metrics}))
    return replace(study, variants=tuple(variants))


def _check_overrides(overrides: Sequence[str], variants: list[str]) -> None:
    """Any setting that decides a model is checked against the stored study later."""
    for override in overrides:
        for entry in read_override(override, variants):
            path = entry.path[2:] if entry.path[0] == "variants" else entry.path
            is_a_device = path == ("resources", "gpus_per_worker")
            if path[:1] in (("seeds",), ("search",), ("resources",)) and not is_a_device:
                raise _cannot_do(f"{entry.key} is for training")


def _cannot_do(cause: str) -> InputError:
    return InputError(
        f"eval trains nothing, so it can only add test sets and metrics, but {cause}. "
        "Give data.tests=NAME, data.tests.KEY.path=FOLDER, or metrics=NAME"
    )
