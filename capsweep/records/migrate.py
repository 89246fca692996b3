"""The records of formats 1 to 3. Only this module and `as_stored.py` know those formats.

They had one record for each run of each row, `state/runs/<id>.json`, which was edited as the study
changed. `convert` makes facts of the records, in memory, so commands that only read write nothing.
`upgrade` stores those facts. A run keeps its record's id as its name, so no model, prediction or
MLflow run moves.

What an old study did not record is taken to be as it is at the upgrade: see `Present`.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from capsweep import reads
from capsweep.errors import InputError
from capsweep.files import rename_freely
from capsweep.metrics import MATCHED, OPTIONAL
from capsweep.planning.decisions import (
    Clock,
    Decision,
    EarlierWinner,
    Pointer,
    Proposal,
    Verdict,
    Winner,
)
from capsweep.planning.facts import Fact
from capsweep.planning.runs import Place, Score, StoredRun, run_key
from capsweep.planning.spec import CLASS_NAMES, RowSpec, names_digest
from capsweep.records.as_stored import FIRST_TO_STATE_ITS_DEFAULTS, with_directions
from capsweep.records.fact_files import FactFiles, OnDamage, checksum, read_json
from capsweep.records.manifest import FORMAT, Manifest
from capsweep.records.notes import protocol_notes, tidied
from capsweep.records.record import place_id
from capsweep.study import corrections
from capsweep.study.configs import build_net, recording_reads
from capsweep.study.own_metrics import metric_sources
from capsweep.study.schema import Config
from capsweep.study.study import Study

if TYPE_CHECKING:
    from capsweep.data.splits import Splits

_OLD_FILES = "before-format-4"  # in `state`, after the upgrade
_CURRENT, _SUPERSEDED = "stored", "stored and superseded"  # in place of a row's versions
_ON_A_SUBSET = re.compile(r"data\.refit added |the \S+ training images? of data\.train_size ")


class _Record(BaseModel):
    """A run record of any of the old formats."""

    variant: str
    stage: str
    trial: int | None
    seed: int
    config: Config
    chosen: dict[str, Any]
    data: str
    inputs: str = ""
    revision: int = 0
    before: tuple[str, str] | None = None  # the stage and status of a superseded run
    edition: str = ""
    looks: list[str] = []
    status: str
    cause: str = ""
    lasting: bool = False
    params: int | None = None
    history: list[dict[str, float]] = []
    scores: dict[str, float] = {}
    tested: dict[str, str] = {}
    measured: dict[str, str] = {}
    validated_by: dict[str, str] = {}
    environment: dict[str, str] = {}
    started: float = 0
    updated: float = 0
    search_seconds: float = 0
    copy_of: str | None = None
    notes: list[str] = []
    model_notes: list[str] = []
    majority_baselines: dict[str, float] = {}

    @property
    def is_final(self) -> bool:
        """In format 1 only final runs were superseded, and they have no `before`."""
        return (self.before[0] if self.before else self.stage) != "search"

    @property
    def own_status(self) -> str:
        """A run that was cut off, and then superseded, was stored as pruned."""
        return self.before[1] if self.before else self.status

    @property
    def place(self) -> Place:
        return Place(self.variant, self.trial, self.revision, self.is_final, self.seed)


@dataclass
class Present:
    """The study that is about to run, with its images and its rows."""

    study: Study
    data: Mapping[str, "Splits"]
    rows: Mapping[str, RowSpec]

    @cached_property
    def newer_digests(self) -> dict[str, str]:
        """Format 1 knew a model's code by every byte. No format knew the files of a metric."""
        newer = {}
        for variant in self.study.variants:
            for sources in variant.own_models().values():
                newer[sources.file_digest] = sources.digest
            for name, sources in metric_sources(variant.first_config()).items():
                newer[sources.digest] = self.rows[variant.name].metrics[name]
        return newer

    @cached_property
    def files_read(self) -> dict[str, dict[str, str]]:
        """By the digest of a user's model: the files that building it and a pass read."""
        found = {}
        for variant in self.study.variants:
            if variant.own_models():
                self._build(variant.first_config())
            for path, sources in variant.own_models().items():
                found[sources.digest] = reads.files_read(path, sources.root)
        return found

    def _build(self, config: Config) -> None:
        import torch

        from capsweep.models.pretrained import without_pretrained_weights

        data = self.data[config.data.split_key]
        ignoring_errors = suppress(Exception, SystemExit)  # its runs will report them
        with torch.random.fork_rng([]), without_pretrained_weights(), ignoring_errors:
            net = build_net(config, data.channels, len(data.classes))
            images = torch.rand(2, data.channels, *config.data.shape)
            with recording_reads(config):
                net.train()(images)
                net.eval()(images)

    def row_on(self, data: str) -> RowSpec | None:
        """One that has the splits of this digest."""
        for row in self.rows.values():
            if row.data == data:
                return row
        return None


def manifest_from(content: dict[str, Any]) -> Manifest:
    """Of any format. An old one gives a study's settings, but is of no use to the plan."""
    manifest = Manifest.model_validate({"began_in": content["format"], **content})
    for row in [*manifest.variants.values(), *manifest.dropped.values()]:
        model = row.settings.get("model", {})
        if model.get("name") == "em_authors":  # the margin made its whole rise before this setting
            model.setdefault("margin_rise", 1.0)
    if manifest.format < FIRST_TO_STATE_ITS_DEFAULTS:
        for row in [*manifest.variants.values(), *manifest.dropped.values()]:
            if row.settings.get("metrics") and "search" in row.settings:
                objectives = row.settings["search"]["objective"]
                row.settings["metrics"] = with_directions(row.settings["metrics"], objectives)
    return manifest


def is_needed(manifest: Manifest) -> bool:
    return manifest.format < FORMAT


def convert(
    state: Path, stored: Manifest, on_damage: OnDamage, present: Present | None
) -> tuple[Manifest, list[Fact]]:
    """The study in today's format. Nothing is written."""
    conversion = _Conversion(state, stored, on_damage, present)
    facts = conversion.facts()
    files = FactFiles(state)
    if files.log.exists():  # an upgrade was killed at its last step, or storage had a later state
        facts = list(files.read(on_damage))
    return conversion.manifest, facts


def upgrade(state: Path, facts: list[Fact]) -> None:
    """Store what `convert` gave, beside the old records. Saving its manifest completes the upgrade.

    So after a kill the folder is still wholly in its old format.
    """
    files = FactFiles(state)
    if files.log.exists():
        return
    for fact in facts:
        if isinstance(fact, StoredRun | Score):
            files.write(fact)
    files.write_log(facts)


def put_old_files_aside(state: Path) -> None:
    """After an upgrade. Storage may bring them back, so this is done at every start."""
    for path in [*_record_files(state), *(state / "optuna").glob("*.journal")]:
        aside = state / _OLD_FILES / path.name
        aside.parent.mkdir(exist_ok=True)
        if aside.exists() and aside.read_bytes() == path.read_bytes():
            path.unlink()
        else:
            rename_freely(path, aside)
    with suppress(OSError):
        (state / "optuna").rmdir()


def of_unknown_age(state: Path, rebuilt: Manifest) -> Manifest:
    """A manifest that was rebuilt from `study.yaml`, which does not say how old the study is."""
    rebuilt.began_in = 1
    if FactFiles(state).log.exists() or not _record_files(state):
        return rebuilt
    rebuilt.format = 1
    for path in _record_files(state):  # of format 1, only a model tells which code trained it
        record = read_json(path, _Record.model_validate, lambda _: None)
        if record is None or record.inputs or record.variant not in rebuilt.variants:
            continue
        row = rebuilt.variants[record.variant]
        source = _header(state, path.stem).get("source")
        if source and len(row.sources) == 1:
            row.sources = dict.fromkeys(row.sources, source)
    return rebuilt


def _record_files(state: Path) -> list[Path]:
    paths = (state / "runs").glob("[!.]*.json")
    return sorted(path for path in paths if "." not in path.stem)


def _header(state: Path, name: str) -> dict[str, Any]:
    """Of a run's checkpoint, without torch. It is empty if that is lost or damaged."""
    path = state / "checkpoints" / f"{name}.safetensors"
    try:
        with path.open("rb") as file:
            length = min(int.from_bytes(file.read(8), "little"), path.stat().st_size)
            return json.loads(json.loads(file.read(length))["__metadata__"]["capsweep"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


class _Conversion:
    def __init__(
        self, state: Path, stored: Manifest, on_damage: OnDamage, present: Present | None
    ) -> None:
        self.state = state
        self.format = stored.format
        self.present = present
        self.newer_digests = present.newer_digests if present else {}
        self.manifest = stored.model_copy(update={"format": FORMAT}, deep=True)
        self.rows = self.manifest.dropped | self.manifest.variants
        content = json.loads((state / "manifest.json").read_bytes())
        self.entries = content.get("dropped", {}) | content["variants"]

        self.records: dict[str, list[_Record]] = defaultdict(list)
        self.headers: dict[Place, dict[str, Any]] = {}
        self.stored_sides: dict[str, int] = {}  # by the fingerprint of the images
        for path in _record_files(state):
            record = read_json(path, _Record.model_validate, on_damage)
            if record is not None:
                self.records[record.variant].append(record)
                self.headers[record.place] = _header(state, path.stem)
                if self.headers[record.place].get("stored_side"):
                    self.stored_sides[record.data] = self.headers[record.place]["stored_side"]
        for name, row in self.rows.items():
            self._complete(name, row)

    def facts(self) -> list[Fact]:
        facts: list[Fact] = []
        for name, records in self.records.items():
            records.sort(key=lambda record: (record.trial or 0, record.revision, record.seed))
            for record in records:
                run = self._run(record)
                facts += [run, Pointer(place=run.place, key=run.key, run=run.name)]
                facts += self._scores(record, run)
            facts += self._trials(name, records)
            facts += self._winner(name, records)
            facts += self._earlier_winners(name, records)
        return facts

    def _complete(self, name: str, row: RowSpec) -> None:
        """Give a row what its records held."""
        entry = self.entries[name]
        row.sources = self._with_newer_digests(row.sources)
        row.metrics = self._with_newer_digests(row.metrics)
        now = self.present.row_on(row.data) if self.present else None
        if self.format == 1 and self.present and name in self.present.rows:
            row.outliers = self.present.rows[name].outliers
        row.version = _CURRENT
        row.lineage = entry.get("search_key") or self._lineage(name, row)

        live = [record for record in self.records[name] if record.stage != "superseded"]
        if row.search:
            row.trials = entry.get("asked_trials") or row.search.trials
            if live and len(live) >= entry.get("most_runs", len(live) + 1):  # it had ended
                row.trials = len({record.trial for record in live})
            epochs = [record.config.train.epochs for record in live]
            row.fewest_epochs = min(epochs, default=1)
        for record in live:
            if not record.is_final:
                continue
            if row.search is None:
                row.key = self._key(record)
            if record.scores and not row.tests:
                row.metrics = self._with_newer_digests(record.measured)
            row.tests = self._tested(record, now) | row.tests
            row.majority_baselines |= record.majority_baselines
            on_the_data = [note for note in record.notes if note not in self._own_notes(record)]
            row.notes = tidied([*row.notes, *on_the_data])
        row.scores_tests = False  # all that it has is what it asked for

    def _lineage(self, name: str, row: RowSpec) -> str:
        """Format 1 had none. It is that of a present search which could have made its trials."""
        if self.present is None or row.search is None or not self.records[name]:
            return ""
        record = self.records[name][0]
        for variant in self.present.study.variants:
            if variant.space.keys() != record.chosen.keys():
                continue
            with suppress(InputError):
                if variant.config(record.chosen).identity() == record.config.identity():
                    return self.present.rows[variant.name].lineage
        return ""

    def _with_newer_digests(self, digests: Mapping[str, str]) -> dict[str, str]:
        return {name: self.newer_digests.get(digest, digest) for name, digest in digests.items()}

    def _key(self, record: _Record) -> str:
        return run_key(record.config, record.data, self._inputs(record))

    def _inputs(self, record: _Record) -> str:
        """Format 1 left them to the manifest, and format 2 left the fast paths to it."""
        row = self.manifest.variants.get(record.variant)
        if row is None or self.format >= 3:
            return record.inputs
        if self.format == 1 and not record.inputs:
            return row.inputs(record.config)
        if "/" in record.inputs:
            return record.inputs
        used = record.environment.get("fast_paths", "").split(",")
        contradicts = any((path in used) != on for path, on in row.fast_paths().items())
        if contradicts and "version.cuda" in record.environment:  # it was reused from another row
            return record.inputs
        return record.inputs + row.arithmetic(record.config)

    def _run(self, record: _Record) -> StoredRun:
        status: Any = record.own_status if record.own_status in ("done", "failed") else "running"
        optional = {name: "" for name in record.config.metrics if name in OPTIONAL}
        return StoredRun(
            name=place_id(record.place),
            key=self._key(record),
            place=record.place,
            chosen=record.chosen,
            config=record.config,
            data=record.data,
            read=self._read(record),
            corrections=self._corrections(record),
            metric_digests=optional | self._with_newer_digests(record.validated_by),
            source=record.copy_of,
            status=status,
            cause=record.cause if status == "failed" else "",
            diverged=record.lasting and status == "failed",
            params=record.params,
            history=record.history,
            environment=record.environment,
            notes=self._own_notes(record),
            model_notes=record.model_notes,
            started=record.started,
            updated=record.updated,
        )

    def _own_notes(self, record: _Record) -> list[str]:
        if not record.is_final:
            return []
        on_a_subset = [note for note in record.notes if _ON_A_SUBSET.match(note)]
        return tidied([*on_a_subset, *protocol_notes(record.config.flat())])

    def _read(self, record: _Record) -> dict[str, str]:
        read = {}
        classes = self.headers[record.place].get("classes")
        if record.is_final and classes:
            read[CLASS_NAMES] = names_digest(classes)
        if self.present is not None:
            inputs = self._inputs(record)
            for digest, files in self.present.files_read.items():
                if digest in inputs:
                    read |= files
        return read

    def _corrections(self, record: _Record) -> list[str]:
        """Those that the run's release had, or whose fault did not touch it."""
        had = []
        if "fast_paths" in record.environment or not record.history:  # format 1 had no such line
            had.append(corrections.TURNED_CALIBRATION.name)
        data = record.config.data
        side = data.resize or data.size
        is_resized = self.stored_sides.get(record.data, side) != side
        is_warped = data.train_rotation or data.scale or data.shear
        if self.format >= 3 or not (data.standardise is True or is_resized or is_warped):
            had.append(corrections.TURNED_FIRST.name)
        return had

    def _tested(self, record: _Record, now: RowSpec | None) -> dict[str, str]:
        """The oldest records have no digest of the main test set, since `data` covers it."""
        if "test_error" not in record.scores or "test" in record.tested:
            return record.tested
        return {"test": now.tests["test"] if now else "", **record.tested}

    def _scores(self, record: _Record, run: StoredRun) -> Iterator[Score]:
        row = self.rows.get(record.variant)
        now = self.present.row_on(row.data) if self.present and row else None
        tested = self._tested(record, now)
        by_set: dict[str, dict[str, float]] = defaultdict(dict)
        for metric, value in record.scores.items():
            by_set[_set_of(metric, list(tested))][metric] = value

        measured = RowSpec(settings={}, metrics=self._with_newer_digests(record.measured))
        for name, images in tested.items():
            files = [name, "ood"] if name == "test" and "test_auroc" in record.scores else [name]
            predictions = {file: self._checksum(run, file) for file in files}
            if "train_error" not in record.scores:  # it lacks metrics, so it is scored again
                predictions = {name: "incomplete"}
            yield Score(
                run=run.name,
                finished=run.updated,
                test_set=name,
                images=images,
                attributes="",  # its predictions lack the probabilities, so it is scored again
                metric_digests=measured.metrics_on(name),
                values=by_set[name],
                predictions=predictions,
                made=run.updated,
            )

    def _checksum(self, run: StoredRun, file: str) -> str:
        if self.present is None:  # nobody is going to check it
            return ""
        try:
            content = (self.state / "predictions" / run.name / f"{file}.parquet").read_bytes()
        except OSError:
            return "lost"
        return checksum(content) if content.endswith(b"PAR1") else "damaged"

    def _trials(self, name: str, records: list[_Record]) -> Iterator[Decision]:
        trials = defaultdict(list)
        for record in records:
            if record.trial is not None:
                trials[record.trial].append(record)
        for number, runs in trials.items():
            is_current = any(run.stage != "superseded" for run in runs)
            yield Proposal(
                row=name,
                version=_CURRENT if is_current or name in self.manifest.dropped else _SUPERSEDED,
                trial=number,
                key=self._key(runs[0]),
                chosen=runs[0].chosen,
                config=runs[0].config,
            )
            yield Clock(row=name, trial=number, seconds=max(run.search_seconds for run in runs))
            yield _verdict(name, number, runs)

    def _winner(self, name: str, records: list[_Record]) -> Iterator[Winner]:
        """It stands unless the study has changed, or the search has gone on, since then."""
        row = self.manifest.variants.get(name)
        finals = [record for record in records if record.stage == "final"]
        if row is None or row.search is None or not finals or finals[0].trial is None:
            return
        searched = [record for record in records if record.stage == "search"]
        chosen_at = min(record.started for record in finals)
        among = {record.trial for record in [*searched, *finals]}
        for record in searched:
            if record.status == "failed" and record.seed in row.search.trial_seeds:
                among.discard(record.trial)
        has_gone_on = any(record.started > chosen_at for record in searched)
        if has_gone_on or finals[0].edition != self.entries[name].get("edition", ""):
            among = set()
        numbers = sorted(number for number in among if number is not None)
        yield Winner(row=name, trial=finals[0].trial, rules=row.rules, among=numbers)

    def _earlier_winners(self, name: str, records: list[_Record]) -> Iterator[EarlierWinner]:
        """Those of the rows that it was renamed or copied from. Its own are in its runs."""
        row = self.rows.get(name)
        keys: set[str] = set()
        own = set()
        for record in records:
            keys.update(record.looks)
            if record.scores:
                own |= {self._key(record), run_key(record.config, record.data, record.inputs)}
        if row is not None and "test" in row.tests:
            for key in sorted(keys - own):
                yield EarlierWinner(row=name, key=key, images=row.tests["test"])


def _verdict(name: str, number: int, runs: list[_Record]) -> Verdict:
    searched = [run for run in runs if not run.is_final]
    epoch = min((len(run.history) for run in searched), default=0)
    statuses = {run.own_status for run in searched}
    has_won = len(searched) < len(runs)
    if has_won or ("done" in statuses and "pruned" not in statuses):
        epoch = max(len(run.history) for run in runs)
        return Verdict(row=name, trial=number, epoch=epoch, outcome="finished")
    if "pruned" not in statuses or "failed" in statuses:
        return Verdict(row=name, trial=number, epoch=epoch, outcome="goes on")
    cause = next(run.cause for run in searched if run.own_status == "pruned")
    if "max_hours" in cause:
        return Verdict(row=name, trial=number, epoch=epoch, outcome="out of time", cause=cause)
    return Verdict(row=name, trial=number, epoch=epoch, outcome="behind", cause=cause)


def _set_of(metric: str, test_sets: list[str]) -> str:
    """The name of one set may begin with that of another."""
    for name in sorted(test_sets, key=len, reverse=True):
        if metric.startswith((f"{name}_", f"{MATCHED}{name}_")):
            return name
    return "test"
