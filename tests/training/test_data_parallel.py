import parallel_worker
import pytest
import torch
import two_workers

from capsweep.data_parallel import WorkerGroup


@pytest.mark.slow
def test_two_workers_compute_what_one_does(tmp_path):
    one = WorkerGroup(torch.device("cpu"))
    alone, loss = parallel_worker.every_case(one), parallel_worker.mixed_precision(one)
    two_workers.run(parallel_worker.main, tmp_path)  # second, or each would compile the kernels
    for rank in (0, 1):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), alone, rtol=1e-7, atol=1e-8)
        assert torch.load(tmp_path / f"mixed{rank}.pt") == pytest.approx(loss, rel=0.02)
    torch.testing.assert_close(*(torch.load(tmp_path / f"unlabelled{rank}.pt") for rank in (0, 1)))
