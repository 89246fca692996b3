"""Which of a model's scores a row shows, which it lacks, and who else has seen its test set."""

from capsweep.planning.decisions import Pointers
from capsweep.planning.facts import Facts
from capsweep.planning.runs import Score, StoredRun
from capsweep.planning.spec import RowSpec


def fitting_scores(run: StoredRun, row: RowSpec, facts: Facts, test_set: str) -> list[Score]:
    scores = facts.scores_of(run)
    return [score for score in scores if score.test_set == test_set and row.asks_for(score)]


def shown_scores(run: StoredRun, row: RowSpec, facts: Facts) -> dict[str, float]:
    """Of two scores that fit, the first counts. Another device would round differently."""
    values: dict[str, float] = {}
    for test_set in row.tests:
        for score in reversed(fitting_scores(run, row, facts, test_set)):
            values |= score.values
    if "train_error" in values:  # a table shows it after the errors on the test sets
        values["train_error"] = values.pop("train_error")
    return values


def unscored_sets(run: StoredRun, row: RowSpec, facts: Facts) -> list[str]:
    """The test sets for which the run lacks a score, or sound predictions."""
    if not row.scores_tests:
        return []
    unscored = []
    for test_set in row.tests:
        scores = fitting_scores(run, row, facts, test_set)
        if not any(_has_its_predictions(score, row, facts) for score in scores):
            unscored.append(test_set)
    return unscored


def _has_its_predictions(score: Score, row: RowSpec, facts: Facts) -> bool:
    if score.attributes != row.attributes.get(score.test_set, ""):
        return False
    files = {(score.run, checksum) for checksum in score.predictions.values()}
    return not files & facts.lost_predictions


def earlier_winners(
    name: str, row: RowSpec, facts: Facts, current: tuple[int | None, int] | None, key: str
) -> set[str]:
    """The row's other configs that were scored on its test images. Each was a look at them.

    `current` is the trial and revision of the row's final runs, and `key` is theirs. A config that
    was trained again, after an edit to a file, counts again.
    """
    log = facts.log(name)
    images = row.tests.get("test")
    found = {winner.key for winner in log.earlier_winners if winner.images == images}
    found.discard(key)
    current_runs = set()
    if current is not None:
        current_runs = {pointer.run for pointer in log.final_runs.get(current, {}).values()}

    counted = {key}
    for group, pointers in log.final_runs.items():
        names = {pointer.run for pointer in pointers.values()}
        if names & current_runs or not _were_tested(pointers, images, facts):
            continue
        group_key = next(iter(pointers.values())).key
        found.add(f"{group_key}/{group}" if group_key in counted else group_key)
        counted.add(group_key)
    return found


def _were_tested(pointers: Pointers, images: str | None, facts: Facts) -> bool:
    for pointer in pointers.values():
        run = facts.run_of(pointer)
        scores = facts.scores_of(run) if run else []
        if any(score.test_set == "test" and score.images == images for score in scores):
            return True
    return False
