"""A small unbalanced set of two classes, with several images of each patient."""

import numpy as np

STUDY = """\
name: scans
data: {{path: {path}, size: 8, shift: 0, val_size: 0.25}}
model: {{name: "own_models:linear"}}
train: {{epochs: 2, batch_size: 16}}
resources: {{gpus_per_worker: 0}}
seeds: 2
"""


def write_scans(path, patients=24):
    """A third of the patients are ill, and a little brighter. Returns each image's patient."""
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(patients), rng.integers(2, 7, patients))
    is_ill = patient % 3 == 0
    level = 110 + 20 * is_ill + rng.normal(0, 12, patients)[patient]
    images = rng.normal(level[:, None, None], 40, (len(patient), 8, 8)).clip(0, 255)
    labels = np.where(is_ill, "affected", "healthy")
    np.savez(path, images=images.astype(np.uint8), labels=labels, patient=patient)
    return patient
