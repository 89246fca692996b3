"""Loading the images of a study, and checking the study against them."""

from capsweep.data.splits import SourceCache, Splits
from capsweep.messages import say
from capsweep.planning.spec import RowSpec
from capsweep.records.as_stored import splits_as_stored
from capsweep.records.folder import StudyFolder
from capsweep.study.study import Study
from capsweep.sweep.data_checks import check_against_data, check_val_size, initial_digests
from capsweep.sweep.lacking import check_has_its_images
from capsweep.sweep.specs import specs_of


def load_rows(
    study: Study, folder: StudyFolder | None, test: bool
) -> tuple[dict[str, RowSpec], dict[str, Splits]]:
    """A study's rows, and its images, for training. Raises `InputError`."""
    stored = _stored_digests(folder)
    data = load_data(study, folder)
    for variant in study.variants:
        settings = variant.first_config().data
        splits = data[settings.split_key]
        searched = variant.space.get("data.train_size")
        sizes = searched.extremes() if searched else [settings.train_size]
        for size in sizes:
            splits.check_trainable(size, variant.resources.workers)
        if not stored:
            check_val_size(variant, splits)
        check_against_data(variant, splits)
    starting_points = {variant.name: initial_digests(variant) for variant in study.variants}
    return specs_of(study, data, starting_points, test), data


def load_data(study: Study, folder: StudyFolder | None = None) -> dict[str, Splits]:
    """Every split that the study needs, by `split_key`.

    If the study goes on in a `folder`, its images are read as they were read before.
    """
    stored = _stored_digests(folder)
    earlier = folder.manifest() if folder is not None and stored else None
    if earlier:
        check_has_its_images(study, earlier)
    data: dict[str, Splits] = {}
    sources: SourceCache = {}
    for variant in sorted(study.variants, key=lambda variant: variant.name not in stored):
        settings = variant.first_config().data
        if settings.split_key in data:
            continue
        digest = stored.get(variant.name)
        if digest is None and settings.own_origins():  # the row may have been renamed
            digest = next(iter(stored.values()), None)
        data[settings.split_key] = splits_as_stored(settings, digest, sources, earlier)

    lines = [f"Splits: {one.account['Splits']}" for one in data.values() if one.found_groups]
    for splits in data.values():
        lines += [f"Warning: {warning}" for warning in splits.warnings]
    for line in dict.fromkeys(lines):
        say(line)
    return data


def _stored_digests(folder: StudyFolder | None) -> dict[str, str]:
    if folder is None or not folder.exists() or folder.has_lost_its_manifest():
        return {}
    return {name: row.data for name, row in folder.manifest().variants.items()}
