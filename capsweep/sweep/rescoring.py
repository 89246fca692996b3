"""`capsweep eval`: scoring a study's saved final models on further test sets and metrics."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from capsweep.environment import environment
from capsweep.errors import InputError
from capsweep.fields import as_list
from capsweep.files import write_atomically
from capsweep.messages import say
from capsweep.metrics import MATCHED, OPTIONAL
from capsweep.records.folder import StudyFolder, read_checkpoint
from capsweep.records.manifest import Manifest
from capsweep.records.notes import annotate
from capsweep.records.record import RunRecord
from capsweep.results import Results
from capsweep.study.loading import load_study
from capsweep.study.overrides import read_override
from capsweep.study.own_metrics import metric_digests
from capsweep.study.study import Study
from capsweep.study.yaml_files import to_yaml
from capsweep.sweep.stored_defaults import as_it_ran
from capsweep.tracking import store
from capsweep.trust import remember, stored_code


def rescore(path: Path, overrides: Sequence[str], trust: bool = False) -> Results:
    """Trains nothing. A set that a model has been scored on already is left as it is."""
    folder = StudyFolder(path.expanduser().resolve())
    earlier = folder.manifest()
    _check_overrides(overrides, list(earlier.variants))
    code = stored_code(folder.path, earlier.model_folders, earlier.code_digests(), trust, overrides)
    with folder.locked(), environment(store.quiet_environment()), code:
        study = as_it_ran(_extended(folder.path / "study.yaml", overrides), earlier)
        if conflict := next(earlier.conflicts(Manifest.of(study)), None):
            raise _cannot_do(conflict)
        records = folder.records()
        if not (finals := [r for r in records if r.stage == "final" and r.status == "done"]):
            raise InputError(f"{folder.path} has no finished final run to score")
        _score(study, folder, finals, trust)
        write_atomically(folder.path / "study.yaml", to_yaml(study.to_tree()))
        folder.save_manifest(earlier.rescored(Manifest.of(study)))
        remember(own for own in study.own_sources() if own.path in " ".join(overrides))
        logged = _tell_mlflow(study, folder, records)

        from capsweep.tables.outputs import write_outputs

        return write_outputs(folder, attached=logged)


def _extended(path: Path, overrides: Sequence[str]) -> Study:
    """`metrics=` adds to each row's list, in which a search may have its objective."""
    lists = [one for one in overrides if one.partition("=")[0].strip() == "metrics"]
    study = load_study(path, [one for one in overrides if one not in lists])
    entries = [entry for one in lists for entry in read_override(one, []) if entry.value]
    more = [name for entry in entries for name in as_list(entry.value)]
    variants = (
        one.with_settings({"metrics": [*one.first_config().metric_entries(), *more]})
        for one in study.variants
    )
    return replace(study, variants=tuple(variants)) if more else study


def _check_overrides(overrides: Sequence[str], variants: list[str]) -> None:
    """Any setting that decides a model is checked against the stored study later."""
    for override in overrides:
        for entry in read_override(override, variants):
            path = entry.path[2:] if entry.path[0] == "variants" else entry.path
            is_a_device = path == ("resources", "gpus_per_worker")
            if path[:1] in (("seeds",), ("search",), ("resources",)) and not is_a_device:
                raise _cannot_do(f"{entry.key} is for training")


def _cannot_do(cause: str) -> InputError:
    return InputError(
        f"eval trains nothing, so it can only add test sets and metrics, but {cause}. "
        "Give data.tests=NAME, data.tests.KEY.path=FOLDER, or metrics=NAME"
    )


def _score(study: Study, folder: StudyFolder, finals: list[RunRecord], trust: bool) -> None:
    import torch

    from capsweep.data_parallel import WorkerGroup
    from capsweep.evaluation.classifier import load_classifier
    from capsweep.evaluation.scoring import Scorer, test_scores
    from capsweep.records.checkpoint import Snapshots
    from capsweep.sweep.data_checks import check_evaluation
    from capsweep.sweep.driver import load_data
    from capsweep.sweep.repair import lost_predictions

    data = load_data(study, say, folder, training=False)
    variants = {variant.name: variant for variant in study.variants}
    if conflict := next(folder.manifest().conflicts(Manifest.of(study, data)), None):
        raise InputError(
            f"cannot score the models of {folder.path}: {conflict}. To score them on other "
            "images, give those as data.tests.KEY.path=FOLDER"
        )
    for variant in study.variants:
        check_evaluation(variant, data[variant.first_config().data.split_key])
    for run in finals:
        config, asked = variants[run.variant].config(run.chosen), variants[run.variant].resources
        splits = data[config.data.split_key]
        lost = lost_predictions(folder, run, splits.test_digests)
        anew = list(dict.fromkeys([*run.untested(splits.test_digests), *lost]))
        digests = metric_digests(config)
        unmeasured = [name for name in digests if run.measured.get(name) != digests[name]]
        own = [name for name in unmeasured if name not in OPTIONAL]
        is_old = "train_error" not in run.scores  # it lacks what every final run now has
        needed = splits.tests if own or is_old else [*anew, *["test"] * bool(unmeasured)]
        if not (names := [name for name in splits.tests if name in needed]):
            has_moved = run.config.data != config.data
            run.config = run.config.model_copy(update={"data": config.data})
            if annotate(run, splits) or has_moved:
                folder.save(run)
            continue
        on_gpu = asked.gpus_per_worker != 0 and torch.cuda.is_available()
        group = WorkerGroup(torch.device("cuda" if on_gpu else "cpu"))
        net = load_classifier(folder.checkpoint(run), trust=trust).net.to(group.device)
        saved = read_checkpoint(folder.checkpoint(run))
        results = test_scores(
            net, Snapshots(saved.snapshots if saved else {}), config, splits, group, names
        )
        if unmeasured or is_old:
            results.scores.update(Scorer(net, config, splits, group).of_the_model(run.seed))
        folder.save_predictions(run, results.predictions)
        run.forget_other_images(results.digests)
        run.scores |= _news(results.scores, run, anew, own)
        run.tested, run.measured = run.tested | results.digests, digests
        run.config = run.config.model_copy(
            update={"metrics": config.metrics, "directions": config.directions, "data": config.data}
        )
        annotate(run, splits)
        folder.save(run)
        errors = (f"{name}_error {run.scores[f'{name}_error']:.2f}%" for name in names)
        say(f"{run.label} seed {run.seed}: {', '.join(errors)}")


def _news(
    scores: dict[str, float], run: RunRecord, sets: list[str], metrics: list[str]
) -> dict[str, float]:
    """Those that the run lacks, or that are of these sets or metrics. Another CPU would round the
    others differently.
    """
    starts = tuple(f"{start}{name}_" for name in sets for start in ("", MATCHED))
    ends = tuple(f"_{name}" for name in metrics)
    return {
        key: value
        for key, value in scores.items()
        if key not in run.scores or key.startswith(starts) or key.endswith(ends)
    }


def _tell_mlflow(study: Study, folder: StudyFolder, records: list[RunRecord]) -> bool:
    from capsweep.executors.library_logs import logging_to
    from capsweep.tracking.mirror import mirrored
    from capsweep.tracking.rebuilding import heal_store
    from capsweep.tracking.writer import Experiment

    connect = partial(Experiment, folder, folder.manifest(), to_yaml(study.to_tree()))
    with logging_to(folder.path / "ray.log", printing_too=False):
        heal_store(folder)
        with mirrored("MLflow", connect, records) as mirror:
            pass
    folder.save_mlflow_ids(folder.mlflow_ids() | mirror.ids)
    return mirror.caught_up
