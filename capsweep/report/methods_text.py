"""The methods paragraph, from what the study stored. It reads no image and no user's code."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from capsweep.data.catalog import DATA_SETS
from capsweep.formatting import count, format_value, listed
from capsweep.models.catalog import MODELS
from capsweep.report.wording import joined, metric_in_words, setting_in_words
from capsweep.study.data_facts import DataFacts, SplitFacts
from capsweep.study.table_settings import TableChoices
from capsweep.tables.bootstrap import BOOTSTRAP

_MOST_WORDINGS = 4  # of one sentence, among the rows
_MOST_NAMED = 5  # classes
_MOST_MODELS = 8
_ON_ITS_SIZE = re.compile(r", (with [\d.]+[KM] parameters|the size of).*")
_TIMM = "timm:"
_TUNED = "tuned"
_OPTIMISERS = {"adam": "Adam", "adamw": "AdamW", "sgd": "SGD (Nesterov)", "muon": "Muon"}
_SAMPLERS = {
    "curves": "Bayesian optimisation over learning curves",
    "tpe": "a tree-structured Parzen estimator",
    "random": "random search",
    "grid": "grid search",
}
_FITS = {"pad": "scaled and padded", "crop": "scaled and cropped", "stretch": "stretched"}
_LOSSES = {"spread": "the spread loss", "margin": "the margin loss"}
_AUGMENTATIONS = {
    "data.shift": "shifts of up to {} px",
    "data.flip": "horizontal flips",
    "data.train_rotation": "rotations of up to {}°",
    "data.scale": "scaling (±{})",
    "data.shear": "shear (±{})",
    "data.brightness": "brightness changes (±{})",
    "data.contrast": "contrast changes (±{})",
    "train.mixup": "mixup (α = {})",
    "data.augment": "the function {}",
}
_CHANGES = {
    "rotation": "rotated by up to {}°",
    "scale": "scaled by {}",
    "shear": "sheared by {}",
    "occlusion": "with a share of {} covered",
    "noise": "with Gaussian noise of standard deviation {}",
}


@dataclass(frozen=True)
class RowFacts:
    """A row of the table. `images` has an item for each test fold, or none if none was stored."""

    label: str
    settings: dict[str, Any]  # by dotted name, as the study gives them
    space: dict[str, Any]  # its searched settings
    images: list[DataFacts]
    budget: float | None = None  # of each of its searches, in whole runs
    positive: str | None = None
    thresholds: Sequence[float] = ()  # of its models, for the positive class
    is_tested: bool = True

    def value(self, key: str) -> Any:
        """A setting; `_TUNED` if the search chooses it."""
        return _TUNED if key in self.space else self.settings.get(key)


Sentence = Callable[[RowFacts], str]


def methods_paragraph(rows: Sequence[RowFacts], choices: TableChoices) -> str:
    if not rows:
        return ""
    sentences: list[str] = []
    for sentence in (_data_set, _folds, _split_sizes, _division, _further_sets):
        sentences += _for_each(rows, sentence)
    sentences.append(_models(rows))
    for sentence in (_inputs, _training, _learning_rate):
        sentences += _for_each(rows, sentence)
    if any(row.space for row in rows):
        sentences += _for_each(rows, _search)
    else:
        sentences.append("No hyperparameter search was run.")
    for sentence in (_seeds, _positive_class):
        sentences += _for_each(rows, sentence)
    sentences.append(_spread(rows, choices))
    return " ".join(filter(None, sentences))


def _for_each(rows: Sequence[RowFacts], sentence: Sentence) -> Iterator[str]:
    """The sentence once if it holds for all rows, or else each wording with its rows' names."""
    labels: dict[str, list[str]] = {}
    for row in rows:
        labels.setdefault(sentence(row), []).append(row.label)
    wordings = [text for text in labels if text]
    for text in wordings[:_MOST_WORDINGS]:
        if len(labels) == 1:
            yield f"{text[0].upper()}{text[1:]}."
        else:
            yield f"For {_names(labels[text])}, {text}."
    if len(wordings) > _MOST_WORDINGS:
        yield "The other rows differ in these settings too."


def _names(labels: list[str]) -> str:
    return joined(labels) if len(labels) <= _MOST_NAMED else listed(labels)


def _data_set(row: RowFacts) -> str:
    text = f"the images are from {_origin(row.settings, 'data.')}"
    if not row.images:
        return text
    classes = row.images[0].classes
    text += f", in {len(classes):,} classes"
    is_whole = not _conditions(row.settings, "data.train_where.")
    if is_whole and len(classes) <= _MOST_NAMED:
        facts = row.images[0]
        splits = [facts.train, facts.val, *_tests_of_the_set(facts)]
        sizes = [sum(split.by_class[n] for split in splits) for n in range(len(classes))]
        parts = [f"{name}: {size:,}" for name, size in zip(classes, sizes, strict=True)]
        text += f" ({'; '.join(parts)})"
    return text


def _tests_of_the_set(facts: DataFacts) -> list[SplitFacts]:
    return [facts.tests[name] for name in ("test", "novel") if name in facts.tests]


def _origin(settings: dict[str, Any], prefix: str) -> str:
    name = settings.get(f"{prefix}name")
    if name not in DATA_SETS:
        return f"the data set “{name or PurePath(settings.get(f'{prefix}path') or '').name}”"
    _, bracket, credit = DATA_SETS[name].summary.partition(" (")
    return f"the data set “{name}”{bracket}{credit}"


def _positive_class(row: RowFacts) -> str:
    if row.positive is None:
        return ""
    how = "maximised their sum on each model's validation images"
    if set(row.thresholds) == {0.5}:
        how = "was a probability of 0.5"
    return (
        f"the positive class is “{row.positive}”, and the threshold for sensitivity and "
        f"specificity {how}"
    )


def _folds(row: RowFacts) -> str:
    folds = row.settings.get("data.test_folds")
    if not folds:
        return ""
    if row.settings.get("data.test_fold"):
        return f"results are from only one of {folds} stratified folds"
    return (
        f"results are from stratified {folds}-fold cross-validation, in which every image is "
        "tested once"
    )


def _split_sizes(row: RowFacts) -> str:
    if not row.images:
        return ""
    train = _size([facts.train for facts in row.images])
    limit = row.value("data.train_size")
    if limit == _TUNED:
        train = f"a tuned number of {train}"
    elif limit:
        train = f"{limit:,} of {train}"
    val = _size([facts.val for facts in row.images])
    test = _size([facts.tests["test"] for facts in row.images])
    text = f"models were trained on {train}, validated on {val} and tested on {test}"
    if len(row.images) > 1:
        text = f"in each fold, {text}"
    if not row.is_tested:
        text += ", which are not yet scored"
    return text


def _size(splits: Sequence[SplitFacts]) -> str:
    text = f"{_range([split.images for split in splits])} images"
    objects = [split.objects for split in splits if split.objects]
    return f"{text} ({_range(objects)} groups)" if objects else text


def _range(numbers: Sequence[int]) -> str:
    low, high = min(numbers), max(numbers)
    return f"{low:,}" if low == high else f"{low:,}–{high:,}"


def _division(row: RowFacts) -> str:
    if not row.images:
        return ""
    facts = row.images[0]
    if facts.came_with_test and facts.came_with_val:
        return "these splits are the data set's own"
    if facts.came_with_test:
        text = "the test split is fixed by the data set, and the validation images were drawn"
    elif facts.came_with_val:
        text = "the validation split is the data set's own, and the test images were drawn"
    else:
        text = "the splits were drawn"
    text += " at random within each class"
    if not facts.grouped_by:
        return f"{text}, image by image"
    return f"{text}, keeping together each group of images with the same {joined(facts.grouped_by)}"


def _further_sets(row: RowFacts) -> str:
    parts = []
    where = _conditions(row.settings, "data.train_where.")
    if where:
        parts.append(
            f"training and the main test set have only images with {where}, and the test set "
            f"“novel” has the others{_test_size(row, 'novel')}"
        )
    names = [key.split(".")[2] for key in row.settings if key.startswith("data.tests.")]
    for name in dict.fromkeys(names):
        contents = _contents(row.settings, f"data.tests.{name}.")
        parts.append(f"the test set “{name}” has {contents}{_test_size(row, name)}")
    if row.settings.get("data.ood.name") or row.settings.get("data.ood.path"):
        parts.append(f"out-of-distribution images are from {_origin(row.settings, 'data.ood.')}")
    return "; ".join(parts)


def _test_size(row: RowFacts, name: str) -> str:
    sizes = [facts.tests[name].images for facts in row.images if name in facts.tests]
    return f" ({_range(sizes)} images)" if sizes else ""


def _conditions(settings: dict[str, Any], prefix: str) -> str:
    parts = []
    for key, values in settings.items():
        if key.startswith(prefix):
            parts.append(f"{key.removeprefix(prefix)} {format_value(values).replace(',', ' or ')}")
    return joined(parts)


def _contents(settings: dict[str, Any], prefix: str) -> str:
    """What a further test set is made of."""
    parts = ["the test images"]
    if settings.get(f"{prefix}name") or settings.get(f"{prefix}path"):
        parts = [f"images from {_origin(settings, prefix)}"]
    where = _conditions(settings, f"{prefix}where.")
    if where:
        parts.append(f"with {where}")
    for key, wording in _CHANGES.items():
        if settings.get(prefix + key):
            parts.append(wording.format(format_value(settings[prefix + key], 3)))
    attack = settings.get(f"{prefix}attack")
    if attack:
        parts.append(f"under the {attack.upper()} attack at ε = {settings[f'{prefix}epsilon']:g}")
    return " ".join(parts)


def _models(rows: Sequence[RowFacts]) -> str:
    labels: dict[str, list[str]] = {}
    for row in rows:
        labels.setdefault(_model(row), []).append(row.label)
    if len(labels) == 1:
        return f"{'The model' if len(rows) == 1 else 'Every row'} is {next(iter(labels))}."
    parts = []
    for model, names in list(labels.items())[:_MOST_MODELS]:
        parts.append(f"{_names(names)} {'is' if len(names) == 1 else 'are'} {model}")
    if len(labels) > _MOST_MODELS:
        parts.append(f"there are {count(len(labels) - _MOST_MODELS, 'more model')}")
    return f"Among the rows, {'; '.join(parts)}."


def _model(row: RowFacts) -> str:
    name = str(row.value("model.name"))
    if name == _TUNED:
        return "a model that the search chose"
    if name.startswith(_TIMM):
        return _timm_model(row, name)
    if name not in MODELS:
        return f"the custom model {name}"
    text = MODELS[name].summary.replace("in our form", "re-implemented")
    text = _ON_ITS_SIZE.sub("", text)  # the table has the size on these images
    if text.startswith(("A ", "An ")):
        text = text[0].lower() + text[1:]
    elif "routing" in text.partition(" (")[0] and not text.startswith("CapsNet"):
        text = f"a capsule network with {text}"
    elif text.startswith("CapsNet"):
        text = f"a {text}"
    stem = str(row.value("model.stem"))
    if stem.startswith(_TIMM):
        state = {True: "frozen ", False: "fine-tuned "}.get(row.value("model.stem_frozen"), "")
        text += f", on a {state}pretrained {stem.removeprefix(_TIMM)}"
    return text


def _timm_model(row: RowFacts, name: str) -> str:
    text = f"{name.removeprefix(_TIMM)} from timm"
    if _TUNED in (row.value("model.pretrained"), row.value("model.frozen")):
        return text
    if not row.value("model.pretrained"):
        return f"{text}, without pretraining"
    return f"{text}, pretrained and {'frozen' if row.value('model.frozen') else 'fine-tuned'}"


def _inputs(row: RowFacts) -> str:
    size = row.value("data.size")
    if size in (None, _TUNED):
        text = "inputs were resized"
    else:
        height, width = size if isinstance(size, list) else (size, size)
        text = f"inputs were {height} × {width} pixels"
        if height != width:
            text += " (height × width)"
    if row.settings.get("data.name") not in DATA_SETS and row.value("data.fit") in _FITS:
        text += f", {_FITS[row.value('data.fit')]} to fit"
    if row.value("data.standardise"):
        text += ", standardised"
    if row.value("data.crops") not in (None, _TUNED):
        text += f", in {row.value('data.crops')} crops whose predictions were averaged"
    if row.value("data.rotation"):
        text += f", rotated in all splits by up to {format_value(row.value('data.rotation'), 3)}°"
    changes = []
    for key, wording in _AUGMENTATIONS.items():
        value = row.value(key)
        if value == _TUNED:
            changes.append(f"tuned {setting_in_words(key)}")
        elif value:
            changes.append(wording.format(format_value(value, 3)))
    if not changes:
        return f"{text}, with no augmentation"
    return f"{text}, augmented in training by {joined(changes)}"


def _training(row: RowFacts) -> str:
    def stated(key: str, name: str) -> str:
        value = row.value(key)
        return f"a tuned {name}" if value == _TUNED else f"a {name} of {format_value(value, 3)}"

    parts = [_OPTIMISERS.get(row.value("train.optimizer"), "a tuned optimiser")]
    epochs = row.value("train.epochs")
    parts[0] += " for a tuned number of epochs" if epochs == _TUNED else f" for {_epochs(row)}"
    parts.append(stated("train.batch_size", "batch size"))
    if row.value("train.schedule") == "cosine":
        parts.append("cosine decay of the learning rate")
    for key in ("train.weight_decay", "train.label_smoothing"):
        if row.value(key):
            parts.append(stated(key, setting_in_words(key)))
    if row.value("train.loss"):
        parts.append(f"the loss {row.value('train.loss')}")
    elif row.value("model.loss") in _LOSSES:
        parts.append(_LOSSES[row.value("model.loss")])
    if row.value("train.class_weights"):
        parts.append("class weights")
    text = f"training used {joined(parts)}"
    if row.value("train.init_from"):
        text += ", starting from an earlier model"
    if row.value("train.keep") == "best":
        text += ", and kept the epoch with the lowest validation error"
    return text


def _learning_rate(row: RowFacts) -> str:
    rate = row.value("train.lr")
    return "" if rate == _TUNED else f"the peak learning rate was {format_value(rate, 3)}"


def _epochs(row: RowFacts) -> str:
    text = count(row.settings["train.epochs"], "epoch")
    may_stop = row.value("train.patience") or row.value("train.target_error") is not None
    return f"up to {text}" if may_stop else text


def _search(row: RowFacts) -> str:
    if not row.space:
        return "no hyperparameter search was run"
    names = [setting_in_words(key) for key in row.space]
    sampler = _SAMPLERS[row.settings.get("search.sampler", "tpe")]
    objective = metric_in_words(row.settings["search.objective"][0])
    text = f"the search chose {joined(names)} by {sampler}, on the {objective}"
    if row.settings.get("data.folds"):
        text += f" over {row.settings['data.folds']} folds of the training and validation images"
    if row.budget:
        text += f", within a budget of {round(row.budget, 1):g} full training runs"
    elif row.settings.get("search.trials"):
        text += f", in up to {count(row.settings['search.trials'], 'trial')}"
    if row.settings.get("data.test_folds"):
        text += "; the search, though not the choice of its ranges, was nested within each fold"
    return text


def _seeds(row: RowFacts) -> str:
    seeds = count(len(row.settings["seeds"]), "random seed")
    text = f"each reported configuration was trained with {seeds}"
    if row.settings.get("data.test_folds"):
        text += " in each fold"
    if row.settings.get("data.refit"):
        text += ", on the training and validation images together"
    return text


def _spread(rows: Sequence[RowFacts], choices: TableChoices) -> str:
    level = f"{100 * choices.confidence:g}%"
    has_seeds = any(len(row.settings["seeds"]) > 1 for row in rows)
    if choices.spread == BOOTSTRAP:
        is_grouped = any(facts.grouped_by for row in rows for facts in row.images)
        units = "groups of test images" if is_grouped else "test images"
        text = f"Brackets give {level} bootstrap intervals over {units}"
        if has_seeds:
            text += " and seeds; any ± is half the width of a t interval over seeds alone"
        return f"{text}."
    if not has_seeds:
        return ""
    spread = "the sample standard deviation"
    if choices.spread != "std":
        spread = f"half the width of the {level} t interval"
    return (
        f"Results are means ± {spread} over seeds, which leaves out the uncertainty from the "
        "choice of test images."
    )
