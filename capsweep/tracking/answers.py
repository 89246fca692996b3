"""What a row's search has found, on the row's run: a sentence, and figures with their captions."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from capsweep.records.folder import StudyFolder
from capsweep.tracking import store
from capsweep.tracking.attachments import delete_attached
from capsweep.tracking.description import DESCRIPTION_TAG, OWN_LINES_TAG, checksums

if TYPE_CHECKING:
    from mlflow.entities import Run

_FIGURES = "search"  # the folder of artifacts
_SENTENCE_TAG = "answer"


class Picture(NamedTuple):
    name: str
    title: str
    caption: str
    png: bytes


class RowRun:
    """The parent of a row's final runs. Any call may raise."""

    def __init__(self, folder: StudyFolder, seed_run: str) -> None:
        """`seed_run` is MLflow's id of one of those runs."""
        from mlflow import MlflowClient

        self._client = MlflowClient(store.own_server() or store.embedded_uri(folder.path.parent))
        parent = self._client.get_run(seed_run).data.tags[store.PARENT_TAG]
        self._run = self._client.get_run(parent)
        self._id: str = self._run.info.run_id

    @property
    def deleted(self) -> bool:
        return bool(self._run.info.lifecycle_stage == "deleted")

    def sentence(self, origin: str) -> str | None:
        """The one that the run has, if its answer was made from this `origin`."""
        tags = self._run.data.tags
        if tags.get(store.ANSWER_TAG) != self._stamp(origin):
            return None
        return tags.get(_SENTENCE_TAG)

    def write(self, origin: str, sentence: str, pictures: Sequence[Picture]) -> None:
        """Replace the answer. The stamp is set last, so a part of an answer is made again."""
        if store.ANSWER_TAG in self._run.data.tags:
            self._client.delete_tag(self._id, store.ANSWER_TAG)
        if _SENTENCE_TAG in self._run.data.tags:
            delete_attached(self._client, self._id, _FIGURES)
        self._client.set_tag(self._id, _SENTENCE_TAG, sentence)
        if pictures:
            self._upload(pictures)
        if not _has_a_users_description(self._run):
            text = self._description(sentence, pictures)
            self._client.set_tag(self._id, OWN_LINES_TAG, checksums(text.splitlines()))
            self._client.set_tag(self._id, DESCRIPTION_TAG, text)
        self._client.set_tag(self._id, store.ANSWER_TAG, self._stamp(origin))

    def _stamp(self, origin: str) -> str:
        """It names the run, since one that replaces this takes its tags, and not its artifacts."""
        return f"{origin} {self._id}"

    def _upload(self, pictures: Sequence[Picture]) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            for picture in pictures:
                Path(scratch, f"{picture.name}.png").write_bytes(picture.png)
            self._client.log_artifacts(self._id, scratch, _FIGURES)

    def _description(self, sentence: str, pictures: Sequence[Picture]) -> str:
        folder = (
            f"#/experiments/{self._run.info.experiment_id}/runs/{self._id}/artifacts/{_FIGURES}"
        )
        paragraphs = [_as_text(sentence)]
        for picture in pictures:
            link = f"[{_as_text(picture.title)}]({folder}/{picture.name}.png)"
            paragraphs.append(f"{link}. {_as_text(picture.caption)}")
        return "\n\n".join(paragraphs)


def _has_a_users_description(run: "Run") -> bool:
    text = run.data.tags.get(DESCRIPTION_TAG, "")
    return bool(text.strip()) and checksums(text.splitlines()) != run.data.tags.get(OWN_LINES_TAG)


def _as_text(text: str) -> str:
    """For MLflow's Markdown, which knows few escapes."""
    return re.sub(r"[\\`*_\[\]<>&~|]", lambda found: f"&#{ord(found[0])};", " ".join(text.split()))
