"""Running a checked study from start to table."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from capsweep.data.splits import SourceCache, Splits, load_splits
from capsweep.environment import environment
from capsweep.errors import InputError
from capsweep.executors.library_logs import logging_to
from capsweep.executors.machine import slow_here
from capsweep.files import write_atomically
from capsweep.messages import listening, say
from capsweep.records.folder import StudyFolder
from capsweep.results import Results
from capsweep.study.study import Study
from capsweep.study.yaml_files import to_yaml
from capsweep.sweep import repair
from capsweep.sweep.data_checks import check_against_data, check_val_size
from capsweep.sweep.plan import MOST_FAILED_CONFIGS, Plan
from capsweep.sweep.progress import ProgressView
from capsweep.sweep.request import Request
from capsweep.sweep.revision import Revision
from capsweep.sweep.run_log import RunLog
from capsweep.tables.outputs import write_outputs
from capsweep.tracking import store
from capsweep.tracking.mirror import Mirror, mirrored

if TYPE_CHECKING:
    from capsweep.records.s3 import S3Copy

_RAYS_COPIES = "/runtime_resources/working_dir_files/"


def load_data(
    study: Study,
    say: Callable[[str], None],
    folder: StudyFolder | None = None,
    training: bool = True,
) -> dict[str, Splits]:
    """Every split that the study needs, by `split_key`. Scoring alone needs fewer checks.

    If the study goes on in a `folder`, its images are read as they were read before.
    """
    stored = {}
    if folder and folder.exists() and not folder.has_lost_its_manifest():
        stored = {name: entry.data for name, entry in folder.manifest().variants.items()}
    data: dict[str, Splits] = {}
    sources: SourceCache = {}
    for variant in sorted(study.variants, key=lambda variant: variant.name not in stored):
        settings = variant.first_config().data
        if settings.split_key not in data:
            renamed = next(iter(stored.values()), None) if settings.own_origins() else None
            digest = stored.get(variant.name, renamed)
            data[settings.split_key] = load_splits(settings, sources, digest)
        sizes = variant.space.get("data.train_size")
        for size in sizes.extremes() if sizes else [settings.train_size]:
            data[settings.split_key].check_trainable(size, variant.resources.workers)
        if training and not stored:
            check_val_size(variant, data[settings.split_key])
        if training:
            check_against_data(variant, data[settings.split_key])
    for account in dict.fromkeys(
        one.account["Splits"] for one in data.values() if one.found_groups
    ):
        say(f"Splits: {account}")
    for warning in dict.fromkeys(line for splits in data.values() for line in splits.warnings):
        say(f"Warning: {warning}")
    return data


def run_study(request: Request) -> Results:
    """Train what the folder lacks, and write the outputs, even after an interruption."""
    folder = request.folder
    _check_the_results_will_last(request)
    with folder.locked(), environment(store.quiet_environment()), ExitStack() as stack:
        data = load_data(request.study, say, None if request.fresh else folder)
        storage = _claim_storage(request, stack)
        aside = folder.set_aside() if request.fresh else None
        if folder.has_lost_its_manifest():
            repair.rebuild_manifest(folder)
            say("state/manifest.json was missing or damaged, and is rebuilt from study.yaml")
        if storage and request.fresh:
            storage.set_aside()
        elif storage:
            repair.sound_records(folder, say)  # so that the stored copies take their place
            storage.restore()
        records = repair.sound_records(folder, say)
        revision = Revision(request.study, data, folder, records, request.fresh)
        revision.save()
        write_atomically(folder.path / "study.yaml", to_yaml(revision.study.to_tree()))
        if storage:
            storage.upload()
        with (
            ProgressView(revision.manifest, revision.records, show_traces=request.debug) as view,
            listening(view.say),
        ):
            if aside:
                view.say(f"Earlier results are now in {aside}")
            for line in revision.lines():
                view.say(line)
            for first, second in _identical_rows(revision.study):
                view.say(f"Warning: the rows {first} and {second} have the same settings")
            try:
                logged = _train(request, revision, data, storage, view)
            except BaseException:
                with suppress(OSError):  # a full disk is reported once, by the first error
                    write_outputs(folder, warn=False)
                with suppress(OSError):
                    _complete_the_copy(storage, view)
                raise
            results = write_outputs(folder, attached=logged)
            problems = _complete_the_copy(storage, view)
        if problems:
            results = replace(results, problems=results.problems + problems)
        return results


def _check_the_results_will_last(request: Request) -> None:
    """`ray job submit --working-dir` starts a job in a copy, which Ray deletes after it."""
    if request.storage is None and _RAYS_COPIES in request.folder.path.as_posix():
        raise InputError(
            f"Ray deletes {request.folder.path.parent} when this job is over. "
            "Give --out an absolute path, or use --storage"
        )


def _complete_the_copy(storage: "S3Copy | None", view: ProgressView) -> list[str]:
    """Returns what went wrong."""
    if storage is None:
        return []
    try:
        storage.upload()
    except InputError as error:
        problem = f"The copy on S3 is incomplete: {error} The same command completes it."
        view.say(problem)
        return [problem]
    return []


def _identical_rows(study: Study) -> Iterator[tuple[str, str]]:
    """Often an override has replaced the very setting that told two variants apart."""
    seen: dict[str, str] = {}
    for variant in study.variants:
        if (first := seen.setdefault(repr(variant.to_tree()), variant.name)) != variant.name:
            yield first, variant.name


def _claim_storage(request: Request, stack: ExitStack) -> "S3Copy | None":
    if request.storage is None:
        return None
    from capsweep.records.s3 import S3Copy

    storage = S3Copy(request.storage, request.folder)
    stack.enter_context(storage.claimed())
    return storage


def _tell_of_databricks(study: Study, view: ProgressView) -> None:
    server = store.own_server()
    if not store.is_databricks(server):
        return
    try:
        name = store.experiment_name(study.name, server)
    except InputError as error:  # the study goes on, as it does without any other server
        view.say(f"Nothing is logged to MLflow yet. {store.cause(error)}")
        return
    view.say(f"On Databricks the experiment is {name}")


def _train(
    request: Request,
    revision: Revision,
    data: Mapping[str, Splits],
    storage: "S3Copy | None",
    view: ProgressView,
) -> bool:
    """Returns whether MLflow has every run."""
    # These are imported after MLflow is made quiet, and before the mirrors' threads start.
    from capsweep.tracking.rebuilding import heal_store
    from capsweep.tracking.writer import Experiment

    if request.debug:
        from capsweep.executors.inline import run_inline
    else:
        from capsweep.executors.ray.session import ray_session
        from capsweep.executors.ray.tune import run_with_tune

    study, folder = revision.study, request.folder
    manifest, records = revision.manifest, revision.records
    with logging_to(folder.path / "ray.log", printing_too=not request.debug), ExitStack() as stack:
        heal_store(folder)
        _tell_of_databricks(study, view)
        mirrors: list[Mirror] = []
        run_log = RunLog(folder, data, mirrors, view, request.test)
        for record in records:
            repair.reopen_if_incomplete(run_log, record)
        connect = partial(Experiment, folder, manifest, to_yaml(study.to_tree()))
        ids: dict[str, str] = {}
        stack.callback(lambda: folder.save_mlflow_ids(folder.mlflow_ids() | ids))
        mlflow = stack.enter_context(mirrored("MLflow", connect, records))
        ids = mlflow.ids
        mirrors.append(mlflow)
        if storage:
            # Whatever it misses is uploaded at the end, or else reported there.
            copy = mirrored("Storage", lambda: storage, [], warn=False)
            mirrors.append(stack.enter_context(copy))
        sources = study.own_sources()
        for resources in dict.fromkeys(variant.resources for variant in study.variants):
            rows = [row for row in revision.rows if row.variant.resources == resources]
            plan = Plan(rows, revision.applying, revision.stored, run_log)
            slow = None if request.address else slow_here(row.variant for row in rows)
            if slow and plan.has_work():
                plan.say_once(slow)
            if request.debug:
                run_inline(plan, data)
            elif plan.has_work():
                stack.enter_context(ray_session(request.address, sources))
                run_with_tune(plan, data, sources, joined=request.address is not None)
            if plan.gave_up:
                view.say(f"Stopped early: {MOST_FAILED_CONFIGS} configs failed and none worked")
                break
        else:
            folder.save_manifest(view.run_counts.settled(manifest))
    return mlflow.caught_up
