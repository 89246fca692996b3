"""From the plan to the records that tables, the report and MLflow show."""

from capsweep.formatting import count
from capsweep.planning.facts import Facts
from capsweep.planning.plan import Plan, plan_and_decide
from capsweep.planning.runs import StoredRun
from capsweep.planning.scores import earlier_winners, shown_scores
from capsweep.planning.spec import RowSpec
from capsweep.planning.usage import Usage, usages
from capsweep.records.convergence import why_not_converged
from capsweep.records.manifest import Manifest
from capsweep.records.record import RunRecord, place_id


def all_records(manifest: Manifest, facts: Facts) -> list[RunRecord]:
    """By row, in the study's order; then search before final; then by trial and seed."""
    records = []
    for name, row in manifest.variants.items():
        plan, _ = plan_and_decide(name, row, facts)
        records += records_of(usages(name, row.search, plan, facts), row, facts)
    return records + dropped_records(manifest, facts)


def dropped_records(manifest: Manifest, facts: Facts) -> list[RunRecord]:
    """Of the rows that the study no longer has."""
    records = []
    for name in sorted(facts.logs.keys() - manifest.variants.keys()):
        records += records_of(usages(name, None, Plan(), facts), None, facts)
    return records


def records_of(used: list[Usage], row: RowSpec | None, facts: Facts) -> list[RunRecord]:
    def order(usage: Usage) -> tuple[int, ...]:
        place = usage.place
        return place.final, place.trial or 0, place.revision, place.seed

    return [_record(usage, row, facts) for usage in sorted(used, key=order)]


def _record(usage: Usage, row: RowSpec | None, facts: Facts) -> RunRecord:
    place, run = usage.place, usage.run
    record = RunRecord(
        variant=place.row,
        stage=usage.stage,
        trial=place.trial,
        revision=place.revision,
        seed=place.seed,
        was_final=place.final,
        run=run.name,
        config=usage.config,
        chosen=usage.chosen,
        data=run.data,
        status=usage.status,
        cause=usage.cause,
        params=run.params,
        environment=run.environment,
        started=run.started,
        updated=run.updated,
        copy_of=_source(usage),
        notes=[*run.notes, *run.model_notes],
    )
    record.history = run.history[: usage.epochs]  # pydantic would copy every line
    if row is None or usage.stage == "superseded":
        record.scores = _last_scores(run, facts)
        return record

    own = {name: digest for name, digest in run.metric_digests.items() if digest}
    record.outdated = [name for name, digest in own.items() if row.metrics.get(name) != digest]
    if place.final:
        record.scores = shown_scores(run, row, facts)
        record.majority_baselines = row.majority_baselines
        notes = [*_note_on_convergence(record), *row.notes, *record.notes]
        notes += _note_on_looks(usage, row, facts, record.scores)
        record.notes = list(dict.fromkeys(notes))
    return record


def _source(usage: Usage) -> str | None:
    if usage.run.source is not None:
        return usage.run.source
    return None if usage.run.place == usage.place else place_id(usage.run.place)


def _last_scores(run: StoredRun, facts: Facts) -> dict[str, float]:
    values: dict[str, float] = {}
    for score in facts.scores_of(run):
        values |= score.values
    return values


def _note_on_convergence(record: RunRecord) -> list[str]:
    if record.status != "done":
        return []
    train_error = record.scores.get("train_error")
    chance = record.majority_baselines.get("val")
    note = why_not_converged(record.history, record.config.train.epochs, train_error, chance)
    return [note] if note else []


def _note_on_looks(usage: Usage, row: RowSpec, facts: Facts, scores: dict[str, float]) -> list[str]:
    place = usage.place
    earlier = earlier_winners(place.row, row, facts, (place.trial, place.revision), usage.run.key)
    if not earlier:
        return []
    looks = count(len(earlier) + (1 if scores else 0), "look")
    others = count(len(earlier), "earlier winner" if usage.chosen else "earlier config")
    return [f"{looks} at the test set, counting {others} of this row"]
