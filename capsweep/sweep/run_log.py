"""Every change to a run goes through here: to disk first, then to mirrors and the terminal."""

import shutil
import time
from collections.abc import Mapping, Sequence

from capsweep.data.splits import Splits
from capsweep.executors.job import Failure, Report
from capsweep.files import write_atomically
from capsweep.provenance import code_version, source_digest
from capsweep.records.folder import StudyFolder
from capsweep.records.notes import annotate, tidied
from capsweep.records.record import RunRecord, Status
from capsweep.study.own_metrics import metric_digests
from capsweep.study.schema import Config, Resources
from capsweep.sweep import plain_path
from capsweep.sweep.progress import ProgressView
from capsweep.sweep.reuse import Twin, take_outcome
from capsweep.tracking.mirror import Mirror


class RunLog:
    """`test` says whether final runs are scored on the test set."""

    def __init__(
        self,
        folder: StudyFolder,
        data: Mapping[str, Splits],
        mirrors: Sequence[Mirror],
        view: ProgressView,
        test: bool,
    ) -> None:
        self.folder, self.data, self.test = folder, data, test
        self.mirrors, self.view = mirrors, view
        self._told: set[str] = set()

    def lacks_scores(self, run: RunRecord) -> bool:
        """Whether a final run has test sets still to be scored on, or metrics to measure."""
        sets = run.untested(self.data[run.config.data.split_key].test_digests)
        return self.test and bool(sets or metric_digests(run.config).items() - run.measured.items())

    def params_of(self, config: Config) -> int:
        from capsweep.training.run import count_params

        data = self.data[config.data.split_key]
        return count_params(config, data.channels, len(data.classes))

    def expect(self, variant: str, runs: int) -> None:
        """The variant will come to this many runs in all."""
        self.view.expect(variant, runs)

    def save(self, run: RunRecord) -> None:
        run.updated = time.time()
        run.started = run.started or run.updated
        self.store(run)

    def store(self, run: RunRecord) -> None:
        """Save a run that has not trained, and so leave its times as they are."""
        annotate(run, self.data[run.config.data.split_key])
        self.folder.save(run)
        if run.status != "running" and (run.stage == "search" or run.lasting):
            self.folder.checkpoint(run).unlink(missing_ok=True)
        for mirror in self.mirrors:
            mirror.update(run)
        self.view.update(run)

    def refresh(self, run: RunRecord) -> None:
        """Bring a stored run's notes up to date, and leave its times as they are."""
        if annotate(run, self.data[run.config.data.split_key]):
            self.folder.save(run)
            for mirror in self.mirrors:
                mirror.update(run)

    def saved_checkpoint(self, run: RunRecord) -> bytes | None:
        path = self.folder.checkpoint(run)
        return path.read_bytes() if path.exists() else None

    def apply(self, run: RunRecord, report: Report, resources: Resources) -> None:
        """The checkpoint is written first: it holds the history too, so it may be ahead."""
        run.environment = code_version() | report.environment | plain_path.carried_over(run, report)
        has_diverged = report.failure is not None and report.failure.lasting
        if has_diverged and plain_path.may_be_to_blame(run, resources):
            self.retry_on_plain_path(run, resources)
            return
        if report.failure:
            self.fail(run, report.failure)
            return
        if report.checkpoint:
            write_atomically(self.folder.checkpoint(run), report.checkpoint)
        for name, content in report.pictures.items():
            self.folder.pictures(run).mkdir(parents=True, exist_ok=True)
            write_atomically(self.folder.pictures(run) / name, content)
        self.folder.save_predictions(run, report.tests.predictions)
        earlier = run.history == report.history  # scores that `eval` added are of this model
        run.copy_of = run.copy_of if earlier else None
        run.forget_other_images(report.tests.digests)
        run.scores = (run.scores if earlier else {}) | report.tests.scores
        run.tested = (run.tested if earlier else {}) | report.tests.digests
        run.measured = run.measured if earlier else {}
        if report.tests.digests:
            run.measured = metric_digests(run.config)
        run.history, run.params = report.history, report.params
        run.model_notes = tidied(report.notes)
        for note in (note for note in run.model_notes if note not in self._told):
            self._told.add(note)
            self.view.say(f"Warning: {note}")
        run.status = "done" if report.finished else "running"
        self.save(run)

    def retry_on_plain_path(self, run: RunRecord, resources: Resources) -> None:
        paths = " + ".join(plain_path.chosen_by_auto(run, resources))
        name = f"{run.label} seed {run.seed}"
        self.view.say(f"{name} diverged with {paths}, and starts again on the plain path")
        self.folder.checkpoint(run).unlink(missing_ok=True)
        shutil.rmtree(self.folder.pictures(run), ignore_errors=True)
        plain_path.start_again(run, resources)
        self.save(run)

    def fail(self, run: RunRecord, failure: Failure) -> None:
        run.lasting = failure.lasting
        self.end(run, "failed", failure.cause)
        self.view.trace(f"{run.label} seed {run.seed}", failure.trace)

    def end(self, run: RunRecord, status: Status, cause: str) -> None:
        run.status, run.cause = status, cause
        self.save(run)

    def copy(self, twin: Twin, run: RunRecord, outcome: RunRecord) -> None:
        """Reuse a stored run, as far as `outcome` goes. Its files are written before its record.

        A final run takes the test scores only if they are just those that it would get. Otherwise
        it stays open, and a worker scores the model.
        """
        take_outcome(run, twin, outcome)
        source = twin.record
        if run.stage == "final" and run.status == "done" and twin.model:
            write_atomically(self.folder.checkpoint(run), twin.model)
            for picture in twin.folder.pictures(source).glob("*.png"):
                self.folder.pictures(run).mkdir(parents=True, exist_ok=True)
                write_atomically(self.folder.pictures(run) / picture.name, picture.read_bytes())
            for stale in self.folder.predictions(run).values():
                stale.unlink()
            if self.test and twin.has_scores_for(run, self.data[run.config.data.split_key]):
                saved = twin.folder.predictions(source).items()
                self.folder.save_predictions(run, {name: path.read_bytes() for name, path in saved})
                run.scores, run.tested, run.measured = source.scores, source.tested, source.measured
            if self.lacks_scores(run):
                run.status = "running"
        self.save(run)
        trained_by = source.environment.get("code.digest")
        if twin.study and trained_by != source_digest() and twin.study not in self._told:
            self._told.add(twin.study)
            self.view.say(
                f"Runs that another version of capsweep trained are reused from {twin.study}. "
                "--fresh trains them anew"
            )
