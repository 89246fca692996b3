"""The checkpoints that `train.init_from` names, which the driver reads and sends to workers."""

import hashlib
from pathlib import Path

from capsweep.errors import InputError
from capsweep.study.study import Variant


def initial_checkpoint(given: str) -> bytes:
    """A checkpoint's content, or that of a study folder's best final model."""
    from capsweep.records.folder import StudyFolder

    path = Path(given).expanduser()
    try:
        return (StudyFolder(path).best_model() if path.is_dir() else path).read_bytes()
    except OSError as error:
        raise InputError(f"train.init_from: cannot read {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"train.init_from: {error}") from None


def initial_digests(variant: Variant) -> dict[str, str]:
    """By path. A run is a function of the weights that it starts from, as it is of its code."""
    searched = variant.space.get("train.init_from")
    paths = searched.extremes() if searched else [variant.settings.get("train.init_from")]
    return {one: hashlib.sha256(initial_checkpoint(one)).hexdigest()[:12] for one in paths if one}
