"""Running a checked study from start to table."""

import importlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from capsweep.environment import environment
from capsweep.errors import InputError
from capsweep.executors import submitted
from capsweep.executors.library_logs import logging_to
from capsweep.executors.machine import slow_here
from capsweep.executors.ray.allocation.given import has_other_nodes
from capsweep.messages import listening, say, say_once
from capsweep.planning.plan import Plan
from capsweep.records.folder import StudyFolder
from capsweep.records.record import RunRecord
from capsweep.report.conclusion import conclude
from capsweep.results import Results
from capsweep.study.study import Study
from capsweep.study.yaml_files import to_yaml
from capsweep.sweep import losses
from capsweep.sweep.loading import load_rows
from capsweep.sweep.opening import OpenStudy
from capsweep.sweep.presence import present_in
from capsweep.sweep.progress import ProgressView, RunCounts
from capsweep.sweep.recorder import Recorder
from capsweep.sweep.request import Request
from capsweep.sweep.scheduler import MOST_FAILED_CONFIGS, Scheduler
from capsweep.tables.outputs import write_outputs
from capsweep.tracking import receipt, store
from capsweep.tracking.mirror import Mirror, mirrored

if TYPE_CHECKING:
    from capsweep.records.s3 import S3Copy

_RAYS_COPIES = "/runtime_resources/working_dir_files/"


def run_study(request: Request) -> Results:
    """Train what the folder lacks, and write the outputs, even after an interruption."""
    folder = request.folder
    _check_the_results_will_last(request)
    # A job on a cluster has a passing copy of the images, to which no file or command should lead.
    chosen = None if _RAYS_COPIES in f"{Path.cwd()}/" else request.chosen
    with folder.locked(), environment(store.quiet_environment()), ExitStack() as stack:
        presence = stack.enter_context(present_in(folder))
        rows, data = load_rows(request.study, None if request.fresh else folder, request.test)
        if chosen:
            say(chosen.save(folder.path.parent))
        storage = _claim_storage(request, stack)
        if request.fresh:
            _set_aside(folder, storage)
        else:
            _gather_what_is_left(folder, storage)
        opened = OpenStudy(request.study, rows, data, folder, request.fresh)
        opened.save()
        opened.reopen_failures()
        if storage:
            storage.upload()

        recorder = Recorder(opened, show_traces=request.debug)
        view = _progress_view(opened, plain=request.debug)
        with view, listening(view.say):
            for line in [*opened.news(), *_warnings_on_identical_rows(opened.study)]:
                say(line)
            opened.ledger.watchers.append(view.update)
            opened.ledger.watchers.append(lambda *_: presence.expect(view.seconds_left))
            results = _results_if_all_is_done(opened)
            if results is None:
                results = _train_and_conclude(request, opened, recorder, storage, view)
            problems = [*recorder.problems.values(), *_complete_the_copy(storage)]
            answers = results.answers
            if chosen:
                answers = [*answers, *chosen.suggestions(folder.path.parent)]
        return replace(results, problems=results.problems + problems, answers=answers)


def _results_if_all_is_done(opened: OpenStudy) -> Results | None:
    """If there is nothing to train or to log, neither Ray nor MLflow is imported."""
    if _has_work(opened):
        return None
    answers = receipt.answers_if_current(opened.folder, opened.ledger.records())
    if answers is None:
        return None
    return replace(write_outputs(opened.folder), answers=answers)


def _has_work(opened: OpenStudy) -> bool:
    return not all(opened.ledger.plan(name).is_empty for name in opened.manifest.variants)


def _train_and_conclude(
    request: Request,
    opened: OpenStudy,
    recorder: Recorder,
    storage: "S3Copy | None",
    view: ProgressView,
) -> Results:
    folder = opened.folder
    try:
        logged = _train_and_log(request, opened, recorder, storage)
    except BaseException:
        with suppress(OSError):  # a full disk is reported once, by the first error
            write_outputs(folder, warn=False)
        with suppress(OSError):
            _complete_the_copy(storage)
        raise
    warnings: list[str] = []

    def warn(line: str) -> None:
        warnings.append(line)
        view.say(line)

    records = opened.ledger.records()
    with listening(warn):
        results = write_outputs(folder, attached=logged)
        answers = conclude(folder, opened.manifest, records, logged)
    if logged and not warnings:  # or the next run tries again
        receipt.write(folder, records, answers)
    return replace(results, answers=answers)


def _set_aside(folder: StudyFolder, storage: "S3Copy | None") -> None:
    aside = folder.set_aside()
    if aside:
        say(f"Earlier results are now in {aside}")
    if storage:
        storage.set_aside()


def _gather_what_is_left(folder: StudyFolder, storage: "S3Copy | None") -> None:
    """Damaged files go first, so that the stored copies take their place."""
    if folder.has_lost_its_manifest():
        losses.rebuild_manifest(folder)
    losses.set_damaged_files_aside(folder)
    if storage:
        storage.restore()
        losses.set_damaged_files_aside(folder)


def _progress_view(opened: OpenStudy, plain: bool) -> ProgressView:
    run_counts = RunCounts(opened.manifest, opened.ledger.records())
    for name in opened.manifest.variants:
        run_counts.expect(name, opened.ledger.plan(name))
    return ProgressView(opened.manifest.name, run_counts, plain)


def _train_and_log(
    request: Request, opened: OpenStudy, recorder: Recorder, storage: "S3Copy | None"
) -> bool:
    """Returns whether MLflow has every run."""
    # These are imported after MLflow is made quiet, and before the mirrors' threads start.
    from capsweep.tracking.rebuilding import heal_store
    from capsweep.tracking.writer import Experiment

    if _has_work(opened):
        executor = "inline" if request.debug else "ray.tune"
        importlib.import_module(f"capsweep.executors.{executor}")

    folder = request.folder
    with logging_to(folder.path / "ray.log", printing_too=not request.debug), ExitStack() as stack:
        heal_store(folder)
        _tell_of_databricks(opened.study)
        connect = partial(Experiment, folder, opened.manifest, to_yaml(opened.study.to_tree()))
        ids: dict[str, str] = {}
        stack.callback(lambda: folder.save_mlflow_ids(folder.mlflow_ids() | ids))
        mlflow = stack.enter_context(mirrored("MLflow", connect, opened.ledger.records()))
        ids = mlflow.ids
        opened.ledger.watchers.append(partial(_update, mlflow))
        if storage:
            # Whatever it misses is uploaded at the end, or else reported there.
            copy = stack.enter_context(mirrored("Storage", lambda: storage, [], warn=False))
            opened.ledger.watchers.append(partial(_update, copy))
        _train(request, opened, recorder, stack)
        for record in opened.ledger.records():  # this mends files that were lost meanwhile
            mlflow.update(record)
    return mlflow.caught_up


def _update(mirror: Mirror, name: str, plan: Plan, changed: list[RunRecord]) -> None:
    for record in changed:
        mirror.update(record)


def _train(request: Request, opened: OpenStudy, recorder: Recorder, stack: ExitStack) -> None:
    """Rows with different `resources` go one group after another. The executor is chosen here."""
    study = opened.study
    for resources in dict.fromkeys(variant.resources for variant in study.variants):
        variants = [variant for variant in study.variants if variant.resources == resources]
        queue = Scheduler(opened, variants, recorder)
        if not queue.has_work():
            continue
        on_a_cluster = request.address is not None and not submitted.HERE.in_the_background
        warning = None if on_a_cluster else slow_here(variants)
        if warning:
            say_once(warning)

        if request.debug:
            from capsweep.executors.inline import run_inline

            run_inline(queue, opened.data)
        else:
            from capsweep.executors.ray.session import ray_session
            from capsweep.executors.ray.tune import run_with_tune

            sources = study.own_sources()
            stack.enter_context(ray_session(request.address, sources))
            joined = on_a_cluster or has_other_nodes()
            run_with_tune(queue, opened.data, sources, joined)
        if queue.gave_up:
            say(f"Stopped early: {MOST_FAILED_CONFIGS} configs failed and none worked")
            return


def _check_the_results_will_last(request: Request) -> None:
    """`ray job submit --working-dir` starts a job in a copy, which Ray deletes after it."""
    if request.storage is None and _RAYS_COPIES in request.folder.path.as_posix():
        raise InputError(
            f"Ray deletes {request.folder.path.parent} when this job is over. "
            "Give --out an absolute path, or use --storage"
        )


def _complete_the_copy(storage: "S3Copy | None") -> list[str]:
    """Returns what went wrong."""
    if storage is None:
        return []
    try:
        storage.upload()
    except InputError as error:
        problem = f"The copy on S3 is incomplete: {error} The same command completes it."
        say(problem)
        return [problem]
    return []


def _warnings_on_identical_rows(study: Study) -> Iterator[str]:
    """Often an override has replaced the very setting that told two variants apart."""
    seen: dict[str, str] = {}
    for variant in study.variants:
        first = seen.setdefault(repr(variant.to_tree()), variant.name)
        if first != variant.name:
            yield f"Warning: the rows {first} and {variant.name} have the same settings"


def _claim_storage(request: Request, stack: ExitStack) -> "S3Copy | None":
    if request.storage is None:
        return None
    from capsweep.records.s3 import S3Copy

    storage = S3Copy(request.storage, request.folder)
    stack.enter_context(storage.claimed())
    return storage


def _tell_of_databricks(study: Study) -> None:
    server = store.own_server()
    if not store.is_databricks(server):
        return
    try:
        name = store.experiment_name(study.name, server)
    except InputError as error:  # the study goes on, as it does without any other server
        say(f"Nothing is logged to MLflow yet. {store.cause(error)}")
        return
    say(f"On Databricks the experiment is {name}")
