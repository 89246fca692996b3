"""An undeclared change to a shipped model's arithmetic fails here. `golden.py` has the cases."""

import typing

import golden
import pytest

from capsweep.models.catalog import MODELS
from capsweep.models.settings import CapsuleSettings, UncertainSettings
from capsweep.study.train_settings import TrainSettings

# Kernels, compilers and instruction sets were measured to differ by at most 1e-9.
TOLERANCE = 1e-7
RECORD = "Run `python scripts/record_golden.py`."
UNDECLARED = (
    "The numbers of this case have changed. If that was not meant, undo the change. If it was, "
    "declare it in capsweep/study/corrections.py, so that stored runs are retrained. " + RECORD
)


@pytest.mark.parametrize("case", golden.CASES)
def test_the_numbers_are_those_that_were_recorded(case):
    recorded = golden.recorded().get(case)
    assert recorded is not None, f"This case is new. {RECORD}"
    assert recorded["declared"] == golden.declared_changes(case), f"A change is new. {RECORD}"
    assert golden.measure(case) == pytest.approx(recorded["numbers"], rel=TOLERANCE), UNDECLARED


def values_used(key):
    return {golden.config_of(case).flat().get(key) for case in golden.CASES}


def test_every_model_and_stem_has_a_case():
    assert values_used("model.name") == set(MODELS)
    assert values_used("model.stem") >= {"conv", "fitted", "deep", "deeper", "strided"}


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        (UncertainSettings, "model.prior"),
        (CapsuleSettings, "model.loss"),
        (CapsuleSettings, "model.probabilities"),
        (TrainSettings, "train.optimizer"),
        (TrainSettings, "train.schedule"),
        (TrainSettings, "train.beta_schedule"),
    ],
)
def test_every_choice_has_a_case(settings, key):
    field = settings.model_fields[key.split(".")[1]]
    assert values_used(key) >= set(typing.get_args(field.annotation))
