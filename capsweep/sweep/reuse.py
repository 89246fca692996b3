"""No run is trained twice: finding a stored run of the same config, seed, data and code."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from capsweep.data.splits import Splits
from capsweep.records.folder import StudyFolder, read_checkpoint
from capsweep.records.manifest import Manifest
from capsweep.records.neighbours import Neighbour, address, neighbours
from capsweep.records.record import RunRecord
from capsweep.study.own_metrics import metric_digests, own_digests
from capsweep.sweep.row import Row


@dataclass(frozen=True)
class Twin:
    """A stored run that can serve for another. `study` is empty if both are in one study."""

    record: RunRecord
    folder: StudyFolder
    study: str = ""

    @cached_property
    def model(self) -> bytes | None:
        """The finished model, unless it is lost or damaged."""
        saved = read_checkpoint(path := self.folder.checkpoint(self.record))
        return path.read_bytes() if saved and saved.history == self.record.history else None

    def has_scores_for(self, run: RunRecord, data: Splits) -> bool:
        """Whether it was scored on just the test sets and metrics of `run`, as they now are."""
        source, files = self.record, {*data.test_digests, *["ood"] * bool(data.ood_test)}
        return (
            source.tested == data.test_digests
            and source.measured == metric_digests(run.config)
            and "train_error" in source.scores  # or an older release scored it
            and source.config.data.tests == run.config.data.tests
            and self.folder.predictions(source).keys() >= files
        )


class StoredRuns:
    """Those of a study and of its neighbours. Nothing is read until a run is looked for."""

    def __init__(
        self, folder: StudyFolder, manifest: Manifest, records: list[RunRecord], writing: bool
    ) -> None:
        """Unless it is `writing`, it leaves no index behind."""
        self.folder, self.manifest = folder, manifest
        self._records, self._writing = records, writing

    @cached_property
    def neighbours(self) -> list[Neighbour]:
        return neighbours(self.folder)

    def may_serve(self, foreign: RunRecord) -> bool:
        """After `--fresh`, only what has been trained since, even if the study is resumed."""
        is_new = not foreign.copy_of and foreign.started > self.manifest.created
        return is_new or not self.manifest.fresh

    def add(self, runs: Iterable[RunRecord]) -> None:
        for run in runs:
            self._own[address(run.key, run.seed, run.of_search)][run.id] = run

    def find(self, row: Row, run: RunRecord) -> Twin | None:
        """The twin that has got furthest. Only a search can use one that was pruned."""
        places = [address(key, run.seed, run.of_search) for key in sorted(row.keys(run))]
        has_model = not run.of_search and self.folder.checkpoint(run).exists()
        twins = [
            twin
            for place in places
            for twin in self._at(place)
            if row.can_rank(source := twin.record) and _has_ended_for_good(source)
            if not (has_model and len(run.history) >= len(source.history))  # it only lacks scores
        ]
        twins.sort(key=lambda twin: _worth(twin.record), reverse=True)
        usable = (one for one in twins if run.of_search or one.record.lasting or one.model)
        return next(usable, None)

    def _at(self, place: str) -> Iterator[Twin]:
        yield from (Twin(run, self.folder) for run in self._own.get(place, {}).values())
        for other, files in self._foreign:
            for run in other.read(files[place]) if place in files else ():
                if address(run.key, run.seed, run.of_search) == place and self.may_serve(run):
                    yield Twin(run, other.folder, other.folder.path.name)

    @cached_property
    def _own(self) -> dict[str, dict[str, RunRecord]]:
        own: dict[str, dict[str, RunRecord]] = defaultdict(dict)
        for run in self._records:
            own[address(run.key, run.seed, run.of_search)][run.id] = run
        return own

    @cached_property
    def _foreign(self) -> list[tuple[Neighbour, dict[str, list[str]]]]:
        return [(other, other.addresses(self._writing)) for other in self.neighbours]


def _has_ended_for_good(run: RunRecord) -> bool:
    """A failure that is not lasting, such as too little memory, need not come again."""
    if run.status == "pruned":
        return run.of_search
    return run.status == "done" or (run.status == "failed" and run.lasting)


def _worth(run: RunRecord) -> tuple[bool, bool, int, bool]:
    return run.status == "done", run.status == "failed", len(run.history), bool(run.scores)


def take_outcome(run: RunRecord, twin: Twin, outcome: RunRecord) -> None:
    """Give `run` the training of its twin, as far as `outcome` goes, and nothing of its tests."""
    source = twin.record
    run.status, run.cause, run.history = outcome.status, outcome.cause, outcome.history
    run.lasting = source.lasting and outcome.status == "failed"
    run.params, run.model_notes = source.params, source.model_notes
    run.environment, run.scores, run.tested, run.measured = source.environment, {}, {}, {}
    run.validated_by = source.validated_by
    run.compare_metrics(own_digests(run.config))
    run.copy_of = f"{twin.study}/{source.id}" if twin.study else source.id


def replayed(
    runs: list[RunRecord],
    twins: Mapping[int, Twin],
    reason_to_stop: Callable[[list[RunRecord]], str | None],
) -> dict[int, RunRecord] | None:
    """How a trial's runs end, by seed, if their twins' epochs come as a worker would report them.

    So a search does not depend on what is stored. `None` if the trial goes on where a twin was
    pruned.
    """
    runs = [run.model_copy() for run in runs]
    while unfinished := [run for run in runs if run.status == "running"]:
        epoch = 1 + min(len(run.history) for run in unfinished)
        for run in [run for run in unfinished if len(run.history) < epoch]:
            source = twins[run.seed].record
            run.history = source.history[:epoch]
            if source.status == "done" and epoch >= len(source.history):
                run.status = "done"
            elif epoch > len(source.history):
                if source.status == "pruned":
                    return None
                run.status, run.cause = source.status, source.cause
                break
        if reason := reason_to_stop(runs):
            for run in (run for run in runs if run.status == "running"):
                run.status, run.cause = "pruned", reason
    return {run.seed: run for run in runs}
