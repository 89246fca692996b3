"""The memory that `--dry-run` gives."""

import pytest
import torch
from cases import config_of

from capsweep.data_parallel import WorkerGroup
from capsweep.devices.memory import LiveBytes, footprint
from capsweep.devices.timing import Case, Extent, stepper
from capsweep.study.resources import Resources

DIGITS = Extent(1, 10, 1000, 100)
ON_A_CPU = Resources(gpus_per_worker=0)


def test_only_new_tensors_count_and_only_while_they_live():
    earlier = torch.zeros(100)
    with LiveBytes() as live:
        earlier.view(10, 10).add_(1)
        doubled = 2 * earlier
        del doubled
        earlier.double()
    assert live.totals == [400, 800]


@pytest.mark.parametrize("case", ["dirichlet", "em", "cnn"])
def test_two_small_steps_tell_the_memory_of_a_whole_batch(case):
    config = config_of(case, **{"train.batch_size": 64, "train.decoys": 0.25})
    run = Case(config, DIGITS, ON_A_CPU).run((), WorkerGroup(torch.device("cpu")))
    steps = stepper(run, 2)
    with LiveBytes() as live:
        steps()
    counted = max(live.totals) + sum(tensor.nbytes for tensor in run.learner.tensors())
    assert footprint(config, DIGITS, ON_A_CPU) == (run.params, pytest.approx(counted, rel=0.1))
