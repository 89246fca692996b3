"""Counting runs on a real Ray that is told it has GPUs. Nothing is trained on them."""

import time
from pathlib import Path

import pytest
import ray
from helpers import LINEAR, epochs_done, numbers
from ray.core.generated import autoscaler_pb2

import capsweep
from capsweep import InputError, messages
from capsweep.data.splits import load_splits
from capsweep.executors.ray import autoscaling, session, tune
from capsweep.executors.ray import capacity as capacity_module
from capsweep.executors.ray.capacity import Capacity
from capsweep.executors.ray.nodes import GpuNodes, avoiding
from capsweep.executors.ray.workplace import Workplace
from capsweep.study.loading import load_study
from capsweep.study.resources import Resources
from capsweep.sweep.scheduler import Scheduler

AUTOSCALED = """\
head_node_type: head
available_node_types:
  head: {resources: {CPU: 8, GPU: 2}}
  spot: {resources: {CPU: 8, GPU: 4}, max_workers: 2}
"""
BESIDE_THE_STUDY = """
from pathlib import Path
from torch import nn

def build(channels, size, classes):
    assert Path("only-here.txt").exists()
    return nn.Sequential(nn.Flatten(), nn.Linear(channels * size * size, classes))
"""
HERE = Workplace.of_the_driver([])
pytestmark = pytest.mark.slow  # they share one Ray, which takes seconds to start


@pytest.fixture(scope="module", autouse=True)
def two_gpus():
    init = ray.init
    with pytest.MonkeyPatch.context() as patch:
        claimed = {"num_cpus": 8, "num_gpus": 2, "_memory": 2**36}
        patch.setattr(ray, "init", lambda *given, **named: init(*given, **named | claimed))
        with session.ray_session(None, []):
            yield


@pytest.fixture
def said():
    """The lines that the user is shown."""
    lines = []
    with messages.listening(lines.append):
        yield lines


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
    capacity = Capacity(Resources(**asked), joined=False)
    assert (capacity.resources.gpus_per_worker, capacity.wait_for_slots()) == (gpus, slots)


def test_a_run_that_can_never_fit_is_an_error():
    with pytest.raises(InputError, match=r"needs 3 GPUs .* has 2"):
        Capacity(Resources(workers=3, gpus_per_worker=1), joined=False).has_room(0)


def test_an_autoscaler_is_asked_and_waited_for_only_as_far_as_it_can_grow(
    tmp_path, monkeypatch, said
):
    (tmp_path / "ray_bootstrap_config.yaml").write_text(AUTOSCALED)
    monkeypatch.setenv("HOME", str(tmp_path))
    within = Capacity(Resources(workers=8), joined=True)
    beyond = Capacity(Resources(workers=11, gpus_per_worker=1), joined=True)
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


def pending_requests():
    groups = ray.util.placement_group_table().values()
    return [list(group["bundles"].values()) for group in groups if group["state"] == "PENDING"]


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    (tmp_path / "ray_bootstrap_config.yaml").write_text(AUTOSCALED)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.mark.parametrize(("limit", "waiting", "asked"), [(None, 2, 2), (None, 50, 3), (2, 50, 2)])
def test_all_the_work_that_waits_is_asked_for(cloud, limit, waiting, asked, said):
    """The cluster has room for no run of three workers now, and for three at its largest."""
    capacity = Capacity(Resources(workers=3, parallel_runs=limit), joined=True)
    assert not capacity.has_room(0)
    capacity.ask_for_more(0, lambda: waiting)
    assert pending_requests() == [[{"CPU": 1, "GPU": 1}] * 3] * asked
    needs = f"{3 * asked} GPUs and {3 * asked} CPUs, to hold {asked} more runs"
    assert said[-1] == f"Asking the autoscaler for {needs}"
    capacity.withdraw()
    assert pending_requests() == []


def test_an_unmet_request_is_explained(cloud, monkeypatch, said):
    refusal = autoscaler_pb2.FailedInstanceRequest(
        ray_node_type_name="spot", count=1, reason="MaxSpotInstanceCountExceeded"
    )
    state = autoscaler_pb2.AutoscalingState(
        autoscaler_state_version=1, failed_instance_requests=[refusal]
    )
    ray._private.worker.global_worker.gcs_client.report_autoscaling_state(state.SerializeToString())
    monkeypatch.setattr(autoscaling, "_UNMET_SECONDS", 0.5)
    monkeypatch.setenv("CAPSWEEP_WAIT_SECONDS", "3")
    with pytest.raises(InputError, match=r"needs 4 GPUs .* quota of GPU instances"):
        Capacity(Resources(workers=4), joined=True).wait_for_slots()
    refused = "The autoscaler could not start a node of type spot: MaxSpotInstanceCountExceeded"
    assert said.count(refused) == 1
    assert any(line.startswith("Still waiting after") and "4 GPUs" in line for line in said)
    assert pending_requests() == []


def test_a_request_that_is_met_gives_its_room_back():
    demand = autoscaling.Demand([{"GPU": 2}], {})
    demand.ask_for(2)
    real_run = ray.util.placement_group([{"GPU": 2}])
    deadline = time.monotonic() + 60
    while not real_run.wait(0.1):
        demand.ask_for(2)
        assert time.monotonic() < deadline
    demand.withdraw()
    ray.util.remove_placement_group(real_run)


def test_a_gpu_that_torch_cannot_use_means_the_cpu_or_an_error(said):
    nodes = GpuNodes(lambda: "the driver is too old")
    capacity = Capacity(Resources(), False, nodes)
    assert (capacity.resources.gpus_per_worker, capacity.wait_for_slots()) == (0, 8)
    assert said == [
        "Training on CPUs, because torch cannot use the GPU of this machine: the driver is too old"
    ]
    with pytest.raises(InputError, match=r"asks for a GPU, .* the driver is too old"):
        Capacity(Resources(gpus_per_worker=1), False, nodes).wait_for_slots()


def test_too_few_gpus_for_a_runs_workers_is_said(said):
    Capacity(Resources(workers=4), joined=False)
    assert len(said) == 1 and said[0].startswith("Training on CPUs")
    assert said[0].endswith("has 2. To use GPUs, set resources.workers=2")


def test_a_gpu_node_that_joins_late_moves_the_study(monkeypatch, said):
    nodes = GpuNodes(lambda: None)
    with monkeypatch.context() as patch:
        without_gpus = [node | {"Resources": {"CPU": 8}} for node in ray.nodes()]
        patch.setattr(ray, "nodes", lambda: without_gpus)
        early = Capacity(Resources(), True, nodes)
        assert early.has_room(0) and not early.resources.gpus_per_worker
    assert said[0].startswith("Training on CPUs, because the cluster has no GPU now")
    deadline = time.monotonic() + 120
    while early.has_room(0):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert early.outdated and early.wait_for_slots() == 0
    late = Capacity(Resources(), True, nodes)
    assert (late.resources.gpus_per_worker, late.wait_for_slots()) == (1, 2)
    assert said[-1].startswith("GPUs have joined")


def test_nothing_is_placed_on_a_node_that_is_avoided():
    here, other = ray.get_runtime_context().get_node_id(), "ab" * 28
    for nodes, is_placed in (([other], True), ([other, here], False)):
        group = ray.util.placement_group([{"GPU": 1}], bundle_label_selector=[avoiding(nodes)])
        assert group.wait(60 if is_placed else 1) == is_placed
        ray.util.remove_placement_group(group)


def test_a_trial_that_directs_workers_is_placed_only_beside_the_driver():
    capacity = Capacity(Resources(workers=2), joined=False)
    here, other = ray.get_runtime_context().get_node_id(), "ab" * 28
    for drivers_node, is_placed in ((here, True), (other, False)):
        group = tune.needs_of_a_trial(capacity, drivers_node).to_placement_group()
        assert group.wait(60 if is_placed else 1) == is_placed
        ray.util.remove_placement_group(group)


def test_the_head_directs_no_more_runs_than_its_memory_holds(monkeypatch, said):
    monkeypatch.setattr(capacity_module, "_DIRECTING_BYTES", 2**35)
    capacity = Capacity(Resources(workers=2, gpus_per_worker=0), joined=True)
    assert not capacity.has_room(2) and capacity.has_room(1) and capacity.slots == 4
    assert said[0] == "The head's memory is enough to direct only 2 runs at once"


def test_runs_that_are_moved_end_with_the_same_numbers(study_file, out, monkeypatch):
    path, made = study_file(LINEAR + "seeds: 2\nresources.parallel_runs: 1"), []

    def is_outdated(capacity):
        if capacity not in made:
            made.append(capacity)
        return capacity is made[0] and epochs_done(out / "study") > 0

    monkeypatch.setattr(Capacity, "_is_outdated", is_outdated)
    monkeypatch.setattr(capacity_module, "_REFRESH_SECONDS", 0)
    monkeypatch.setattr(capacity_module, "avoiding", lambda _: avoiding(["ab" * 28]))
    moved = numbers(capsweep.run(path, out).folder)
    unmoved = capsweep.run(path, out, fresh=True, debug=True)
    assert len(made) == 2 and moved == numbers(unmoved.folder)


@pytest.fixture
def candidates(study_file):
    config = load_study(study_file(LINEAR), []).variants[0].first_config()
    return [(config, load_splits(config.data))]


@pytest.mark.parametrize(
    ("asked", "runs", "share"),
    [
        ({}, 50, 1 / 4),  # a card has four CPUs
        ({}, 5, 1 / 3),
        ({}, 2, 1),
        ({"parallel_runs": 4}, 50, 1 / 2),
        ({"cpus_per_worker": 2}, 50, 1 / 2),
        ({"workers": 2}, 50, 1),
        ({"gpus_per_worker": 1}, 50, 1),
        ({"gpus_per_worker": 0, "pack_gpus": True}, 50, 0),
        ({"pack_gpus": False}, 50, 1),
        ({"pack_gpus": True}, 2, 1 / 4),
    ],
)
def test_when_gpus_are_shared(candidates, monkeypatch, asked, runs, share):
    """On a card that would take as many runs as it is offered."""
    monkeypatch.setattr(Capacity, "call", lambda *given: given[-1])
    capacity = Capacity(Resources(**asked), joined=False)
    capacity.wait_for_slots()
    capacity.pack(HERE, candidates, runs)
    assert capacity.resources.gpus_per_worker == share


def test_sharing_is_measured_on_a_whole_gpu_in_a_workers_surroundings(
    study_file, out, tmp_path, monkeypatch, capsys
):
    home = Path.home()

    def runs_to_pack(configs, extent, resources, most):
        from capsweep.study.configs import build_net

        assert ray.get_runtime_context().get_assigned_resources()["GPU"] == 1
        assert (len(configs), extent.classes, most) == (1, 10, 4)
        assert Path.home() == home, "the cache under HOME is lost"
        build_net(configs[0], extent.channels, extent.classes)
        return 3

    def stop(plan, capacity, inputs, share):
        raise InputError(f"{capacity.wait_for_slots()} runs at once")

    path = study_file("data: {name: digits, size: 8}\nmodel: beside_the_study:build\nseeds: 8")
    path.with_name("beside_the_study.py").write_text(BESIDE_THE_STUDY)
    (tmp_path / "only-here.txt").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tune, "GpuNodes", lambda: GpuNodes(lambda: None))
    monkeypatch.setattr(tune, "_tune", stop)
    monkeypatch.setattr("capsweep.devices.packing.runs_to_pack", runs_to_pack)
    with pytest.raises(InputError) as stopped:
        capsweep.run(path, out)
    assert "Each GPU takes 3 runs at once" in capsys.readouterr().err
    assert str(stopped.value) == "6 runs at once"


def test_a_run_that_lacks_memory_on_a_shared_gpu_gets_a_whole_one(
    study_file, out, monkeypatch, capsys
):
    """Ray hands out shares of its GPUs, and the jobs train on the CPU."""
    start = Scheduler.start
    monkeypatch.setattr(
        Scheduler, "start", lambda queue, _: start(queue, Resources(gpus_per_worker=0))
    )
    monkeypatch.setattr(tune, "GpuNodes", lambda: GpuNodes(lambda: None))
    monkeypatch.setattr(Capacity, "call", lambda *given: given[-1])
    path = study_file(
        "data: {name: digits, size: 8, train_size: 64}\ntrain.epochs: 1\nseeds: 1\n"
        "model: faulty_models:greedy\nresources: {pack_gpus: true, parallel_runs: 2}"
    )
    assert list(capsweep.run(path, out).runs.status) == ["done"]
    assert "2 runs on a GPU ran out of memory, so fewer will share it" in capsys.readouterr().err


def test_a_failed_measurement_leaves_each_run_a_whole_gpu(candidates, monkeypatch, said):
    def call(*_):
        raise ray.exceptions.WorkerCrashedError

    monkeypatch.setattr(Capacity, "call", call)
    capacity = Capacity(Resources(), joined=False)
    capacity.pack(HERE, candidates, 50)
    assert capacity.resources.gpus_per_worker == 1 and "the measurement failed" in said[-1]
