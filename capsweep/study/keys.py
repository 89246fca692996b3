"""What the dotted name of a setting tells, without looking at any model."""

from capsweep.data.settings import DataSettings
from capsweep.fields import Mark
from capsweep.study.train_settings import TrainSettings

CONFIG_SECTIONS = ("data", "model", "train")
AUGMENT = "data.augment"
LOSS = "train.loss"
OWN_FUNCTIONS = (AUGMENT, LOSS)  # their arguments are further settings of their sections
CHOOSERS = ("model.name", *OWN_FUNCTIONS)  # they decide which other settings there are
# Where images are. Fingerprints, not these, tell whether they differ.
LOCATIONS = ("data.path", *DataSettings.marked(Mark.SAME_MODEL, "data."))


def setting_of(key: str) -> str:
    """`model.widths` for `model.widths.2`."""
    return ".".join(key.split(".")[:2])


def chooser_of(key: str) -> str | None:
    """The setting whose value decides whether there is this one; `None` if every config has it."""
    section, _, rest = key.partition(".")
    name = rest.partition(".")[0]
    if section == "model" and name != "name":
        return "model.name"
    if section == "data" and name not in DataSettings.model_fields:
        return AUGMENT
    if section == "train" and name not in TrainSettings.model_fields:
        return LOSS
    return None


def is_argument(key: str) -> bool:
    """Whether only a user's loss or augmentation could have this setting."""
    return chooser_of(key) in OWN_FUNCTIONS
