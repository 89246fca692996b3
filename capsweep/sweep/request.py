"""A study and the options to run it with, checked before anything heavy is imported."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from capsweep.errors import InputError
from capsweep.executors.machine import check_resources, cluster_address
from capsweep.messages import say
from capsweep.metrics import own_paths
from capsweep.models.catalog import find
from capsweep.models.user_models import check_model_class
from capsweep.records import as_stored
from capsweep.records.folder import StudyFolder
from capsweep.records.manifest import Manifest
from capsweep.study.from_images import ImageStudy, names_images, study_of_images
from capsweep.study.loading import load_study
from capsweep.study.shipped import find_study, shipped_studies
from capsweep.study.study import Study
from capsweep.trust import remember, stored_code
from capsweep.user_code import importing_afresh

_DEFAULT_OUT = Path("results")


@dataclass(frozen=True)
class Request:
    """The arguments of `capsweep run`. Without an `address`, Ray starts on this machine."""

    study: Study
    folder: StudyFolder
    address: str | None
    storage: str | None
    fresh: bool
    test: bool
    debug: bool
    chosen: ImageStudy | None = None  # if images were given in place of a study


def make_request(
    study: str | os.PathLike[str] | Mapping[str, Any] | None,
    overrides: Sequence[str],
    out: str | os.PathLike[str],
    address: str | None,
    storage: str | None,
    fresh: bool,
    test: bool,
    debug: bool,
    trust: bool = False,
) -> Request:
    """Raises `InputError`."""
    if not isinstance(study, str | os.PathLike | Mapping | None):
        kind = type(study).__name__
        raise InputError(f"study is a dict, a path or a shipped study's name, not a {kind}")
    if isinstance(overrides, str) or not isinstance(overrides, Sequence):
        raise InputError('overrides is a list of KEY=VALUE strings, such as ["seeds=5"]')
    resumed = _folder_of_results(study)
    chosen = None
    if resumed is None and names_images(study):
        chosen = study_of_images(study, overrides)
        study = chosen.tree
    code: AbstractContextManager[None] = nullcontext()
    if resumed is not None:  # it may have been taken for a folder of images
        study = resumed.path / "study.yaml"
        earlier = resumed.manifest()
        digests = earlier.code_digests()
        code = stored_code(resumed.path, earlier.model_folders, digests, trust, overrides)
    with importing_afresh(), code:
        checked = load_study(study if isinstance(study, Mapping) else find_study(study), overrides)
        sources = checked.own_sources()
    if not test and any(variant.first_config().data.match_on_test for variant in checked.variants):
        raise InputError("data.match_on_test looks at test images, so it cannot go with --no-test")
    if debug and address:
        raise InputError("--debug trains in this process, so it cannot go with --address")
    address = None if debug else cluster_address(address)
    callers_ray = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    if address is None and (debug or not callers_ray):
        check_resources(checked, debug)
    storage = storage or os.environ.get("CAPSWEEP_STORAGE") or None
    if storage and not (storage.startswith("s3://") and storage[5:].strip("/")):
        raise InputError(f"storage is {storage!r}, but should look like s3://bucket/prefix")
    folder = StudyFolder(Path(out).expanduser().resolve() / checked.name)
    is_in_place = Path(out) == _DEFAULT_OUT and not any(map(_names_the_study, overrides))
    if resumed is not None and is_in_place:
        folder = resumed
    if chosen:
        chosen.check_is_apart_from(folder.path)
    _check_starting_points(checked, folder, fresh)
    _check_folder_and_models(checked, folder, fresh)
    stored = None if fresh else _stored_manifest(folder)
    if stored is not None:
        checked = _with_its_sampler(as_stored.as_it_ran(checked, stored), stored)
    _check_nothing_is_in_vain(checked, stored)
    _check_directions(checked)
    remember(sources)
    return Request(checked, folder, address, storage, fresh, test, debug, chosen)


def _folder_of_results(study: object) -> StudyFolder | None:
    """A study's folder stands for its `study.yaml`, and goes on where it lies."""
    if not isinstance(study, str | os.PathLike):
        return None
    path = Path(study).expanduser()
    if os.fspath(study) in shipped_studies() or not path.is_dir():
        return None
    folder = StudyFolder(path.resolve())
    return folder if folder.exists() else None


def _names_the_study(override: str) -> bool:
    return override.partition("=")[0].strip() == "name"


def _stored_manifest(folder: StudyFolder) -> Manifest | None:
    if folder.has_lost_its_manifest():
        from capsweep.sweep.losses import manifest_from_the_study_file  # it brings numpy

        return manifest_from_the_study_file(folder)
    return folder.manifest() if folder.exists() else None


def _with_its_sampler(study: Study, stored: Manifest) -> Study:
    """A study that names no sampler goes on with `tpe`, if that is what it has been searched by.

    Rows that are new get it too, so that they can be compared with the others.
    """
    named = set()
    for variant in study.variants:
        if variant.search and "sampler" in variant.search.model_fields_set:
            named.add(variant.name)
    earlier = {}
    for name, row in (stored.dropped | stored.variants).items():
        if row.search and name not in named:
            earlier[name] = row.search.sampler
    for_new_rows = "curves" if "curves" in earlier.values() else "tpe"
    if "tpe" not in earlier.values():
        return study

    variants = []
    for variant in study.variants:
        keeps_tpe = variant.name not in named and earlier.get(variant.name, for_new_rows) == "tpe"
        if variant.search and keeps_tpe:
            variant = replace(variant, search=variant.search.model_copy(update={"sampler": "tpe"}))
        variants.append(variant)
    if tuple(variants) != study.variants:
        say(
            "This study was stored with search.sampler=tpe, and keeps that. To go on with the "
            "default search, add search.sampler=curves"
        )
    return replace(study, variants=tuple(variants))


def _check_nothing_is_in_vain(study: Study, stored: Manifest | None) -> None:
    """A study that was stored when that was allowed goes on."""
    for problem in study.in_vain.values():
        if stored is None or not as_stored.may_have_idle_settings(stored):
            raise InputError(problem)
        say(f"Warning: {problem}")


def _check_directions(study: Study) -> None:
    for variant in study.variants:
        for objective in variant.undirected_objectives():
            path = own_paths(variant.first_config().metrics)[objective.removeprefix("val_")]
            raise InputError(
                f"search.objective is {objective}, but the study does not say whether lower or "
                f"higher is better. Write metrics: [{{name: '{path}', direction: minimize}}], or "
                "direction: maximize"
            )


def _check_starting_points(study: Study, folder: StudyFolder, fresh: bool) -> None:
    """Running a study changes its folder's best model, and `--fresh` moves its checkpoints."""
    own = folder.path.resolve()
    starting_points = []
    for variant in study.variants:
        starting_points += variant.starting_points
    for given in starting_points:
        path = Path(given).expanduser().resolve()
        if path == own or (fresh and path.is_relative_to(own)):
            raise InputError(
                f"train.init_from: {given} is this study's own, and running the study would "
                "change it. Give the new study another name, as in name=OTHER"
            )


def _check_folder_and_models(study: Study, folder: StudyFolder, fresh: bool) -> None:
    """A model that a stored study has trained already goes on as it began."""
    trained: set[str] = set()
    if not fresh and folder.exists():
        if folder.has_lost_its_manifest():
            return
        folder.check_fits(study.name)
        trained = set(folder.manifest().code_digests())
    names: list[str] = []
    for variant in study.variants:
        names += variant.model_names
    for name in dict.fromkeys(names):
        own = find(name).sources
        if own and not trained & {own.digest, own.file_digest}:
            check_model_class(name)
