"""What a reader must know before believing a run's numbers."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from capsweep.data.catalog import DATA_SETS
from capsweep.data.settings import DataSettings
from capsweep.data.sizes import as_shape
from capsweep.fields import Mark
from capsweep.formatting import count, listed
from capsweep.models.catalog import MODELS
from capsweep.records.record import RunRecord
from capsweep.study.schema import Config

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from capsweep.data.splits import Splits

_BETWEEN, _ESCAPED = " | ", r" \| "


_FORMS = {
    "ours": "The routing is in capsweep's form, not its authors'.",
    "authors": "The routing is in its authors' form.",
}
_TAG = "note."
_LONGEST = 2000  # characters of a note; MLflow limits a tag's length


def notes_on_a_run(config: Config, splits: "Splits") -> list[str]:
    """Those that depend on a final run's config. The row adds the warnings on its data."""
    return tidied([*_subset_notes(splits, config.data), *protocol_notes(config.flat())])


def majority_baselines(splits: "Splits", paired: bool) -> dict[str, float]:
    baselines = {}
    for name, images in {"val": splits.val, **splits.tests}.items():
        if len(images):
            baselines[name] = majority_error(images.labels, paired)
    return baselines


def majority_error(labels: "NDArray[np.int64]", paired: bool = False) -> float:
    """The percentage error of always guessing the commonest of these labels.

    For `paired` digits it is the expected error of always guessing the commonest two.
    """
    import numpy as np

    sizes = np.bincount(labels)
    if not paired or sizes.max() == len(labels):
        return 100 * int(len(labels) - sizes.max()) / len(labels)
    first = sizes / len(labels)
    odds = first / (1 - first)
    second = first * (odds.sum() - odds)  # a partner is any digit of another class
    return float(100 - 50 * np.sort(first + second)[-2:].sum())


def tidied(notes: Iterable[str]) -> list[str]:
    """Each once, on one line and without a full stop. A file's name need not be valid Unicode."""
    lines = []
    for note in notes:
        line = " ".join(note.encode(errors="backslashreplace").decode().split())
        if len(line) > _LONGEST:
            line = line[: _LONGEST - 1] + "…"
        if line:
            lines.append(line.removesuffix("."))
    return list(dict.fromkeys(lines))


def to_tags(run: RunRecord, earlier: Iterable[str]) -> dict[str, str]:
    """An MLflow tag for each note. Those among the `earlier` tags that are left over go blank."""
    blank = {key: "" for key in earlier if key.startswith(_TAG)}
    return blank | {f"{_TAG}{n}": note for n, note in enumerate(run.notes, 1)}


def from_tags(tags: Mapping[str, str]) -> list[str]:
    keys = sorted((key for key in tags if key.startswith(_TAG)), key=lambda key: (len(key), key))
    return [tags[key] for key in keys if tags[key]]


def _subset_notes(splits: "Splits", settings: DataSettings) -> Iterator[str]:
    """A refit outgrows `data.train_size`, and a rare class may have no share in so few images."""
    if settings.train_size and settings.refit:
        yield (
            f"data.refit added the {count(len(splits.val), 'validation image')} to the "
            f"{settings.train_size:,} of data.train_size"
        )
    elif settings.train_size:
        labels = splits.train.labels
        lost = sorted({*labels.tolist()} - {*labels[: settings.train_size].tolist()})
        if lost:
            yield (
                f"the {count(settings.train_size, 'training image')} of data.train_size have none "
                f"of the class {listed([splits.classes[label] for label in lost])}"
            )


def protocol_notes(settings: Mapping[str, Any]) -> list[str]:
    """Sentences, from a run's settings by dotted name."""
    notes = []
    model = MODELS.get(settings.get("model.name", ""))
    if model and model.form:
        notes.append(_FORMS[model.form])
    if settings.get("model.pretrained") and str(settings["model.name"]).startswith("timm:"):
        trained = "only its last layer was" if settings.get("model.frozen") else "all of it was"
        notes.append(f"The network was pretrained on other images, and {trained} trained here.")
    if settings.get("data.match_on_test"):
        kept = "the best epoch" if settings.get("train.keep") == "best" else "the end of training"
        notes.append(
            "As the protocol asks, a fixed half of the familiar test images chooses the step at "
            "which a model is matched; the other half is reported. Columns that are not marked "
            f"as matched are from {kept}."
        )
    notes += _on_the_resolution(settings)
    if settings.get("data.crops"):
        notes.append(f"Predictions are averaged over {settings['data.crops']} crops of each image.")
    warps = sorted(key for key in DataSettings.marked(Mark.WARP, "data.") if settings.get(key))
    if warps == ["data.flip"]:
        notes.append("Training images were mirrored at random.")
    elif warps:
        notes.append(
            f"Training images were warped ({listed(warps)}), which imitates a change of viewpoint."
        )
    if settings.get("data.novel_val"):
        notes.append("Validation had novel views too (data.novel_val), though of no test image.")
    if settings.get("train.init_from"):
        notes.append(
            "Training started from an earlier model (train.init_from), which may have seen the "
            "validation or test images."
        )
    return notes


def _on_the_resolution(settings: Mapping[str, Any]) -> list[str]:
    """For a set on which others publish, unless the model sees its images as they are."""
    name = settings.get("data.name")
    if name not in DATA_SETS or name == "digits" or not settings.get("data.size"):
        return []
    shape = as_shape(settings["data.size"])
    resized = as_shape(settings.get("data.resize") or shape)
    sees = "The model sees {}×{} pixels".format(*shape)
    if resized == shape:
        return [] if shape == as_shape(DATA_SETS[name].size) else [f"{sees}."]
    framing = "cropped" if min(resized) > min(shape) else "padded"
    return [f"{sees}, {framing} from {resized[0]}×{resized[1]}."]


def joined_notes(notes: Iterable[str]) -> str | None:
    return _BETWEEN.join(note.replace(_BETWEEN, _ESCAPED) for note in notes if note) or None


def split_notes(cell: str | None) -> list[str]:
    return [note.replace(_ESCAPED, _BETWEEN) for note in (cell or "").split(_BETWEEN) if note]
