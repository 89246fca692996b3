"""What a table's reader must know of how a row was trained."""

from collections.abc import Mapping
from typing import Any

from capsweep.data.settings import DataSettings
from capsweep.fields import Mark
from capsweep.spelling import listed


def protocol_notes(settings: Mapping[str, Any]) -> list[str]:
    """Sentences, from a run's settings by dotted name."""
    notes = []
    if settings.get("data.match_on_test"):
        notes.append(
            "As the protocol asks, a fixed half of the familiar test images chooses the step at "
            "which a model is matched; the other half is reported. Columns that are not marked "
            "as matched are from the end of training."
        )
    if warps := sorted(filter(settings.get, DataSettings.marked(Mark.WARP, "data."))):
        notes.append(
            f"Training images were warped ({listed(warps)}), which imitates a change of viewpoint."
        )
    if settings.get("train.init_from"):
        notes.append(
            "Training started from an earlier model (train.init_from), which may have seen other "
            "images."
        )
    return notes
