"""An experiment's description: capsweep's lines, and those that the user has added to them."""

import re
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from capsweep.tracking import store

if TYPE_CHECKING:
    from mlflow import MlflowClient

_TAG = "mlflow.note.content"
_OWN_LINES_TAG = "mlflow.note.capsweep"  # their checksums. The UI hides a tag with this prefix
_OLD_OPENING = "[This study's table and report]"  # from before that tag
_LONGEST, _LONGEST_ON_A_SERVER = 20_000, 5_000


class Description:
    """One that has none of capsweep's lines is all the user's, and is never written to."""

    def __init__(self, client: "MlflowClient", experiment: str) -> None:
        self.client, self.experiment = client, experiment
        tags = client.get_experiment(experiment).tags
        self.holder: str | None = tags.get(store.ATTACHED_TAG)
        self.text: str = tags.get(_TAG, "")
        lines, known = self.text.splitlines(), {*tags.get(_OWN_LINES_TAG, "").split()}
        known = known or {*map(_checksum, self._old_lines(lines))}
        self.before: list[str] = []
        self.own: list[str] = []
        self.after: list[str] = []
        place = self.before
        for line in lines:
            if line.strip():  # a blank line goes with the one above
                others = self.after if self.own else self.before
                place = self.own if _checksum(line) in known else others
            place.append(line)

    def write(self, heading: str, body: str) -> None:
        """Put these in place of capsweep's lines. A body that does not fit is left out."""
        if self.text.strip() and not self.own:
            return
        before, after = ("\n".join(lines).strip("\n") for lines in (self.before, self.after))
        for own in (f"{heading}\n\n{body.strip()}".strip(), heading):
            text = "\n\n".join(filter(None, (before, own, after)))
            if len(text.encode()) <= (_LONGEST_ON_A_SERVER if store.own_server() else _LONGEST):
                break
        if text != self.text:  # the earlier lines stay known, in case the second call fails
            checksums = dict.fromkeys(map(_checksum, [*self.own, *own.splitlines()]))
            self.client.set_experiment_tag(self.experiment, _OWN_LINES_TAG, " ".join(checksums))
            self.client.set_experiment_tag(self.experiment, _TAG, text)

    def _old_lines(self, lines: list[str]) -> list[str]:
        """They were a link, and then the attached `table.md`."""
        old = [line for line in lines if line.startswith(_OLD_OPENING)]
        if old and self.holder:
            with tempfile.TemporaryDirectory() as scratch, suppress(Exception):
                path = f"{store.ATTACHED}/table.md"
                table = Path(self.client.download_artifacts(self.holder, path, scratch))
                old += table.read_text("utf-8").splitlines()
        return old


def legible(markdown: str) -> str:
    """MLflow puts no room between a table's cells, and knows few of Markdown's escapes."""
    lines = re.sub(r"\\(.)", lambda escaped: f"&#{ord(escaped[1])};", markdown).splitlines()
    for place, line in enumerate(lines):
        if line.startswith("|"):
            cells = [cell.strip() for cell in line.strip("|").split("|")]
            is_rule = place == 1
            lines[place] = "".join("|---" if is_rule else f"|{c}&emsp;&emsp;" for c in cells) + "|"
    return "\n".join(lines)


def _checksum(line: str) -> str:
    return f"{zlib.crc32(line.strip().encode()):08x}"
