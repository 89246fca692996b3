"""Running a checked study from start to table."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from capsweep.api import Results
from capsweep.data.splits import Splits, load_splits, split_key
from capsweep.environment import environment
from capsweep.files import write_atomically
from capsweep.records import store
from capsweep.records.folder import StudyFolder
from capsweep.records.manifest import Manifest
from capsweep.report.progress import ProgressView
from capsweep.study.study import Study
from capsweep.study.writing import to_yaml

if TYPE_CHECKING:
    from capsweep.records.mirror import Mirror

_MLFLOW_PATIENCE_SECONDS = 30
_MLFLOW_SECONDS_AFTER_CTRL_C = 3


def load_data(study: Study) -> dict[str, Splits]:
    """Every split that the study needs, by `split_key`."""
    configs = (variant.first_config() for variant in study.variants)
    wanted = {split_key(config.data): config.data for config in configs}
    return {key: load_splits(settings) for key, settings in wanted.items()}


def run_study(
    study: Study, out: Path, *, address: str | None, fresh: bool, test: bool, debug: bool
) -> Results:
    """Train what the folder lacks, and write the outputs, even after an interruption."""
    folder = StudyFolder(out / study.name)
    with folder.locked(), environment(store.quiet_environment()):
        data = load_data(study)
        wanted = Manifest.of(study, data)
        aside = folder.set_aside() if fresh else None
        manifest = folder.open(wanted)
        write_atomically(folder.path / "study.yaml", to_yaml(study.to_tree()))

        from capsweep.report.outputs import write_outputs

        try:
            with ProgressView(manifest, folder.records(), show_traces=debug) as view:
                if aside:
                    view.say(f"Earlier results are now in {aside}")
                _train(study, folder, manifest, data, view, address, test, debug)
        except BaseException:
            with suppress(OSError):  # a full disk is reported once, by the first error
                write_outputs(folder)
            raise
        return write_outputs(folder)


def _train(
    study: Study,
    folder: StudyFolder,
    manifest: Manifest,
    data: Mapping[str, Splits],
    view: ProgressView,
    address: str | None,
    test: bool,
    debug: bool,
) -> None:
    # Everything is imported before the mirror's thread starts, and after MLflow is made quiet.
    from capsweep.records.experiment import Experiment
    from capsweep.records.mirror import Mirror
    from capsweep.sweep.chatter import chatter_to
    from capsweep.sweep.ledger import Ledger
    from capsweep.sweep.plan import MOST_FAILED_CONFIGS, Plan

    if debug:
        from capsweep.sweep.inline import run_inline
    else:
        from capsweep.sweep.session import ray_session
        from capsweep.sweep.tuning import run_with_tune

    records = folder.records()
    sources = [own for variant in study.variants for own in variant.own_models().values()]
    with chatter_to(folder.path / "ray.log", printing_too=not debug), ExitStack() as stack:
        mirror = Mirror(partial(Experiment, folder, manifest, to_yaml(study.to_tree())))
        stack.push(partial(_close_mirror, mirror, folder, view))
        for record in records:
            mirror.update(record)
        ledger = Ledger(folder, data, mirror, view, test)
        has_ray = False
        for resources in dict.fromkeys(variant.resources for variant in study.variants):
            plan = Plan([v for v in study.variants if v.resources == resources], records, ledger)
            if debug:
                run_inline(plan, data)
            elif plan.has_work():
                if not has_ray:
                    stack.enter_context(ray_session(address, sources))
                    has_ray = True
                roots = sorted({str(own.root) for own in sources})
                run_with_tune(plan, data, roots, joined=address is not None)
            if plan.gave_up:
                view.say(f"Stopped early: {MOST_FAILED_CONFIGS} configs failed and none worked")
                return
        folder.save_manifest(view.tally.settled(manifest))


def _close_mirror(
    mirror: "Mirror", folder: StudyFolder, view: ProgressView, kind: type | None, *_: object
) -> None:
    longest = _MLFLOW_SECONDS_AFTER_CTRL_C if kind is KeyboardInterrupt else float("inf")
    if problem := mirror.close(_MLFLOW_PATIENCE_SECONDS, longest):
        view.say(f"MLflow is behind ({problem}). The same command will bring it up to date.")
    with suppress(OSError):
        folder.save_mlflow_ids(folder.mlflow_ids() | mirror.ids)
