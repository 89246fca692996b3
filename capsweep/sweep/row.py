"""One variant as it now is, and which of its stored runs still apply to it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from capsweep.data.splits import Splits
from capsweep.errors import InputError
from capsweep.records.manifest import VariantEntry
from capsweep.records.record import RunRecord, Stage, run_key
from capsweep.study.schema import look_up
from capsweep.study.study import Variant

_CHANGED = "the study has changed"


@dataclass(eq=False)
class Row:
    """`records` are the runs that apply. The final runs of a trial that does not win are too."""

    variant: Variant
    entry: VariantEntry
    data: Mapping[str, Splits]
    records: list[RunRecord] = field(default_factory=list)
    retired: set[int] = field(default_factory=set)  # the numbers of superseded trials
    revision: int = 0
    looks: set[str] = field(default_factory=set)  # keys of winners that have seen the test set

    def new_record(
        self, stage: Stage, trial: int | None, seed: int, chosen: dict[str, Any]
    ) -> RunRecord:
        config = self.variant.config(chosen)
        run = RunRecord(
            variant=self.variant.name,
            stage=stage,
            trial=trial,
            seed=seed,
            config=config,
            chosen=chosen,
            data=self.data[config.data.split_key].fingerprint(config.data),
            inputs=self.entry.inputs(config),
            revision=self.revision,
            validated_by=self.entry.metrics,
        )
        if stage == "final":
            self.reinstate(run)
        return run

    def reinstate(self, final: RunRecord) -> None:
        """Make this one of the runs that the table's row is the mean of."""
        final.reinstate()
        final.edition = self.entry.edition
        final.looks = sorted(self.looks - {final.key}) if self.looks else []

    def keys(self, run: RunRecord) -> set[str]:
        """The key of one of this row's runs, and the key that it would have had in format 1."""
        inputs = {run.inputs, self._in_format_1.inputs(run.config)}
        return {run_key(run.config, run.data, one) for one in inputs}

    def can_rank(self, run: RunRecord) -> bool:
        """Whether a search's run has measured what this search optimises, with the same code."""
        if run.validated_by:
            (run := run.model_copy()).compare_metrics(self.entry.metrics)
        objective = self.variant.search.objective if self.variant.search else []
        return not (run.of_search and run.history) or run.metrics().keys() >= {*objective}

    def place(self, runs: Sequence[RunRecord]) -> RunRecord | None:
        """If these runs of one config apply, a new record of that config in this row."""
        first, search = runs[0], self.variant.search
        if (first.trial is None) != (search is None) or not all(map(self.can_rank, runs)):
            return None
        try:
            new = self.new_record("search", first.trial, first.seed, self._point(first))
        except InputError:  # not every point of a space is a valid config
            return None
        if not {run.key for run in runs} <= self.keys(new):
            return None
        if search and search.max_params and (first.params or 0) > search.max_params:
            return None
        if search and search.pruner == "none" and not search.max_hours:
            ends = {run.status for run in runs if run.of_search and not _is_cut_off(run)}
            if "pruned" in ends and "failed" not in ends:
                return None
        return new

    def sort(self, records: Iterable[RunRecord]) -> None:
        """Keep the variant's runs that apply, and supersede the others. Nothing is saved."""
        groups, keys = by_config(records), set()
        self.revision = max((n + 1 for trial, n in groups if trial is None), default=0)
        self.revision *= self.variant.search is None
        for (trial, revision), runs in reversed(groups.items()):
            new = self.place(runs)
            if new is None or new.key in keys:  # a trial that was pruned, and then made again
                self.retired |= {trial} if trial is not None else set()
                supersede(runs)
            else:
                keys.add(new.key)
                self.revision = revision
                for run in runs:  # its data may have moved, and its settings may now be searched
                    run.config, run.chosen, run.inputs = new.config, new.chosen, new.inputs
                    if run.of_search:
                        run.reinstate()
                    run.compare_metrics(self.entry.metrics)
                self.records += reversed(runs)
            self.note_looks(runs, runs[0].key)
        self.records.reverse()

    def note_looks(self, runs: Iterable[RunRecord], key: str) -> None:
        """Count what these runs of one config know. Looks at other test images do not count."""
        for run in runs:
            if run.tested.get("test", self._test_digest) == self._test_digest:
                self.looks |= {*run.looks, *[key] * bool(run.scores)}

    @cached_property
    def _test_digest(self) -> str:
        return self.data[self.variant.first_config().data.split_key].test_digests["test"]

    @cached_property
    def _in_format_1(self) -> VariantEntry:
        return self.entry.in_format_1()

    def _point(self, run: RunRecord) -> dict[str, Any]:
        """Where the run lies in the space, if it does. Its model may lack a searched setting."""
        settings, point = run.config.completed().flat() if self.variant.space else {}, {}
        for key, domain in self.variant.space.items():
            known = [run.chosen[key]] if key in run.chosen else []
            values = [*known, look_up(settings, key), domain.extremes()[0]]
            point[key] = next(value for value in values if value in domain)
        return point


def by_config(records: Iterable[RunRecord]) -> dict[tuple[int | None, int], list[RunRecord]]:
    """One variant's runs by trial and revision, in that order."""
    groups: dict[tuple[int | None, int], list[RunRecord]] = {}
    for run in sorted(records, key=lambda r: (r.trial or 0, r.revision, not r.of_search, r.seed)):
        groups.setdefault((run.trial, run.revision), []).append(run)
    return groups


def supersede(records: Iterable[RunRecord]) -> None:
    for run in records:
        run.supersede(_CHANGED)


def _is_cut_off(run: RunRecord) -> bool:
    return (run.before[1] if run.before else run.status) == "running"
