from types import SimpleNamespace

import pytest
import torch

from capsweep.devices import usable

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "sm_120", "compute_120"]


@pytest.mark.parametrize(
    ("machine", "said"),
    [
        ({}, None),
        ({"card": (8, 9)}, None),  # which runs the code for 8.6
        ({"card": (13, 0)}, None),  # which compiles the PTX
        ({"cuda": None, "hip": "6.4", "card": (9, 4)}, None),
        ({"card": (7, 0)}, "no kernels for the Card (compute capability 7.0); install"),
        ({"system": "Darwin", "cuda": None}, "a Mac's GPU"),
        ({"cuda": None}, "is a CPU build; install a CUDA build"),
        ({"card": None, "driver": None}, "no NVIDIA driver"),
        ({"card": None, "driver": (12, 4)}, "runs CUDA 12.4 at most"),
        ({"card": None, "visible": ""}, "CUDA_VISIBLE_DEVICES=''"),
        ({"card": None}, "nvidia-smi"),
    ],
)
def test_the_cause_is_named_with_its_fix(monkeypatch, machine, said):
    sound = {"system": "Linux", "cuda": "13.0", "hip": None, "driver": (13, 0), "card": (9, 0)}
    given = SimpleNamespace(**sound | machine)
    major, minor = given.card or (0, 0)
    card = SimpleNamespace(name="Card", major=major, minor=minor)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if "visible" in machine:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", given.visible)
    monkeypatch.setattr(usable.platform, "system", lambda: given.system)
    monkeypatch.setattr(usable, "driver_cuda", lambda: given.driver)
    monkeypatch.setattr(torch.version, "cuda", given.cuda)
    monkeypatch.setattr(torch.version, "hip", given.hip)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(given.card))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: card)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: CUDA_13)
    problem = usable.gpu_problem()
    assert said in problem if said else problem is None
