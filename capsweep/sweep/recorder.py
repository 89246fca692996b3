"""Turning work into jobs, and workers' reports into facts."""

import logging
import shutil
import time
from collections.abc import Mapping
from dataclasses import replace

from capsweep import reads
from capsweep.errors import InputError
from capsweep.executors.job import Failure, Job, Report
from capsweep.messages import say, say_once
from capsweep.planning import retries
from capsweep.planning.decisions import Pointer
from capsweep.planning.plan import Slot, Work
from capsweep.planning.runs import Score, StoredRun
from capsweep.planning.spec import CLASS_NAMES, RowSpec
from capsweep.provenance import code_version
from capsweep.records.fact_files import checksum
from capsweep.records.folder import read_checkpoint
from capsweep.records.notes import notes_on_a_run, tidied
from capsweep.records.record import TestResults
from capsweep.study import corrections
from capsweep.study.own_metrics import metric_sources
from capsweep.study.resources import Resources
from capsweep.sweep.data_checks import initial_checkpoint
from capsweep.sweep.opening import OpenStudy

_log = logging.getLogger(__name__)
_MIXED = "mixed"  # the digest of a metric that was edited while a run was cut off


class Recorder:
    """`problems` has, by a finished run's name, why it could not be scored or trained again."""

    def __init__(self, opened: OpenStudy, show_traces: bool = False) -> None:
        self._ledger = opened.ledger
        self._folder = opened.folder
        self._data = opened.data
        self._show_traces = show_traces
        self._metric_files: dict[str, str] = {}
        for variant in opened.study.variants:
            for sources in metric_sources(variant.first_config()).values():
                self._metric_files |= reads.files_read(sources.path, sources.root)
        self.problems: dict[str, str] = {}

    def begin(self, work: Work, slot: Slot, row: RowSpec) -> StoredRun:
        """The slot's run, which is made if there is none."""
        run = slot.run
        if run is None:
            run = self._new_run(work, slot, row)
            if slot.name is None:  # a checkpoint of this name is of some run that left no trace
                self._folder.set_file_aside(self._folder.checkpoint(run))
            self._ledger.add(Pointer(place=slot.place, key=work.key, run=run.name), run)
        elif run.status == "running":
            if retries.is_second_try(run) and not run.history:
                self._folder.checkpoint(run).unlink(missing_ok=True)  # storage may have the first's
            run = replace(run, metric_digests=_digests_from_now_on(run, row), updated=time.time())
            self._ledger.add(run)
        elif work.trains:
            say(f"The model of {label(slot)} is missing or damaged, so it is trained again")
            if read_checkpoint(self._folder.checkpoint(run)) is None:
                self._folder.set_file_aside(self._folder.checkpoint(run))
        return run

    def job(self, work: Work, runs: list[StoredRun], resources: Resources, deaths: int) -> Job:
        checkpoints = {}
        for run in runs:
            path = self._folder.checkpoint(run)
            checkpoints[run.seed] = path.read_bytes() if path.exists() else None
        start = work.config.train.init_from
        return Job(
            config=work.config,
            checkpoints=checkpoints,
            final=runs[0].place.final,
            test_sets=work.test_sets,
            resources=resources,
            initial=initial_checkpoint(start) if start else None,
            plain=frozenset(run.seed for run in runs if retries.is_second_try(run)),
            deaths=deaths,
        )

    def record(self, work: Work, slot: Slot, name: str, report: Report) -> None:
        """Take one seed's report. `name` is that of its run."""
        run = self._ledger.facts.runs[name]
        row = self._ledger.manifest.variants[slot.place.row]
        read = self._files_as_the_driver_has_them(report, row)
        if run.status == "done" and report.failure:
            self.fail(slot, name, report.failure)
        elif not work.trains:
            self.record_scores(run, row, report.tests)
        elif run.status == "done" and not report.finished:  # it stands until its model is back
            self._folder.save_checkpoint(run, report.checkpoint or b"")
        else:
            had_fast_epochs = bool(run.history and retries.used_paths(run.environment))
            run = replace(run, read=run.read | read, environment=_environment(run, report))
            if report.failure:
                self._record_failure(run, slot, row, report.failure, had_fast_epochs)
            else:
                self._record_epoch(run, row, report)

    def record_scores(self, run: StoredRun, row: RowSpec, tests: Mapping[str, TestResults]) -> None:
        for test_set, results in tests.items():
            self._folder.save_predictions(run, results.predictions)
            files = results.predictions.items()
            score = Score(
                run=run.name,
                finished=run.updated,
                test_set=test_set,
                images=row.tests[test_set],
                attributes=row.attributes[test_set],
                metric_digests=row.metrics_on(test_set),
                values=results.scores,
                predictions={name: checksum(content) for name, content in files},
                made=time.time(),
            )
            self._ledger.add(score)

    def fail(self, slot: Slot, name: str, failure: Failure) -> None:
        run = self._ledger.facts.runs[name]
        if run.status == "done":
            problem = f"{label(slot)} could not be scored or trained again ({failure.cause})"
            self.problems[name] = problem
            say(problem)
            self._show_trace(slot, failure)
        else:
            self._end_in_failure(run, slot, failure)

    def discard_spare_checkpoint(self, name: str) -> None:
        """A search keeps no model, and nothing can come of one that has diverged."""
        run = self._ledger.facts.runs[name]
        if run.diverged or (not run.place.final and not self._ledger.is_wanted(run)):
            self._folder.checkpoint(run).unlink(missing_ok=True)

    def discard_paused_checkpoints(self, row: str) -> None:
        """When a row's search has ended. With a larger budget, such a run is trained up again."""
        keys = {proposal.key for proposal in self._ledger.facts.log(row).last_proposals.values()}
        for run in list(self._ledger.facts.runs.values()):
            if run.key in keys and not run.place.final and self._folder.checkpoint(run).exists():
                self.discard_spare_checkpoint(run.name)

    def _new_run(self, work: Work, slot: Slot, row: RowSpec) -> StoredRun:
        splits = self._data[work.config.data.split_key]
        now = time.time()
        return StoredRun(
            name=slot.name or self._ledger.free_name(slot.place),
            key=work.key,
            place=slot.place,
            chosen=work.chosen,
            config=work.config,
            data=splits.fingerprint(work.config.data),
            read={CLASS_NAMES: row.read[CLASS_NAMES]} if slot.place.final else {},
            corrections=corrections.applying(work.config),
            metric_digests=row.metrics,
            notes=notes_on_a_run(work.config, splits) if slot.place.final else [],
            started=now,
            updated=now,
        )

    def _record_epoch(self, run: StoredRun, row: RowSpec, report: Report) -> None:
        """An unfinished run's record is never behind its checkpoint, nor a finished one's ahead."""
        if run.status == "done":
            self._folder.keep_a_copy(self._folder.files.run_file(run))
            self._ledger.facts.lost_models.discard(run.name)
            run = replace(run, source=None, metric_digests=row.metrics)
        is_catching_up = len(report.history) < len(run.history) and not report.finished
        run = replace(
            run,
            status="done" if report.finished else "running",
            history=run.history if is_catching_up else report.history,
            source=run.source if is_catching_up else None,
            params=report.params,
            model_notes=tidied(report.notes),
            updated=time.time(),
        )
        for note in run.model_notes:
            say_once(f"Warning: {note}")
        self._folder.save_pictures(run, report.pictures)
        if not report.finished:
            self._ledger.add(run)
        if report.checkpoint:
            self._folder.save_checkpoint(run, report.checkpoint)
        if report.finished:
            self.record_scores(run, row, report.tests)
            self._ledger.add(run)

    def _record_failure(
        self, run: StoredRun, slot: Slot, row: RowSpec, failure: Failure, had_fast_epochs: bool
    ) -> None:
        """A verdict may be from another width or host, so a path's first epoch is on trial."""
        is_of_the_card = failure.is_lack_of_memory or failure.poisons
        is_suspect = failure.diverged or (is_of_the_card and not had_fast_epochs)
        if not (is_suspect and retries.may_blame_a_fast_path(run, row)):
            self._end_in_failure(run, slot, failure)
            return
        paths = " + ".join(retries.chosen_by_auto(run, row))
        how = "diverged" if failure.diverged else f"failed ({failure.cause})"
        say(f"{label(slot)} {how} with {paths}, and starts again on the plain path")
        self._folder.checkpoint(run).unlink(missing_ok=True)
        shutil.rmtree(self._folder.pictures(run), ignore_errors=True)
        self._ledger.add(retries.on_the_plain_path(run, row))

    def _end_in_failure(self, run: StoredRun, slot: Slot, failure: Failure) -> None:
        ended = replace(run, status="failed", cause=failure.cause, diverged=failure.diverged)
        self._ledger.add(replace(ended, updated=time.time()))
        self._show_trace(slot, failure)

    def _show_trace(self, slot: Slot, failure: Failure) -> None:
        if failure.trace:
            _log.error("%s failed:\n%s", label(slot), failure.trace)
            if self._show_traces:
                say(failure.trace)

    def _files_as_the_driver_has_them(self, report: Report, row: RowSpec) -> dict[str, str]:
        """Those of the model. Raises `InputError` if a worker has read another version of one."""
        self._ledger.check_files(report.read)
        of_the_model = {}
        for name, digest in report.read.items():
            expected = row.read.get(name) or self._metric_files.get(name, digest)
            if expected == reads.MISSING != digest:  # only the worker's node has it
                continue
            if digest != expected:
                raise _another_version(name, digest, report.failure)
            if name in row.read:
                of_the_model[name] = digest
        return of_the_model


def label(slot: Slot) -> str:
    place = slot.place
    config = place.row if place.final else f"{place.row}/{place.trial}"
    return f"{config} seed {place.seed}"


def _another_version(name: str, digest: str, failure: Failure | None) -> InputError:
    """Of a file that a worker has found with this digest, and the driver with another."""
    file = f"{reads.file_in(name)}, which {reads.owner_of(name)} reads,"
    if digest != reads.MISSING:
        return InputError(
            f"{file} has changed while the study ran, or differs between nodes. Run the study "
            "again, so that no row mixes the two"
        )
    cause = failure.cause if failure else "other nodes get only modules and data"
    return InputError(
        f"{file} is missing where a run trains ({cause}). Put it there, and run the study again"
    )


def _digests_from_now_on(run: StoredRun, row: RowSpec) -> dict[str, str]:
    """A curve that two versions of a metric have drawn is of neither."""
    if not run.history:
        return row.metrics
    digests = {}
    for name in run.metric_digests | row.metrics:
        is_the_same = run.metric_digests.get(name) == row.metrics.get(name)
        digests[name] = row.metrics[name] if is_the_same else _MIXED
    return digests


def _environment(run: StoredRun, report: Report) -> dict[str, str]:
    """A run may go on elsewhere, on other paths. It keeps the paths of its first epochs."""
    environment = code_version() | report.environment
    if retries.is_second_try(run):
        environment[retries.DIVERGED_ON] = run.environment[retries.DIVERGED_ON]
    continues = report.failure is not None or report.history[:1] == run.history[:1]
    if run.history and continues and retries.used_paths(run.environment):
        used = retries.used_paths(run.environment, report.environment)
        environment[retries.USED_PATHS] = ",".join(used)
    return environment
