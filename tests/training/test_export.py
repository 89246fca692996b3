"""`capsweep export`. Files are run by a process that cannot import capsweep."""

import json
import subprocess
import sys

import numpy as np
import pytest
import scipy.special
import torch
from cases import CAPSULES, CASES
from helpers import ROOT, command

import capsweep
from capsweep.data.splits import load_splits
from capsweep.evaluation.onnx_format import run_onnx, to_onnx
from capsweep.study.configs import make_config
from capsweep.training.run import Run, train

BATCHES = (1, 2, 37)
ALONE = f"""
import json, os, sys
sys.modules["capsweep"] = None
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np
for file in sys.argv[1:]:
    if file.endswith(".onnx"):
        import onnxruntime
        session = onnxruntime.InferenceSession(file)
        facts = session.get_modelmeta().custom_metadata_map
        run = lambda images: session.run(["logits"], dict(images=images))[0]
    else:
        import torch
        module = torch.export.load(file, extra_files=(facts := dict(classes=""))).module()
        run = lambda images: module(torch.from_numpy(images)).numpy()
    images = np.load(file + ".npy")
    logits = [run(images[:n]).tolist() for n in {BATCHES}]
    print(json.dumps([json.loads(facts["classes"]), *logits]))
"""
MORE = {
    "deep stem": {"name": "uncertain", "stem": "deep", "pose_norm": "by_type", **CAPSULES},
    "strided stem": {"name": "uncertain", "stem": "strided", "kernels": [3, 1], **CAPSULES},
    "own stem": {"name": "uncertain", "stem": "own_stems:pooling", "input_norm": True, **CAPSULES},
    "own model": {"name": "exported_models:Remembering"},
}
PREPARATIONS = [
    {"data.standardise": True, "data.resize": 6},
    {"data.standardise": "after_crop", "data.resize": 20},
    {},
]


def checkpoint(file, model, **more):
    settings = {"data.size": 17, "data.shift": 0, "data.train_size": 64, "train.batch_size": 32}
    settings |= {"train.epochs": 1, **{f"model.{key}": value for key, value in model.items()}}
    config = make_config(settings | more)
    file.write_bytes(train(config, 0, load_splits(config.data)).checkpoint().to_bytes())
    return file


def assert_files_match(capsys, models, folder, tolerance=1e-3):
    """`models` gives each file's checkpoint. The last image is blank, and the one before noise."""
    files, expected = [folder / name for name in models], []
    for file, path in zip(files, models.values(), strict=True):
        assert command(capsys, "export", path, file) == f"{file}\n"
        model = capsweep.load_model(path)
        images = torch.as_tensor(load_splits(model.config.data).val.batch(np.arange(37))[0]) / 255
        images[-2].uniform_(generator=torch.Generator().manual_seed(0))
        images[-1] = 0
        np.save(f"{file}.npy", images)
        expected.append(model(images).detach().numpy())
    done = subprocess.run([sys.executable, "-I", "-c", ALONE, *files], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    gaps = {}
    for file, logits, line in zip(files, expected, done.stdout.splitlines(), strict=True):
        classes, *batches = json.loads(line)
        assert classes == list("0123456789") and tuple(map(len, batches)) == BATCHES
        gaps[file.name] = np.abs(np.concatenate([logits[: len(b)] - b for b in batches])).max()
    print(gaps)
    assert all(gap < tolerance for gap in gaps.values()), gaps


@pytest.mark.slow
def test_files_give_the_logits_without_capsweep(tmp_path, capsys):
    shallow = {"name": "uncertain", "widths": [4, 2, 2], "depth": 1}
    capsules = checkpoint(tmp_path / "a.safetensors", shallow, **PREPARATIONS[1])
    own = checkpoint(tmp_path / "b.safetensors", MORE["own model"], **PREPARATIONS[0])
    models = {"new/capsules.onnx": capsules, "own.pt2": own, "own.onnx": own}
    assert_files_match(capsys, models, tmp_path)


@pytest.mark.long
def test_files_of_models_that_move_their_images_do(tmp_path, capsys):
    models = {}
    for model in ({"name": "generative", "canonicalise": True}, {"name": "vae", "centre": True}):
        path = checkpoint(tmp_path / f"{model['name']}.safetensors", model)
        models |= {f"{model['name']}{suffix}": path for suffix in (".onnx", ".pt2")}
    assert_files_match(capsys, models, tmp_path, tolerance=1e-2)  # a probe's logits reach 60


@pytest.mark.long
def test_files_of_models_for_rectangles_do(tmp_path, capsys):
    resnet = {"name": "timm:resnet18.a1_in1k"}
    chosen = [CASES["dirichlet"], CASES["em_authors"], CASES["efficient_capsnet"], resnet]
    models = {}
    for number, model in enumerate(chosen):
        path = checkpoint(tmp_path / f"{number}.safetensors", model, **{"data.size": [26, 18]})
        models |= {f"{number}.onnx": path, f"{number}.pt2": path}
    assert_files_match(capsys, models, tmp_path)


@pytest.mark.long
def test_files_of_every_supervised_model_do(tmp_path, capsys):
    models = {}
    for number, (name, model) in enumerate((CASES | MORE).items()):
        more = {"data.train_size": 640, "train.epochs": 2, **PREPARATIONS[1 + number % 2]}
        path = checkpoint(tmp_path / f"{name}.safetensors", model, **more)
        models |= {f"{name}.onnx": path, f"{name}.pt2": path}
    assert_files_match(capsys, models, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "suffix", "said"),
    [
        ("Branching", ".pt2", "data-dependent"),
        ("Looping", ".pt2", "batch"),
        ("Noisy", ".pt2", "logits would be off by"),
        ("Bessel", ".onnx", "A .pt2 file can hold"),
    ],
)
def test_what_cannot_be_exported_is_refused_and_the_old_file_stays(
    tmp_path, capsys, monkeypatch, kind, suffix, said
):
    monkeypatch.setattr(Run, "_known_answer", lambda _: None)  # as a72b104 stored any model
    path = checkpoint(tmp_path / "model.safetensors", {"name": f"exported_models:{kind}"})
    file = tmp_path / f"model{suffix}"
    file.write_text("earlier")
    error = command(capsys, "export", path, file, status=2, stream="err")
    assert error.startswith(f"error: cannot export the model exported_models:{kind}")
    assert said in error and error.count("\n") == 1 and file.read_text() == "earlier"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["{study}", "a.pt"], "should end in .onnx or .pt2"),
        (["a.onnx", "{study}"], "the model comes first"),
        (["nowhere", "a.onnx"], "nowhere does not exist"),
        (["{study}", "{study}/runs.csv/a.onnx"], "lies under a file"),
        (["{study}/runs.csv", "a.onnx"], "not a capsweep checkpoint"),
        (["{study}", "a.onnx", "--seed", "7"], "no model with the seed 7; it has 0\n"),
        (["{study}", "a.onnx", "--variant", "fromat-1"], "Did you mean format-1?"),
    ],
)
def test_bad_arguments(tmp_path, monkeypatch, capsys, arguments, said):
    monkeypatch.chdir(tmp_path)
    words = [word.format(study=ROOT / "tests" / "stored" / "format-1") for word in arguments]
    assert said in command(capsys, "export", *words, status=2, stream="err")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_operations_written_for_onnx_keep_their_precision():
    class Operations(torch.nn.Module):
        def forward(self, images):
            index = torch.arange(images.shape[1]) % 3
            sums = torch.zeros_like(images).index_add(1, index, images, alpha=2)
            log_sigmoid = torch.nn.functional.logsigmoid(images)
            return torch.stack([images.sigmoid(), log_sigmoid, images.abs().digamma(), sums])

    x = torch.tensor([[-80, -20, -3, -0.5, 1e-3, 1, 9, 60], [-200, 1e4, 2, 3, 4, 5, 6, 7]])
    batch = {"images": {0: torch.export.Dim("batch")}}
    program = torch.export.export(Operations(), (x,), dynamic_shapes=batch)
    found = run_onnx(to_onnx(program, {}))(x)
    torch.testing.assert_close(found, Operations()(x), rtol=1e-5, atol=1e-30)
    assert found[2].numpy() == pytest.approx(scipy.special.digamma(x.abs().numpy()), rel=1e-5)
