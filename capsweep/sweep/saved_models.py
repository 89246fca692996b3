"""Scoring a study's saved final models in this process, for `capsweep eval`."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import torch

from capsweep.data.splits import Splits
from capsweep.data_parallel import WorkerGroup
from capsweep.errors import InputError
from capsweep.evaluation.classifier import load_classifier
from capsweep.evaluation.scoring import test_scores
from capsweep.executors.library_logs import logging_to
from capsweep.messages import say
from capsweep.planning.runs import StoredRun
from capsweep.planning.scores import unscored_sets
from capsweep.records.checkpoint import Snapshots
from capsweep.records.folder import StudyFolder, read_checkpoint
from capsweep.records.manifest import Manifest
from capsweep.records.record import TestResults
from capsweep.results import Results
from capsweep.study.schema import Config
from capsweep.study.study import Study, Variant
from capsweep.study.yaml_files import to_yaml
from capsweep.sweep.data_checks import check_evaluation
from capsweep.sweep.loading import load_data
from capsweep.sweep.opening import OpenStudy
from capsweep.sweep.recorder import Recorder
from capsweep.sweep.specs import specs_of
from capsweep.tables.outputs import write_outputs
from capsweep.tracking.mirror import mirrored


def score_saved_models(
    study: Study, earlier: Manifest, folder: StudyFolder, trust: bool
) -> Results:
    """The caller holds the folder's lock."""
    opened = _open(study, earlier, folder)
    folder.files.end_the_last_line()
    opened.save()
    recorder = Recorder(opened)
    for variant in study.variants:
        _score_a_row(variant, opened, recorder, trust)
    return write_outputs(folder, attached=_tell_mlflow(opened))


def _open(study: Study, earlier: Manifest, folder: StudyFolder) -> OpenStudy:
    data = load_data(study, folder)
    for variant in study.variants:
        check_evaluation(variant, data[variant.first_config().data.split_key])
    # The models that `train.init_from` names may be gone, and are not needed.
    starting_points = {name: row.starting_points for name, row in earlier.variants.items()}
    opened = OpenStudy(study, specs_of(study, data, starting_points, test=True), data, folder)
    if opened.changes:
        raise InputError(
            f"cannot score the models of {folder.path}: {opened.changes[0]}. Run the study again "
            "or, to score them on other images, give those as data.tests.KEY.path=FOLDER"
        )
    return opened


def _score_a_row(variant: Variant, opened: OpenStudy, recorder: Recorder, trust: bool) -> None:
    row = opened.manifest.variants[variant.name]
    on_gpu = variant.resources.gpus_per_worker != 0 and torch.cuda.is_available()
    group = WorkerGroup(torch.device("cuda" if on_gpu else "cpu"))
    for usage in opened.ledger.usages(variant.name):
        if usage.stage != "final" or usage.status != "done":
            continue
        names = unscored_sets(usage.run, row, opened.ledger.facts)
        if not names:
            continue
        checkpoint = opened.folder.checkpoint(usage.run)
        tests = _scored(checkpoint, usage.run, usage.config, opened.data, names, group, trust)
        recorder.record_scores(usage.run, row, tests)
        errors = [f"{name}_error {tests[name].scores[f'{name}_error']:.2f}%" for name in names]
        say(f"{variant.name} seed {usage.run.seed}: {', '.join(errors)}")


def _scored(
    checkpoint: Path,
    run: StoredRun,
    config: Config,
    data: Mapping[str, Splits],
    names: list[str],
    group: WorkerGroup,
    trust: bool,
) -> dict[str, TestResults]:
    net = load_classifier(checkpoint, trust=trust).net.to(group.device)
    saved = read_checkpoint(checkpoint)
    snapshots = Snapshots(saved.snapshots if saved else {})
    splits = data[config.data.split_key]
    results = {}
    for name in names:
        results[name] = test_scores(net, snapshots, config, splits, group, run.seed, [name])
    return results


def _tell_mlflow(opened: OpenStudy) -> bool:
    # These are imported after MLflow is made quiet.
    from capsweep.tracking.rebuilding import heal_store
    from capsweep.tracking.writer import Experiment

    folder = opened.folder
    connect = partial(Experiment, folder, opened.manifest, to_yaml(opened.study.to_tree()))
    with logging_to(folder.path / "ray.log", printing_too=False):
        heal_store(folder)
        with mirrored("MLflow", connect, opened.ledger.records()) as mirror:
            pass
    folder.save_mlflow_ids(folder.mlflow_ids() | mirror.ids)
    return mirror.caught_up
