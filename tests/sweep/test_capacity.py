"""Counting runs on a real Ray that is told it has GPUs. Nothing is trained on them."""

import pytest
import ray

from capsweep import InputError
from capsweep.study.schema import Resources
from capsweep.sweep import session
from capsweep.sweep.capacity import Capacity

AUTOSCALED = """\
head_node_type: head
available_node_types:
  head: {resources: {CPU: 8, GPU: 2}}
  spot: {resources: {CPU: 8, GPU: 4}, max_workers: 2}
"""


@pytest.fixture(scope="module", autouse=True)
def two_gpus():
    init = ray.init
    with pytest.MonkeyPatch.context() as patch:
        claimed = {"num_cpus": 8, "num_gpus": 2, "_memory": 2**36}
        patch.setattr(ray, "init", lambda *given, **named: init(*given, **named, **claimed))
        with session.ray_session(None, []):
            yield


@pytest.mark.parametrize(
    ("asked", "gpus", "slots"),
    [
        ({}, 1, 2),
        ({"workers": 2}, 1, 1),
        ({"workers": 4}, 0, 2),
        ({"gpus_per_worker": 0.3}, 0.3, 6),
        ({"gpus_per_worker": 0.1}, 0.1, 8),
        ({"gpus_per_worker": 0, "cpus_per_worker": 3}, 0, 2),
        ({"gpus_per_worker": 0, "parallel_runs": 5}, 0, 5),
    ],
)
def test_runs_at_once(asked, gpus, slots):
    capacity = Capacity(Resources(**asked), joined=False, say=print)
    assert (capacity.resources.gpus_per_worker, capacity.wait_for_slots()) == (gpus, slots)


def test_a_run_that_can_never_fit_is_an_error():
    with pytest.raises(InputError, match=r"needs 3 GPUs .* has 2"):
        Capacity(Resources(workers=3, gpus_per_worker=1), joined=False, say=print).has_room(0)


def test_an_autoscaler_is_asked_and_waited_for_only_as_far_as_it_can_grow(tmp_path, monkeypatch):
    (tmp_path / "ray_bootstrap_config.yaml").write_text(AUTOSCALED)
    monkeypatch.setenv("HOME", str(tmp_path))
    said = []
    within = Capacity(Resources(workers=8), joined=True, say=said.append)
    beyond = Capacity(Resources(workers=11, gpus_per_worker=1), joined=True, say=said.append)
    assert not within.has_room(0) and not beyond.has_room(0)
    assert "up to 1200 s" in said[0] and "up to 20 s" in said[1]

    within.ask_for_more(0, lambda: True)
    (demand,) = ray.util.placement_group_table().values()
    assert (demand["state"], list(demand["bundles"].values())) == (
        "PENDING",
        [{"CPU": 1, "GPU": 1}] * 8,
    )
    within.ask_for_more(0, lambda: False)
    assert [group["state"] for group in ray.util.placement_group_table().values()] == ["REMOVED"]
