"""The plan under edits and kills, with no disk and no training."""

import random
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import pytest
from paper_lab import HELPER, RATES, Asked, Killed, PaperLab, error_of, row_of

from capsweep.planning.facts import Facts
from capsweep.planning.plan import plan
from capsweep.planning.runs import StoredRun
from capsweep.planning.spec import CLASS_NAMES
from capsweep.planning.usage import usages
from capsweep.study import corrections

EDITS = {
    "name": ["row", "renamed"],
    "rates": [RATES, RATES[:3], RATES[2:], ()],
    "beta": [1.0, 2.0],
    "seeds": [1, 2],
    "trials": [2, 3],
    "finalists": [1, 2],
    "trial_seeds": [1, 2],
    "pruner": ["asha", "none"],
    "code": ["code", "edited code"],
    "helper": ["helper", "edited helper"],
    "classes": ["classes", "renamed classes"],
    "images": ["images", "other images"],
    "test": [True, False],
}


def sometimes_diverging(key, helper, seed, epoch):
    error = error_of(key, helper, seed, epoch)
    return None if error > 96 else error


def check_the_row(lab):
    """It has just what the study now asks for, trained with the files as they now are."""
    asked, answer = lab.asked, lab.plan
    assert len(answer.trials) >= min(asked.trials, len(asked.rates))
    assert len({trial.proposal.key for trial in answer.trials}) == len(answer.trials)
    for trial in answer.trials:
        assert trial.proposal.chosen["train.lr"] in asked.rates and trial.status != "running"
    finals = []
    for stage, key, seed, status, curve, scores in lab.table():
        assert key.endswith(f"/{asked.beta}/{asked.epochs}/{asked.code}") and status != "running"
        assert curve == [error_of(key, asked.helper, seed, n + 1) for n in range(len(curve))]
        right = {"test_error": error_of(key + asked.images, asked.helper, seed, 0)}
        if stage == "search" or status == "failed":
            assert not scores
        else:
            assert scores == right or (not scores and not asked.test)
        if stage == "final":
            finals.append((key, seed))
    if answer.finals is None:
        assert all(trial.status != "done" for trial in answer.trials)
        return
    if asked.rates:
        won = lab.facts.log(asked.name).winners[-1]
        assert won.trial == answer.finals.trial
        assert won.among == [trial.number for trial in answer.trials if trial.status != "failed"]
    assert {key for key, _ in finals} == {answer.finals.key}
    assert {seed for _, seed in finals} >= set(range(asked.seeds))
    assert {slot.run.read[CLASS_NAMES] for slot in answer.finals.slots} == {asked.classes}


def check_the_facts(lab):
    """No epoch was trained twice, and no run was written again after its end."""
    assert len(set(lab.trained)) == len(lab.trained)
    ended = set()
    for fact in lab.written:
        if isinstance(fact, StoredRun):
            assert fact.name not in ended
            if fact.status != "running":
                ended.add(fact.name)


def follow_a_sequence(number):
    """Two labs get the same edits. One is killed and started again, and must end as the other."""
    rng = random.Random(number)
    calm, killed = PaperLab(sometimes_diverging), PaperLab(sometimes_diverging)
    asked = Asked()
    for _ in range(4):
        keys = rng.sample(sorted(EDITS), rng.randint(1, 3))
        asked = replace(asked, **{key: rng.choice(EDITS[key]) for key in keys})
        if rng.random() < 0.2:  # the user stops this version early, and edits again
            for lab in (calm, killed):
                lab.writes_left = number % 20 + 1
                with suppress(Killed):
                    lab.run(asked)
            continue
        for _ in range(2):
            killed.writes_left = rng.randint(1, 15)
            with suppress(Killed):
                killed.run(asked)
        for lab in (calm, killed):
            lab.writes_left = -1
            lab.run(asked)
        check_the_row(calm)
        assert killed.table() == calm.table()
        assert plan(asked.name, calm.row, Facts(calm.written)) == calm.plan
    check_the_facts(calm)
    check_the_facts(killed)


def test_some_sequences_of_edits_and_kills():
    for number in range(40):
        follow_a_sequence(number)


@pytest.mark.slow
def test_2000_sequences_of_edits_and_kills():
    for number in range(40, 2040):
        follow_a_sequence(number)


def stages(lab):
    used = usages(lab.asked.name, lab.row.search, lab.plan, lab.facts)
    return {one.chosen["train.lr"]: one.stage for one in used if not one.place.final}


def test_a_range_that_is_narrowed_and_widened_again():
    lab, wide = PaperLab(), Asked(trials=3, pruner="none")
    lab.run(wide)
    first = set(stages(lab))
    outside = max(first)

    lab.run(replace(wide, rates=tuple(rate for rate in RATES if rate != outside)))
    (newcomer,) = stages(lab).keys() - first
    assert stages(lab)[outside] == "superseded" and len(lab.plan.trials) == 3

    epochs = len(lab.trained)
    lab.run(wide)
    assert stages(lab) == dict.fromkeys({*first, newcomer}, "search")
    assert len(lab.trained) == epochs


@pytest.mark.parametrize("rates", [RATES, ()])
@pytest.mark.parametrize("edit", ["code", "helper", "classes", "images", "beta"])
def test_an_edit_gives_what_a_new_folder_gives_and_undoing_it_trains_nothing(edit, rates):
    before = Asked(rates=rates, finalists=2, seeds=2, epochs=4)
    after = replace(before, **{edit: EDITS[edit][1]})
    lab, new = PaperLab(), PaperLab()
    lab.run(before)
    table = lab.table()
    lab.run(after)
    new.run(after)
    assert lab.table() == new.table()

    epochs = len(lab.trained)
    lab.run(before)
    assert lab.table() == table and len(lab.trained) == epochs


def test_renamed_classes_cost_only_the_final_runs():
    lab = PaperLab()
    lab.run(Asked())
    epochs = len(lab.trained)
    lab.run(Asked(classes="renamed"))
    assert [address.final for address, *_ in lab.trained[epochs:]] == [True, True]


def test_a_trial_proposed_from_stale_results_goes_with_them():
    lab = PaperLab(writes_left=8)
    with pytest.raises(Killed):
        lab.run(Asked())
    assert lab.written[-1].read == {HELPER: "helper"}  # a proposal, with no run yet
    assert [trial.number for trial in lab.run(Asked(helper="edited")).trials] == [2, 3, 4]


def test_a_correction_retrains_just_the_runs_that_it_touches(monkeypatch):
    lab = PaperLab()
    rows = [Asked(name="touched", rates=(), beta=2.0), Asked(name="other", rates=())]
    for asked in rows:
        lab.run(asked)
    entry = corrections.Correction("beta", "", lambda config: config.train.beta == 2)
    monkeypatch.setattr(corrections, "CORRECTIONS", (entry,))

    facts = Facts(replace(fact) for fact in lab.written)  # as a later release reads them
    touched, other = (plan(asked.name, row_of(asked), facts) for asked in rows)
    assert other.is_empty and touched.remaining.final_runs == 1
    assert [one.stage for one in usages("touched", None, touched, facts)] == ["superseded"]


def test_planning_imports_no_heavy_library():
    program = (
        "import sys, capsweep.planning.admission, capsweep.planning.usage\n"
        "assert not {'torch', 'ray', 'optuna', 'mlflow', 'pandas'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_lost_run_of_a_trial_is_all_that_remains():
    lab, asked = PaperLab(), Asked(finalists=2)
    lost = lab.run(asked).trials[0].runs[1_000_000].name
    facts = Facts(fact for fact in lab.written if getattr(fact, "name", "") != lost)
    assert plan("row", lab.row, facts).remaining.runs(lab.row.search) == 1
