"""Finding what a study's folder has lost. The plan then asks for it again."""

from pathlib import Path

from capsweep.errors import InputError
from capsweep.messages import say
from capsweep.planning.runs import StoredRun
from capsweep.records import migrate
from capsweep.records.checkpoint_header import saved_history
from capsweep.records.fact_files import checksum
from capsweep.records.folder import StudyFolder
from capsweep.records.manifest import Manifest
from capsweep.study.loading import load_study
from capsweep.sweep.data_checks import initial_digests
from capsweep.sweep.ledger import Ledger
from capsweep.sweep.specs import manifest_of, spec_without_data
from capsweep.tracking import store


def note_lost_files(ledger: Ledger, folder: StudyFolder) -> None:
    """Check the models and predictions of the final runs that any row could use."""
    keys = set()
    for name, row in ledger.manifest.variants.items():
        keys.add(row.key)
        keys.update(trial.proposal.key for trial in ledger.plan(name).trials)
    for run in ledger.facts.runs.values():
        if run.key in keys and run.place.final and run.status == "done":
            _check_a_final_run(run, ledger, folder)
    ledger.plan_anew()


def _check_a_final_run(run: StoredRun, ledger: Ledger, folder: StudyFolder) -> None:
    if saved_history(folder.checkpoint(run)) != run.history:
        ledger.facts.lost_models.add(run.name)
    present = {checksum(file.read_bytes()) for file in folder.predictions(run).values()}
    for score in ledger.facts.scores_of(run):
        for expected in score.predictions.values():
            if expected not in present:
                ledger.facts.lost_predictions.add((run.name, expected))


def set_damaged_files_aside(folder: StudyFolder) -> None:
    """A log keeps the lines that can be read."""

    def set_aside(path: Path) -> None:
        if path.exists():
            folder.set_file_aside(path)
            say(f"{path.name} is damaged. It is now in state/damaged, and is made again")

    if not folder.exists():
        return
    _, facts = folder.read(set_aside)
    if migrate.is_needed(folder.manifest()):
        return
    if folder.files.log.exists():
        folder.files.end_the_last_line()
    else:
        folder.files.write_log(facts)


def manifest_from_the_study_file(folder: StudyFolder) -> Manifest:
    study = load_study(folder.path / "study.yaml")
    rows = {}
    for variant in study.variants:
        rows[variant.name] = spec_without_data(variant)
        try:
            rows[variant.name].starting_points = initial_digests(variant)
        except InputError:  # the study that is about to run may not need them
            continue
    rebuilt = Manifest.model_validate_json(manifest_of(study, rows).model_dump_json())
    return migrate.of_unknown_age(folder.state, rebuilt)


def rebuild_manifest(folder: StudyFolder) -> None:
    """The facts tell which runs apply, so only the study's id has to be found again."""
    manifest = manifest_from_the_study_file(folder)
    logged = next(iter(folder.mlflow_ids().values()), None)
    for artifacts in (folder.path.parent / store.ARTIFACTS).glob("*/"):
        if logged and (artifacts / logged).is_dir():  # its artifacts lie under the study's id
            manifest.id = artifacts.name
    folder.set_file_aside(folder.state / "manifest.json")
    folder.save_manifest(manifest)
    say("state/manifest.json was missing or damaged, and is rebuilt from study.yaml")
