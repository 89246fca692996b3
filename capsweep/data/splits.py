"""Training, validation and test images, and their fingerprint."""

import hashlib
import pkgutil
from dataclasses import dataclass, replace

from capsweep.data.images import Images, stratified_order
from capsweep.data.settings import DataSettings


@dataclass(frozen=True)
class Splits:
    """`train` is in stratified order: a run trains on its first `data.train_size` images."""

    train: Images
    val: Images
    test: Images | None
    digest: str

    def without_test(self) -> "Splits":
        return replace(self, test=None)

    def fingerprint(self, settings: DataSettings) -> str:
        """Equal for two runs only if they have the same images and labels in each split."""
        return hashlib.sha256(f"{self.digest}/{settings.images}".encode()).hexdigest()[:12]


def load_splits(settings: DataSettings) -> Splits:
    """Load a set, downloading it if need be, and hold out its validation images."""
    training, test = pkgutil.resolve_name(settings.source.loader)(settings.folder)
    ordered = training[stratified_order(training.labels, settings.split_seed)]
    val, train = ordered[: int(settings.val_size)], ordered[int(settings.val_size) :]
    digest = hashlib.sha256()
    for images in (train, val, test):
        digest.update(images.pixels.tobytes())
        digest.update(images.labels.astype("<i8").tobytes())
    return Splits(train, val, test, digest.hexdigest())
