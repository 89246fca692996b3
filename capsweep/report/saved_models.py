"""What the figures need from the saved models, as plain arrays.

Only a study that has such a model loads torch, and nothing here loads matplotlib.
"""

from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, NamedTuple

from capsweep.errors import InputError
from capsweep.models import catalog
from capsweep.models.settings import CapsuleSettings
from capsweep.records.as_stored import splits_as_stored
from capsweep.records.folder import read_checkpoint
from capsweep.records.record import RunRecord
from capsweep.report.figures.inputs import Findings, ReportInputs, ReportRow

if TYPE_CHECKING:
    from capsweep.data.images import Images
    from capsweep.evaluation.classifier import Classifier

MOST_SEEDS = 5  # of a row, whose routing is measured
_MOST_MAPS = 4
_MOST_CLASSES = 10
_MOST_DRAWING = 8


class Inspection(NamedTuple):
    by_row: dict[str, Findings]
    warnings: dict[str, str]


def inspect_models(inputs: ReportInputs) -> Inspection:
    inputs = replace(inputs, warnings={})
    reader = _Reader(inputs)
    variants = inputs.variants
    with_global_routing = [one for one in variants if one.has_global_routing]
    mapped = [one.name for one in with_global_routing if one.settings["model.prior"] != "uniform"]
    drawing = [one.name for one in variants if inputs.folder.pictures(one.runs[0]).is_dir()]
    by_row = {}
    for variant in variants:
        found = Findings(routes=_routes(variant, inputs))
        if found.routes:
            _add_routing(found, reader, variant, variant.name in mapped[:_MOST_MAPS])
        if variant.name in drawing[:_MOST_DRAWING]:
            run = variant.runs[0]
            found.pictures = _redrawn(reader, run) or _stored_pictures(inputs, run)
        by_row[variant.name] = found
    return Inspection(by_row, inputs.warnings)


def _routes(variant: ReportRow, inputs: ReportInputs) -> bool:
    try:
        return issubclass(catalog.find(variant.settings["model.name"]).settings, CapsuleSettings)
    except InputError as error:
        inputs.warn(f"the routing of {variant.name} is left out: {error}")
        return False


def _add_routing(found: Findings, reader: "_Reader", variant: ReportRow, with_maps: bool) -> None:
    for run in variant.runs[:MOST_SEEDS]:
        model = reader.model(run)
        if model is None:
            continue
        from capsweep.evaluation import inspection

        images = None if variant.has_global_routing else reader.images(run)
        for layer, distance in inspection.distances_from_uniform(model, images).items():
            found.distances.setdefault(layer, []).append(100 * distance)
        if run is not variant.runs[0] or not variant.has_global_routing:
            continue
        found.classes = model.classes
        found.concentrations = inspection.class_concentrations(model)
        if with_maps:
            maps = inspection.class_maps(model, reader.images(run), _MOST_CLASSES)
            found.maps = SimpleNamespace(**vars(maps))


def _redrawn(reader: "_Reader", run: RunRecord) -> dict[str, bytes]:
    """The final model's pictures, in the colours that the caption describes."""
    from capsweep.evaluation.inspection import pictures_of

    model = reader.model(run)
    images = reader.images(run)
    return pictures_of(model, images) if model and images else {}


def _stored_pictures(inputs: ReportInputs, run: RunRecord) -> dict[str, bytes]:
    """The last ones that training saved."""
    files = sorted(inputs.folder.pictures(run).glob("*-epoch*.png"))
    return {file.stem.rpartition("-")[0]: file.read_bytes() for file in files}


class _Reader:
    """It warns of any model or images that it cannot read."""

    def __init__(self, inputs: ReportInputs) -> None:
        self._inputs = inputs
        self._images: dict[str, Images | None] = {}

    def model(self, run: RunRecord) -> "Classifier | None":
        file = self._inputs.folder.checkpoint(run)
        if not file.exists():
            self._inputs.warn_of_loss(
                "some checkpoints are missing, so the figures that need them leave them out"
            )
            return None
        from capsweep.evaluation.classifier import Classifier

        try:
            return Classifier.from_file(file)
        except InputError as error:
            warning = f"a model of {run.label} is left out: {error}"
            if read_checkpoint(file):
                self._inputs.warn(warning)
            else:
                self._inputs.warn_of_loss(warning)
            return None

    def images(self, run: RunRecord) -> "Images | None":
        """The run's validation images, if they are on this machine and unchanged."""
        from capsweep.data.named.download import no_downloads

        if run.data not in self._images:
            settings = run.config.data.model_copy(update={"tests": {}, "ood": None})
            self._images[run.data] = None
            try:
                with no_downloads():
                    splits = splits_as_stored(settings, stored=run.data)
                if splits.fingerprint(settings)[-12:] != run.data[-12:]:
                    raise InputError("they have changed since the study ran")
                self._images[run.data] = splits.val
            except InputError as error:
                self._inputs.warn(
                    f"figures that need the images are drawn without them, or left out: {error}"
                )
        return self._images[run.data]
