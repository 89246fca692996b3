"""A user's model is refused before training if its saved copy would not give the table's number."""

import itertools

import pytest

import capsweep
from capsweep import InputError
from capsweep.study.loading import load_study
from capsweep.sweep.loading import load_rows

CODE = """\
import os
import torch
from torch import nn
from torch.nn import functional as F
{top}

class Net(nn.Module):
    def __init__(self, channels, size, classes):
        super().__init__()
        self.head = nn.Linear(64, classes)
        {layers}

    def forward(self, images):
        x = images.flatten(1)
        {forward}
"""
NUMBERS = itertools.count()
HIDDEN = "self.hidden = [nn.Linear(64, 64)]"
REFUSED = [
    (HIDDEN, "return self.head(self.hidden[0](x))", "neither trained nor saved, in hidden"),
    (
        "self.by = {'a': nn.Linear(64, 64)}; nn.init.zeros_(self.head.weight)",
        "return self.head(self.by['a'](x))",
        "neither trained nor saved, in by",
    ),
    ("self.mix = torch.randn(64, 64)", "return self.head(x @ self.mix)", "since mix is not saved"),
    (
        "self.register_buffer('mix', torch.randn(64), persistent=False)",
        "return self.head(x * self.mix)",
        "since mix is not saved",
    ),
    (
        "self.mean = torch.zeros(64)",
        "self.mean = x.mean(0) if self.training else self.mean; return self.head(x - self.mean)",
        "since mean is not saved",
    ),
    (
        "self.late = None",
        "self.late = self.late or nn.Linear(64, 64); return self.head(self.late(x))",
        "cannot be saved and loaded again",
    ),
    ("", "return self.head(x @ MIX)", "uses MIX, which is drawn anew"),
    ("", "return self.head(F.dropout(x))", "other logits each time"),
    ("", "return self.head(x - x.mean(0))", "depend on the rest of its batch"),
    ("", "return self.head(x).softmax(1)", "returns probabilities.* the last softmax"),
    ("", "return self.head(x).softmax(1) if self.training else self.head(x)", "probabilities"),
    ("", "return self.head(x).sigmoid()", "returns probabilities.* the last sigmoid"),
]
ACCEPTED = [
    ("", "return self.head(F.dropout(x, training=self.training)).log_softmax(1)"),
    ("self.norm = nn.BatchNorm1d(64); self.all = [self.norm]", "return self.head(self.all[0](x))"),
    ("self.first = nn.LazyLinear(64)", "self.seen = x; return self.head(self.first(x * RAMP))"),
    ("", "return self.head(x + torch.zeros(64, requires_grad=True))"),
    ("", "os.kill(os.getpid(), 9)"),  # that is for its run to tell
]


def checked(study_file, layers, forward, section="model: {name: '%s:Net'}"):
    name = f"reloading_{next(NUMBERS)}"
    path = study_file(f"data: {{name: digits, size: 8}}\n{section % name}")
    top = "MIX = torch.randn(64, 64)" if "MIX" in forward else "RAMP = torch.arange(64.0)"
    path.with_name(f"{name}.py").write_text(CODE.format(top=top, layers=layers, forward=forward))
    return load_rows(load_study(path), None, test=True)[1]


@pytest.mark.parametrize(("layers", "forward", "cause"), REFUSED, ids=[one[2] for one in REFUSED])
def test_the_cause_is_named(study_file, layers, forward, cause):
    with pytest.raises(InputError, match=cause):
        checked(study_file, layers, forward)


@pytest.mark.parametrize(("layers", "forward"), ACCEPTED)
def test_a_sound_model_goes_on(study_file, layers, forward):
    assert checked(study_file, layers, forward)


@pytest.mark.slow
def test_a_number_that_changes_late_in_training_fails_the_run(study_file, out):
    path = study_file("data: {name: digits, size: 8}\nmodel: 'counting:Net'\ntrain: {epochs: 1}")
    forward = "self.steps += self.training; return self.head(x) * (1 if self.steps < 5 else -1)"
    code = CODE.format(top="", layers="self.steps = 0", forward=forward)
    path.with_name("counting.py").write_text(code)
    results = capsweep.run(path, out, overrides=["seeds=1"], debug=True)
    assert "since steps is not saved" in results.problems[0] and list(results.table.n) == [0]


def test_a_stem_is_checked_too(study_file):
    path = study_file("model: {stem: 'listed_stem:Stem', widths: [4, 2, 2, 2]}")
    path.with_name("listed_stem.py").write_text(
        "from torch import nn\nclass Stem(nn.Module):\n"
        "    def __init__(self):\n        super().__init__()\n"
        "        self.convs = [nn.Conv2d(1, 4, 5, 2)]\n"
        "    def forward(self, images):\n        return self.convs[0](images)\n"
    )
    with pytest.raises(InputError, match=r"neither trained nor saved, in primary\.stem\.convs"):
        load_rows(load_study(path), None, test=True)
