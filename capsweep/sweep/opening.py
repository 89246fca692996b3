"""Opening a study: its folder's facts, read against the study as it now is.

`run`, `--dry-run` and `eval` all start here. Nothing is written until `save`.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from capsweep import reads
from capsweep.data.splits import Splits
from capsweep.files import write_atomically
from capsweep.formatting import count, listed
from capsweep.metrics import OF_THE_POSITIVE
from capsweep.planning import admission, budget, retries
from capsweep.planning.admission import Origin
from capsweep.planning.decisions import BestKnown
from capsweep.planning.facts import Fact, Facts
from capsweep.planning.plan import plan
from capsweep.planning.runs import Place
from capsweep.planning.spec import RowSpec
from capsweep.planning.trials import Trial
from capsweep.planning.usage import usages
from capsweep.reads.copies import copy_holding
from capsweep.records import migrate
from capsweep.records.code_copy import CodeCopy
from capsweep.records.folder import StudyFolder
from capsweep.records.manifest import Manifest
from capsweep.study import corrections
from capsweep.study.own_metrics import metric_sources
from capsweep.study.schema import Config
from capsweep.study.search_settings import SearchSettings
from capsweep.study.study import Study, Variant
from capsweep.study.yaml_files import to_yaml
from capsweep.sweep import losses
from capsweep.sweep.best_known import best_known
from capsweep.sweep.borrowing import Borrower
from capsweep.sweep.changes import changes_between
from capsweep.sweep.lacking import check_has_its_files
from capsweep.sweep.ledger import Ledger
from capsweep.sweep.specs import manifest_of, space_of

if TYPE_CHECKING:
    from capsweep.search.asking import Asker
    from capsweep.search.sampler import Proposer

_SAMPLING_RULES = ("sampler", "sampler_seed", "objective", "pruner")


class OpenStudy:
    """`study` also has the seeds and trials that the folder holds beyond those that were asked."""

    def __init__(
        self,
        study: Study,
        rows: dict[str, RowSpec],
        data: Mapping[str, Splits],
        folder: StudyFolder,
        fresh: bool = False,
    ) -> None:
        self.data = data
        self.folder = folder
        self.manifest = manifest_of(study, rows)
        self.manifest.fresh = fresh
        self.spaces = {v.name: space_of(v, rows[v.name], data) for v in study.variants if v.search}
        present = migrate.Present(study, data, rows)

        self._earlier: Manifest | None = None
        self._stored: list[Fact] = []
        if folder.exists() and not fresh:
            self._earlier, self._stored = folder.read(_pass_over, present)
            self._continue(self._earlier)
        self.ledger = Ledger(self.manifest, Facts(self._stored), _roots(study))
        self.borrower = Borrower(self.ledger, folder, present)
        self.earlier_stages = self._stages_as_stored()
        if self._earlier is not None:
            check_has_its_files(study, self._earlier)

        self._admit_earlier_trials()
        for variant in study.variants:
            if self._is_about_to_begin(variant.name):
                self._note_the_best_known(variant)
        self.changes = changes_between(self._earlier, self.manifest) if self._earlier else []
        losses.note_lost_files(self.ledger, folder)
        self.study = replace(study, variants=tuple(map(self._covering, study.variants)))
        self.ledger.plan_anew()

    def reopen_failures(self) -> None:
        """They stay failures on disk until their work starts."""
        for name, row in self.manifest.variants.items():
            self.ledger.facts.add_all(retries.reopened_runs(row, self.ledger.plan(name)))
        self.ledger.plan_anew()

    def asker(self, variant: Variant) -> "Asker":
        from capsweep.search.asking import Asker  # a finished search needs no SciPy

        row = self.manifest.variants[variant.name]
        return Asker(variant, row, self.spaces[variant.name], self._params_of)

    def proposer(self, variant: Variant) -> "Proposer":
        from capsweep.search.sampler import Proposer  # nor Optuna

        return Proposer(variant, self._params_of)

    def save(self) -> None:
        """A kill at any point leaves a folder that opens, as the earlier study or as this one."""
        folder = self.folder
        folder.check_fits(self.manifest.name)
        self._copy_the_code()
        if self._earlier is None:
            folder.save_manifest(self.manifest)
            folder.files.write_log([])
        elif migrate.is_needed(folder.manifest()):
            migrate.upgrade(folder.state, self._stored)
            folder.save_manifest(self._earlier)
        migrate.put_old_files_aside(folder.state)
        self.ledger.save_to(folder)
        if self.changes:
            (folder.path / "best.yaml").unlink(missing_ok=True)
        folder.save_manifest(self.manifest)
        tree = self.study.to_tree()
        if self.manifest.model_folders:
            tree["model_folders"] = self.manifest.model_folders
        write_atomically(folder.path / "study.yaml", to_yaml(tree))

    def news(self) -> Iterator[str]:
        """For the user; none if the study is as it was."""
        copies = {copy_holding(sources.root) for sources in self.study.own_sources()}
        for copy in sorted(filter(None, copies)):
            yield f"The study's code comes from its copy in {copy}"
        if self.changes:
            yield f"The study has changed: {listed(self.changes)}"
        yield from self._corrections_that_cost_runs()
        stages = {record.place: record.stage for record in self.ledger.records()}
        gone = back = 0
        for place, earlier in self.earlier_stages.items():
            is_superseded = stages.get(place) == "superseded"
            if is_superseded and earlier != "superseded":
                gone += 1
            if earlier == "superseded" and not is_superseded:
                back += 1
        if gone:
            yield (
                f"Superseded: {count(gone, 'run')}. Superseded runs are kept, and come back if "
                "the study changes back"
            )
        if back:
            yield f"No longer superseded: {count(back, 'run')}"
        unnamed = self._scores_no_longer_named()
        if unnamed:
            yield (
                f"The table leaves out {listed(unnamed)}, which the study no longer names under "
                "data.tests or metrics. The scores are kept"
            )
        full: dict[str, list[str]] = {}
        for name in self.spaces:
            limit = self._limit_reached_in_a_new_space(name)
            if limit:
                full.setdefault(limit, []).append(name)
        for limit, names in full.items():
            yield (
                f"The trials of {listed(names)} are kept, and already fill the budget. Raise "
                f"{limit} for new ones in the new space"
            )
        searching = [name for name in self.spaces if self.ledger.plan(name).new_trials]
        yield from lines_on_searches({name: self.manifest.variants[name] for name in searching})

    def _copy_the_code(self) -> None:
        read: dict[str, str] = {}
        for variant in self.study.variants:
            read |= self.manifest.variants[variant.name].read
            for sources in metric_sources(variant.first_config()).values():
                read |= reads.files_read(sources.path, sources.root)
        copy = CodeCopy(self.folder.path, self.study.own_sources(), read)
        copy.write(self._earlier.model_folders if self._earlier else [])
        self.manifest.model_folders = copy.model_folders()
        self.ledger.on_new_files = copy.add

    def _params_of(self, config: Config) -> int:
        from capsweep.training.run import count_params  # the driver needs no torch otherwise

        data = self.data[config.data.split_key]
        return count_params(config, data.channels, len(data.classes))

    def _continue(self, earlier: Manifest) -> None:
        """Make the manifest that of the same study."""
        manifest = self.manifest
        manifest.id = earlier.id
        manifest.created = earlier.created
        manifest.fresh = earlier.fresh
        manifest.began_in = earlier.began_in
        for name, row in (earlier.dropped | earlier.variants).items():
            if name not in manifest.variants:
                manifest.dropped[name] = row

    def _stages_as_stored(self) -> dict[Place, str]:
        facts = self.ledger.facts
        stages: dict[Place, str] = {}
        for log in facts.logs.values():
            stages |= {pointer.place: "superseded" for pointer in log.pointers()}
        if self._earlier is None:
            return stages
        for name, row in self._earlier.variants.items():
            for usage in usages(name, row.search, plan(name, row, facts), facts):
                stages[usage.place] = usage.stage
                if usage.stage != "superseded":  # the manifest lacks what was first read after it
                    row.read = usage.run.read | row.read
        return stages

    def _admit_earlier_trials(self) -> None:
        """A row's own come first, so that it takes from other rows only what it lacks."""
        facts = self.ledger.facts
        self.ledger.add(*admission.lost_decisions(facts))
        for run in facts.runs.values():
            self.ledger.check_files(run.read)
        for space in self.spaces.values():
            self.ledger.add(*admission.own_trials(space, facts))
        for name in self.manifest.variants:
            self._inherit(name)

    def _inherit(self, name: str) -> None:
        """Until its search has ended, a row takes over from the rows that it stems from."""
        row = self.manifest.variants[name]
        facts = self.ledger.facts
        so_far = plan(name, row, facts)
        has_final_runs = so_far.finals and any(slot.name for slot in so_far.finals.slots)
        is_full = not so_far.new_trials if row.budget else len(so_far.trials) >= row.most_trials
        if has_final_runs and is_full:
            return
        # Under `curves` it takes trials only at its start, or a kill would change its choices.
        takes_trials = self._is_about_to_begin(name) if row.by_curves else name in self.spaces
        for origin in self._origins(name, row):
            trials = []
            if takes_trials and origin.row.search:
                trials = admission.inherited_trials(self.spaces[name], row, facts, origin)
            if trials or origin.row.lineage == row.lineage:
                self.ledger.add(*trials, *admission.inherited_winners(name, row, facts, origin))

    def _is_about_to_begin(self, name: str) -> bool:
        """Whether the row is searched by `curves`, and this version of it is new."""
        row = self.manifest.variants[name]
        return row.by_curves and row.version not in self.ledger.facts.log(name).best_known

    def _note_the_best_known(self, variant: Variant) -> None:
        row = self.manifest.variants[variant.name]
        splits = self.data[variant.first_config().data.split_key]
        runs = [*self.ledger.facts.runs.values(), *self.borrower.runs_on(row)]
        chosen = best_known(variant, row, splits, runs)
        self.ledger.add(BestKnown(row=variant.name, version=row.version, chosen=chosen))

    def _origins(self, name: str, row: RowSpec) -> Iterator[Origin]:
        """A dropped row goes to the row of its lineage, or else to any that samples as it did."""
        facts = self.ledger.facts
        lineages = {other.lineage for other in self.manifest.variants.values()}
        for other, dropped in self.manifest.dropped.items():
            is_free = dropped.lineage not in lineages and _sampling(dropped) == _sampling(row)
            if is_free or dropped.lineage == row.lineage:
                yield Origin(other, dropped, facts)
        for other, sibling in self.manifest.variants.items():
            if sibling.lineage == row.lineage and other != name:
                yield Origin(other, sibling, facts)
        yield from self.borrower.origins(row)

    def _covering(self, variant: Variant) -> Variant:
        """With the seeds, trials and training that the row already has, for `study.yaml`."""
        so_far = self.ledger.plan(variant.name)
        covering = variant
        if so_far.finals is not None:
            seeds = tuple(slot.place.seed for slot in so_far.finals.slots)
            covering = replace(covering, seeds=seeds)
        if variant.search is not None:
            covering = replace(covering, search=_with_room_for(so_far.trials, variant.search))
        if covering != variant:
            self.manifest.variants[variant.name].settings = covering.to_tree()
        return covering

    def _corrections_that_cost_runs(self) -> Iterator[str]:
        lacking = set()
        for run in self.ledger.facts.runs.values():
            row = run.place.row
            has_work = row in self.manifest.variants and not self.ledger.plan(row).is_empty
            if has_work and run.lacks_a_correction:
                lacking |= set(corrections.applying(run.config)) - set(run.corrections)
        for correction in corrections.CORRECTIONS:
            if correction.name in lacking:
                yield f"Runs from before a correction are trained again. {correction.what}"

    def _scores_no_longer_named(self) -> list[str]:
        """Such as those that `capsweep eval` added, when the user's own file is run again."""
        names: set[str] = set()
        for name, row in self.manifest.variants.items():
            if self._earlier is not None and name in self._earlier.variants:
                earlier = self._earlier.variants[name]
                names |= earlier.tests.keys() - row.tests.keys()
                names |= earlier.metrics.keys() - row.metrics.keys() - set(OF_THE_POSITIVE)
        return sorted(names)

    def _limit_reached_in_a_new_space(self, name: str) -> str | None:
        if self._earlier is None or name not in self._earlier.variants:
            return None
        row = self.manifest.variants[name]
        was = self._earlier.variants[name].settings.get("search", {}).get("space")
        if was == row.settings["search"]["space"]:
            return None
        variant = next(variant for variant in self.study.variants if variant.name == name)
        assert variant.search is not None
        trials = self.ledger.plan(name).trials
        if len(trials) >= variant.space_size:
            return None
        if len(trials) >= row.most_trials:
            return "search.trials"
        if row.budget and budget.spent(trials) + len(variant.search.trial_seeds) > row.budget:
            return "search.budget"
        return None


def lines_on_searches(rows: Mapping[str, RowSpec]) -> Iterator[str]:
    """What the user may not expect of these rows' searches. Each is said once for all rows."""
    outside: dict[str, list[str]] = {}
    for name, row in rows.items():
        if row.by_curves and row.own_outside:
            outside.setdefault(listed(row.own_outside), []).append(name)
    for keys, names in outside.items():
        yield (
            f"The own config of {listed(names)} lies outside the space in {keys}, so the search "
            "starts from the nearest one inside"
        )


def _with_room_for(trials: Sequence[Trial], search: SearchSettings) -> SearchSettings:
    limits: dict[str, float] = {}
    if len(trials) > (search.most_trials or math.inf):
        limits["trials"] = len(trials)
    spent = round(budget.spent(trials), 6)
    if search.whole_runs and (limits or spent > search.whole_runs):
        limits["budget"] = max(spent, search.whole_runs)
    return search.model_copy(update=limits)


def _roots(study: Study) -> dict[str, Path]:
    roots: dict[str, Path] = {}
    for variant in study.variants:
        roots |= {path: sources.root for path, sources in variant.own_code().items()}
    return roots


def _sampling(row: RowSpec) -> list[object]:
    return [row.settings.get("search", {}).get(rule) for rule in _SAMPLING_RULES]


def _pass_over(_: Path) -> None:
    """What is damaged is a missing fact."""
