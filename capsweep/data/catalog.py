"""The table of named data sets. Enough is listed to check a study without loading one."""

from dataclasses import dataclass


@dataclass(frozen=True)
class NamedSet:
    """A data set, and its defaults for the settings under `data`."""

    summary: str
    loader: str  # import path of a function from the data root to (training, test) `Images`
    channels: int
    classes: tuple[str, ...]
    training_images: int  # before the validation images are taken out
    size: int
    val_size: int
    shift: int


_DIGITS = tuple("0123456789")

DATA_SETS = {
    "digits": NamedSet(
        "1,797 handwritten digits, 8×8, embedded (Alpaydin and Kaynak, UCI)",
        "capsweep.data.digits:load",
        channels=1,
        classes=_DIGITS,
        training_images=1437,
        size=24,
        val_size=237,
        shift=1,
    ),
    "mnist": NamedSet(
        "70,000 handwritten digits, 28×28, an 11 MB download (LeCun, Cortes and Burges)",
        "capsweep.data.mnist:load",
        channels=1,
        classes=_DIGITS,
        training_images=60_000,
        size=28,
        val_size=5000,
        shift=2,
    ),
}
