"""What a user's model or routing method defines is used, refused, or told to be unused."""

import functools

import pytest
import torch
from helpers import LINEAR, records
from own_models import Attention, Plain
from torch import nn

import capsweep
from capsweep.models import build
from capsweep.models.optional_methods import check_methods, find_method, unused_members
from capsweep.models.user_models import check_model_class

SMALL = {"channels": 1, "size": 20, "classes": 2, "widths": [4, 2, 2, 2]}


class Three(nn.Module):
    def forward(self):
        return 3


def model(**members):
    return type("Net", (Plain,), members)(1, 4, 2)


def holding(name, value):
    net = Plain(1, 4, 2)
    setattr(net, name, value)
    return net


@pytest.mark.parametrize("name", ["penalty", "kl", "kls"])
def test_a_method_is_found_however_it_is_bound(name):
    bound = [lambda self: 3, staticmethod(lambda: 3), classmethod(lambda kind: 3)]
    held = [lambda: 3, functools.partial(abs, -3), Three()]
    for net in (*(model(**{name: one}) for one in bound), *(holding(name, one) for one in held)):
        check_methods(net)
        check_methods(type(net))
        assert find_method(net, name)() == 3 and not list(unused_members(net))


@pytest.mark.parametrize(
    ("net", "said"),
    [
        (holding("loss", nn.CrossEntropyLoss()), "does not use Plain.loss"),
        (holding("loss", nn.functional.cross_entropy), "does not use Plain.loss"),
        (holding("kl", torch.ones(())), "does not use Plain.kl, as it is not a method kl()"),
        (model(penalty=property(lambda self: torch.ones(()))), "does not use Net.penalty"),
        (model(kl_divergence=lambda self: 1), "Net.kl_divergence is never called"),
        (model(recalibrat=lambda self, batches: 1), "one named recalibrate"),
        (model(sample_logits=lambda self, images: 1), "sample_logits(images, samples)"),
        (holding("penalty", 0.1), None),
        (model(kl=lambda self: 1, kl_loss=lambda self: 1, describe=lambda self: 1), None),
    ],
)
def test_a_member_that_is_not_used_is_told_and_stops_nothing(net, said):
    check_methods(net)
    assert [said in note for note in unused_members(net)] == [True] * bool(said)


class Careless(Attention):
    pose_size = 3
    input_nrom: bool = True
    activation_norm: bool = False

    def __init__(self, parts, parents, pose):
        super().__init__(parts, parents, pose)
        self.temperature = 2.0

    def penalty(self):
        return 1


class Misspelt(capsweep.models.Routing):
    def rout(self, parts, votes): ...


class OneArgument(capsweep.models.Routing):
    def route(self, votes): ...


def test_what_a_routing_method_defines_in_vain_is_told():
    assert not list(unused_members(build("own_models:Attention", **SMALL)))
    notes = set(unused_members(build(f"{__name__}:Careless", **SMALL)))
    told = {"Careless.pose_size", "Careless.input_nrom", "Careless.penalty", "model.temperature"}
    assert {note.split()[0] for note in notes} == told
    with pytest.raises(capsweep.InputError, match="is rout meant"):
        build(f"{__name__}:Misspelt", **SMALL)
    with pytest.raises(capsweep.InputError, match=r"should take \(self, parts, votes\)"):
        check_model_class(f"{__name__}:OneArgument")


def run(study_file, out, name):
    overrides = [f"model.name=own_models:{name}", "train.epochs=1", "seeds=2"]
    return capsweep.run(study_file(LINEAR), out, overrides=overrides, debug=True)


@pytest.mark.slow
def test_a_static_loss_is_used_and_a_misspelt_method_reaches_the_table(study_file, out, capsys):
    results = run(study_file, out, "StaticLoss")
    assert records(results.folder)[0].history[0]["loss"] == 7
    assert "StaticLoss.penalti is never called" in results.table.note[0]
    assert capsys.readouterr().err.count("Warning: StaticLoss.penalti") == 1


@pytest.mark.slow
def test_a_loss_with_other_arguments_is_refused_before_training(study_file, out):
    with pytest.raises(capsweep.InputError, match=r"WrongLoss.loss takes \(logits, labels\)"):
        run(study_file, out, "WrongLoss")
    assert not (out / "study").exists()
    results = run(study_file, out, "wrong_loss")
    assert "calls loss(logits, present, progress)" in results.problems[0]
    assert not any(record.history for record in records(results.folder))


def test_a_module_that_exits_on_import_is_named(tmp_path, monkeypatch):
    (tmp_path / "a_script.py").write_text("raise SystemExit(2)")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(capsweep.InputError, match="its module exits"):
        build("a_script:Net", channels=1, size=4, classes=2)
