"""`capsweep eval`: scoring a study's saved final models on further test sets."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from capsweep.data.catalog import proper_name
from capsweep.environment import environment
from capsweep.errors import InputError
from capsweep.files import write_atomically
from capsweep.formatting import say
from capsweep.records.folder import StudyFolder, read_checkpoint
from capsweep.records.manifest import Manifest
from capsweep.records.mlflow import store
from capsweep.records.notes import annotate
from capsweep.records.record import RunRecord, file_name
from capsweep.results import Results
from capsweep.study.loading import load_study
from capsweep.study.overrides import read_override
from capsweep.study.study import Study
from capsweep.study.yaml_files import to_yaml
from capsweep.user_code import look_in


def rescore(path: Path, overrides: Sequence[str]) -> Results:
    """Trains nothing. A set that a model has been scored on already is left as it is."""
    folder = StudyFolder(path.expanduser().resolve())
    earlier = folder.manifest()
    look_in(earlier.model_folders)
    with folder.locked(), environment(store.quiet_environment()):
        study = load_study(folder.path / "study.yaml", [_as_test_set(one) for one in overrides])
        if conflict := next(earlier.conflicts(Manifest.of(study)), None):
            raise InputError(
                f"eval trains nothing, so it can only add test sets, but {conflict}. "
                "Give data.tests=NAME, or data.tests.KEY.path=FOLDER"
            )
        records = folder.records()
        if not (finals := [r for r in records if r.stage == "final" and r.status == "done"]):
            raise InputError(f"{folder.path} has no finished final run to score")
        _score(study, folder, finals)
        write_atomically(folder.path / "study.yaml", to_yaml(study.to_tree()))
        folder.save_manifest(earlier.rescored(Manifest.of(study)))
        logged = _tell_mlflow(study, folder, records)

        from capsweep.tables.outputs import write_outputs

        return write_outputs(folder, say, attached=logged)


def _as_test_set(override: str) -> str:
    """`data.name=` and `data.path=` could only mean a further test set here."""
    entry, *others = read_override(override, [])
    if others or entry.key not in ("data", "data.name", "data.path"):
        return override
    given = str(entry.value)
    key = proper_name(given) or file_name(Path(given).stem.rpartition(":")[2]).rpartition("-")[0]
    key = f"my-{key}" if key in ("test", "val", "train", "novel", "ood") else key
    return f"data.tests.{key}.{'path' if entry.key == 'data.path' else 'name'}={given}"


def _score(study: Study, folder: StudyFolder, finals: list[RunRecord]) -> None:
    import torch

    from capsweep.data_parallel import WorkerGroup
    from capsweep.evaluation.classifier import load_classifier
    from capsweep.evaluation.scoring import test_scores
    from capsweep.records.checkpoint import Snapshots
    from capsweep.sweep.driver import load_data
    from capsweep.sweep.repair import lost_predictions

    data = load_data(study, say, folder, training=False)
    variants = {variant.name: variant for variant in study.variants}
    if conflict := next(folder.manifest().conflicts(Manifest.of(study, data)), None):
        raise InputError(f"cannot score the models of {folder.path}: {conflict}")
    for run in finals:
        config, asked = variants[run.variant].config(run.chosen), variants[run.variant].resources
        splits = data[config.data.split_key]
        lost = lost_predictions(folder, run, splits.test_digests)
        if not (names := list(dict.fromkeys([*run.untested(splits.test_digests), *lost]))):
            if annotate(run, splits):
                folder.save(run)
            continue
        on_gpu = asked.gpus_per_worker != 0 and torch.cuda.is_available()
        group = WorkerGroup(torch.device("cuda" if on_gpu else "cpu"))
        net = load_classifier(folder.checkpoint(run)).net.to(group.device)
        saved = read_checkpoint(folder.checkpoint(run))
        results = test_scores(
            net, Snapshots(saved.snapshots if saved else {}), config, splits, group, names
        )
        folder.save_predictions(run, results.predictions)
        run.scores, run.tested = run.scores | results.scores, run.tested | results.digests
        annotate(run, splits)
        folder.save(run)
        errors = (f"{name}_error {results.scores[f'{name}_error']:.2f}%" for name in names)
        say(f"{run.label} seed {run.seed}: {', '.join(errors)}")


def _tell_mlflow(study: Study, folder: StudyFolder, records: list[RunRecord]) -> bool:
    from capsweep.records.mirror import mirrored
    from capsweep.records.mlflow.rebuilding import heal_store
    from capsweep.records.mlflow.writer import Experiment
    from capsweep.sweep.library_logs import logging_to

    connect = partial(Experiment, folder, folder.manifest(), to_yaml(study.to_tree()))
    with logging_to(folder.path / "ray.log", printing_too=False):
        heal_store(folder, say)
        with mirrored("MLflow", connect, records, say) as mirror:
            pass
    folder.save_mlflow_ids(folder.mlflow_ids() | mirror.ids)
    return mirror.caught_up
