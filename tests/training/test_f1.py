import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from capsweep.data.images import Images
from capsweep.data.loader import Loader
from capsweep.data.preprocessing import Preprocessing
from capsweep.data_parallel import WorkerGroup
from capsweep.evaluation.classification import evaluate
from capsweep.metrics import OBJECTIVES, heading, metric_of


@given(st.integers(1, 30), st.integers(1, 4), st.integers(0, 99))
def test_macro_f1_is_scikit_learns_also_where_classes_are_absent(count, present, seed):
    rng = np.random.default_rng(seed)
    pixels = rng.permuted(np.tile(np.arange(4, dtype=np.uint8), (count, 1)), axis=1)
    images = Images(pixels.reshape(-1, 1, 2, 2), rng.integers(present, size=count))
    loader = Loader(images, Preprocessing(1, 2, 2), WorkerGroup(torch.device("cpu")))
    found = evaluate(lambda batch: batch.flatten(1), loader, 7).metrics["f1"]
    assert found == pytest.approx(100 * f1_score(images.labels, pixels.argmax(1), average="macro"))


def test_one_line_of_the_table_gives_the_heading_the_direction_and_an_objective():
    assert heading("matched_novel_f1") == "Novel F1 when matched (%)"
    assert metric_of("val_f1").direction == 1 and "val_f1" in OBJECTIVES
