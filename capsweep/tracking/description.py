"""An experiment's description: capsweep's lines, and those that the user has added to them."""

import re
import zlib
from typing import TYPE_CHECKING

from capsweep.tracking import store

if TYPE_CHECKING:
    from mlflow import MlflowClient

DESCRIPTION_TAG = "mlflow.note.content"
OWN_LINES_TAG = "mlflow.note.capsweep"  # our lines' checksums. The UI hides a tag with this prefix
_MOST_BYTES = 20_000
_MOST_BYTES_ON_A_SERVER = 5_000


class Description:
    """The text, split into our `own` lines and the user's lines `before` and `after` them.

    A description that has none of our lines is all the user's, and is never written to.
    """

    def __init__(self, client: "MlflowClient", experiment: str) -> None:
        self.client = client
        self.experiment = experiment
        tags = client.get_experiment(experiment).tags
        self.holder: str | None = tags.get(store.ATTACHED_TAG)  # the run with the attached files
        self.text: str = tags.get(DESCRIPTION_TAG, "")
        self.before: list[str] = []
        self.own: list[str] = []
        self.after: list[str] = []
        known = set(tags.get(OWN_LINES_TAG, "").split())
        part = self.before
        for line in self.text.splitlines():
            if line.strip():  # a blank line goes with the one above
                if _checksum(line) in known:
                    part = self.own
                elif self.own:
                    part = self.after
            part.append(line)

    def write(self, heading: str, body: str) -> None:
        """Put these in place of our lines. A body that does not fit is left out."""
        if self.text.strip() and not self.own:
            return
        own = f"{heading}\n\n{body.strip()}".strip()
        most_bytes = _MOST_BYTES_ON_A_SERVER if store.own_server() else _MOST_BYTES
        if len(self._with_users_lines(own).encode()) > most_bytes:
            own = heading
        text = self._with_users_lines(own)
        if text == self.text:
            return
        # The earlier lines stay known, in case the second call fails.
        known = checksums(self.own + own.splitlines())
        self.client.set_experiment_tag(self.experiment, OWN_LINES_TAG, known)
        self.client.set_experiment_tag(self.experiment, DESCRIPTION_TAG, text)

    def _with_users_lines(self, own: str) -> str:
        before = "\n".join(self.before).strip("\n")
        after = "\n".join(self.after).strip("\n")
        return "\n\n".join(part for part in (before, own, after) if part)


def legible(markdown: str) -> str:
    """Adapt a table to MLflow, which puts no room between cells and knows few escapes."""
    lines = re.sub(r"\\(.)", lambda escaped: f"&#{ord(escaped[1])};", markdown).splitlines()
    for index, line in enumerate(lines):
        if not line.startswith("|"):
            continue
        cells = line.strip("|").split("|")
        if index == 1:  # the rule under the header
            cells = ["---"] * len(cells)
        else:
            cells = [f"{cell.strip()}&emsp;&emsp;" for cell in cells]
        lines[index] = f"|{'|'.join(cells)}|"
    return "\n".join(lines)


def checksums(lines: list[str]) -> str:
    """The value of `OWN_LINES_TAG` that marks these lines as ours."""
    return " ".join(sorted({_checksum(line) for line in lines}))


def _checksum(line: str) -> str:
    return f"{zlib.crc32(line.strip().encode()):08x}"
