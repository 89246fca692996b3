"""What a study spends on self-tests, on pretend hosts that share no disk, by a pretend clock."""

import math
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from helpers import CAPSULES

import capsweep
from capsweep.data_parallel import WorkerGroup
from capsweep.devices import fast_paths, self_test, verdicts
from capsweep.devices.self_test import UNTESTED, PathVerdict
from capsweep.devices.timing import Extent
from capsweep.executors import inline
from capsweep.executors.worker import Worker

HOSTS = 4
START, COMPARISON = 20, 2  # seconds
GAINS = {"cuda_graph": 5, "triton": 1.2, "tf32": 1.15}
WIDTHS = [[4, 2, 2, 2], [6, 2, 2, 2], [4, 3, 2, 2], [4, 2, 3, 2]]


class Cluster:
    """An executor whose hosts take turns. Runs train on the CPU, and claim a card's time."""

    def __init__(self, plain_epoch, monkeypatch, folder):
        self.plain_epoch, self.monkeypatch, self.folder = plain_epoch, monkeypatch, folder
        self.testing = self.training = 0
        self.tests, self.epochs = [], []  # the paths of each
        clock = SimpleNamespace(monotonic=lambda: self.testing)
        monkeypatch.setattr(verdicts, "time", clock)
        monkeypatch.setattr(self_test.Tester, "test", lambda *given: self.test(*given))
        monkeypatch.setattr(fast_paths, "unsuited", lambda config, device: {})
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Card")
        monkeypatch.setattr(inline, "run_inline", self.run)

    def test(self, tester, paths, seconds):
        needed = COMPARISON if hasattr(tester, "has_started") else START + COMPARISON
        tester.has_started = True
        self.testing += min(needed, seconds)
        if needed > seconds:
            return UNTESTED
        self.tests.append(paths)
        return PathVerdict(None, 1 / gain(paths), 1)

    def run(self, queue, data):
        jobs = {}
        while not queue.finished:
            for host in range(HOSTS):
                if host not in jobs and queue.has_work():
                    ticket, job = queue.start(queue.resources)
                    self.monkeypatch.setenv("XDG_CACHE_HOME", str(self.folder / str(host)))
                    jobs[host] = ticket, self.reports(job, data[job.config.data.split_key])
                    next(jobs[host][1])
            for host, (ticket, reports) in list(jobs.items()):
                if not queue.report(ticket, next(reports)):
                    del jobs[host]

    def reports(self, job, data):
        card = WorkerGroup(torch.device("cuda"))
        settled = fast_paths.settle(job.config, Extent.of(data), job.resources, card, job.allowance)
        paths = tuple(path for path in GAINS if getattr(settled.resources, path))
        assert not paths or paths in self.tests
        yield
        worker = Worker(job, data)
        while True:
            (report,) = worker.step()
            seconds = self.plain_epoch / gain(paths)
            report.history[-1]["seconds"] = seconds
            self.training += seconds
            self.epochs.append(paths)
            yield [replace(report, findings=settled.findings)]


def gain(paths):
    return math.prod(GAINS[path] for path in paths)


@pytest.mark.slow
@pytest.mark.parametrize(("plain_epoch", "tests"), [(15, 0), (80, 1), (2000, 7)])
@pytest.mark.usefixtures("without_mlflow")
def test_hosts_share_as_many_tests_as_fit_a_twentieth(
    study_file, out, monkeypatch, tmp_path, plain_epoch, tests
):
    cluster = Cluster(plain_epoch, monkeypatch, tmp_path)
    rows = "".join(f"  w{n}: {{model.widths: {widths}}}\n" for n, widths in enumerate(WIDTHS))
    overrides = ["train.epochs=6", "seeds=1", "data.train_size=10", "data.val_size=10"]
    study = study_file(f"{CAPSULES}variants:\n{rows}")
    capsweep.run(study, out, overrides=overrides, debug=True, test=False)
    assert len(cluster.tests) == len(set(cluster.tests)) == tests
    assert cluster.testing <= cluster.training / 20
    assert len(cluster.epochs) == 6 * HOSTS  # none is trained twice
    best = max(cluster.tests, key=gain, default=())
    assert cluster.epochs[-3 * HOSTS :] == [best] * 3 * HOSTS
