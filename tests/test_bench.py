"""The benchmark's part `features`."""

import json

import pytest
import torch

import capsweep
from capsweep.bench import example, feature, plain, suite
from capsweep.bench.feature import Feature, measure
from capsweep.bench.plain_images import files_in
from capsweep.bench.text import format_benchmarks

TINY = example.Size(12, 3, 2, ".png", {"train": 64, "val": 4, "test": 4})


def test_a_ratio_is_of_medians_and_leaves_out_the_reset(monkeypatch):
    clock = [0.0]

    def taking(*seconds):
        each = iter(seconds)
        return lambda: clock.append(clock[-1] + next(each))

    monkeypatch.setattr(feature.time, "perf_counter", lambda: clock[-1])
    work, floor, reset = taking(1, 0.5, 0.25), taking(0.125, 0.125, 0.5), taking(9, 9, 9)
    row = measure(Feature("name", "input", work, floor, "floor", reset))
    assert (row["seconds"], row["floor_seconds"], row["ratio"], row["rounds"]) == (0.5, 0.125, 4, 3)


def test_the_floor_computes_the_logits_of_the_loaded_model(tmp_path):
    made = example.Example(tmp_path, TINY)
    images, labels = plain.read(files_in(made.images / "test"))
    floor = plain.logits(plain.network(made.checkpoint).folded(), images)
    assert labels.tolist() == [0, 0, 1, 1]
    ours = capsweep.load_model(made.checkpoint)(images)
    torch.testing.assert_close(floor, ours, rtol=1e-3, atol=1e-3)


def test_chosen_features_are_timed_on_both_inputs_and_leave_no_cache(monkeypatch):
    monkeypatch.setattr(example, "SMALL", TINY)
    monkeypatch.setattr(example, "LARGE", example.Size(14, 1, 2, ".jpg", TINY.images))
    monkeypatch.setattr(feature, "_LONG_SECONDS", 0)
    cached, load_splits = [], example.load_splits

    def noting_the_cache(settings):  # other tests write to it meanwhile
        splits = load_splits(settings)
        cached.append(splits.train.pixels.maker.path.parent)
        assert cached[-1].exists()
        return splits

    monkeypatch.setattr(example, "load_splits", noting_the_cache)
    metrics = json.loads(json.dumps(suite.run_benchmarks("cpu", 2, features=["evaluate"])))
    inputs = [row["input"] for row in metrics["features"]]
    assert inputs == ["72 of 12×12×3, 2 classes", "72 of 14×14×1, 2 classes"]
    assert f"{metrics['features'][1]['ratio']:.1f}×" in format_benchmarks(metrics)
    assert "step_seconds" not in metrics
    assert len(set(cached)) == 2 and not any(folder.exists() for folder in cached)
    with pytest.raises(capsweep.InputError, match=r"no feature exprot.*export"):
        suite.run_benchmarks("cpu", 2, features=["exprot"])
