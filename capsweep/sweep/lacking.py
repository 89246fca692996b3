"""Naming what a study lacks after a move. Going on without it would fail, or supersede its runs."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from capsweep import reads
from capsweep.errors import InputError
from capsweep.reads.copies import copy_holding
from capsweep.reads.files import MATCHING
from capsweep.records.manifest import Manifest
from capsweep.study.dotted import flatten
from capsweep.study.study import Study, Variant


def check_has_its_images(study: Study, stored: Manifest) -> None:
    """Raise `InputError` with every path that the study read before, and that is gone."""
    earlier: set[str] = set()
    for row in stored.variants.values():
        earlier.update(_image_paths(row.settings["data"]).values())
    paths = {}
    for variant in study.variants:
        paths[variant.name] = _image_paths(variant.first_config().data.model_dump(mode="json"))

    gone = {}
    for name, of_the_row in paths.items():
        for key, path in of_the_row.items():
            if path not in earlier or Path(path).expanduser().exists():
                continue
            is_shared = all(other.get(key) == path for other in paths.values())
            gone[key if is_shared else f"variants.{name}.{key}"] = path
    if not gone:
        return
    lines = [f"  {shlex.quote(key)}=PATH, for {path}" for key, path in gone.items()]
    raise InputError(
        "the study's images do not exist here. Put them back, or say where they are now; the "
        "same images train nothing again:\n" + "\n".join(lines)
    )


def _image_paths(data: Mapping[str, object]) -> dict[str, str]:
    settings = flatten({"data": data})
    return {key: path for key, path in settings.items() if key.endswith(".path") and path}


def check_has_its_files(study: Study, stored: Manifest) -> None:
    """Raise `InputError` if code that runs from a copy lacks a file that the original read."""
    problems: list[str] = []
    for variant in study.variants:
        if variant.name in stored.variants:
            problems += _lacking_files(variant, stored)
    if problems:
        lines = "\n".join(f"  {problem}" for problem in dict.fromkeys(problems))
        raise InputError(f"the study's code read files that are not here. Bring them:\n{lines}")


def _lacking_files(variant: Variant, stored: Manifest) -> Iterator[str]:
    row = stored.variants[variant.name]
    for path, sources in variant.own_code().items():
        if copy_holding(sources.root) is None or row.sources.get(path) != sources.digest:
            continue
        for name, digest in row.read.items():
            if reads.owner_of(name) != path or digest == reads.MISSING:
                continue
            file = reads.path_of(name, sources.root)
            now = reads.file_digest(file)
            if now != reads.MISSING and (MATCHING not in name or now == digest):
                continue
            copy = sources.root / reads.file_in(name)
            yield f"{file}, from {copy}" if copy.is_file() else file
