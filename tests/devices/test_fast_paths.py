"""The verdicts on fast paths, with paths that are made to be wrong, to crash and to hang."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import faulty_paths
import pytest
import torch
import two_workers
from faulty_paths import case
from hypothesis import given
from hypothesis import strategies as st

from capsweep.data_parallel import WorkerGroup
from capsweep.devices import cache, fast_paths, packing, self_test
from capsweep.devices.allowance import Allowance
from capsweep.devices.self_test import UNTESTED, PathVerdict
from capsweep.devices.timing import Case, Extent, stand_in, use
from capsweep.models.priors.dirichlet import log_gamma
from capsweep.models.votes.literal import FormedVotes
from capsweep.study.configs import make_config
from capsweep.study.resources import FAST_PATHS, Resources
from capsweep.training import cuda_graph

CPU = WorkerGroup(torch.device("cpu"))
EXTENT = Extent(1, 10, 100, 100)
COMBINATIONS = [paths for size in (1, 2, 3) for paths in itertools.combinations(FAST_PATHS, size)]


@pytest.fixture(autouse=True)
def own_cache_and_flags(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    yield
    use(Resources(tf32=False))
    cuda_graph.release()


def capsules(**settings):
    small = {"data.size": 17, "model.widths": [4, 2, 2, 2], "train.batch_size": 8}
    return Case(make_config(small | settings), EXTENT, Resources())


def problem(asked, *paths):
    return self_test.Comparison(asked, paths, CPU).disagreement()


@pytest.mark.slow
@pytest.mark.parametrize(
    "asked",
    [case(), capsules(), *(capsules(**{"train.optimizer": one}) for one in ("sgd", "muon"))],
)
def test_a_sound_path_agrees(asked):
    assert problem(asked, "cuda_graph") is None


@pytest.mark.parametrize(
    ("fault", "said"), [("loss", "a loss of"), ("nan", "loss of nan"), ("gradient", "a gradient")]
)
def test_wrong_numbers_are_caught(fault, said):
    assert said in problem(case(fault), "tf32")


def test_a_model_that_keeps_count_in_python_gets_no_graph():
    assert "would freeze Net.steps" in problem(case("counts its steps"), "cuda_graph")


def with_frozen_draws(step, device):
    def replay():
        torch.manual_seed(0)
        return step()

    return replay


def without_learning(graph, *inputs):
    return graph.learner.step(*inputs[:-1], inputs[-1] * torch.tensor([0, 1, 1, 1]))


@pytest.mark.parametrize(
    ("name", "fault", "said"),
    [
        ("_capture", with_frozen_draws, "repeats its random draws"),
        ("StepGraph._step", lambda graph, *inputs: graph._replay(), "a loss of"),  # stale inputs
        ("StepGraph._step", without_learning, "gives updates that are off"),
    ],
)
def test_a_faulty_graph_is_caught(monkeypatch, name, fault, said):
    monkeypatch.setattr(f"capsweep.training.cuda_graph.{name}", fault)
    assert said in problem(case(), "cuda_graph")


@pytest.mark.slow
@pytest.mark.parametrize("model", ["uncertain", "capsweep.models.routing.example:Agreement"])
@pytest.mark.parametrize(("scale", "agrees"), [(1, True), (1.1, False)])
def test_triton_is_compared_under_its_own_stream_of_draws(monkeypatch, model, scale, agrees):
    """Its interpreter would take minutes, so torch stands in for the kernels."""
    pytest.importorskip("triton")

    class Votes(FormedVotes):
        def moments(self, active, z):
            moments = super().moments(active, z)
            return moments._replace(support_PJB=moments.support_PJB**scale)

        def agreement(self, targets):
            return super().agreement(targets) * scale**8

    def draws(log_alpha):
        torch.rand(1)
        return log_gamma(log_alpha)

    def as_on_a_gpu(*arguments):
        run = stand_in(*arguments)
        run.net.use_form("triton" if run.resources.triton else "auto")
        return run

    monkeypatch.setattr("capsweep.models.votes.fused.FusedVotes", Votes)
    monkeypatch.setattr("capsweep.models.priors.fused.triton_log_gamma", draws)
    monkeypatch.setattr("capsweep.devices.timing.stand_in", as_on_a_gpu)
    asked = capsules(**{"model.name": model})
    assert not fast_paths.unsuited(asked.config, CPU.device)
    assert (problem(asked, "triton") is None) == agrees


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda draws: draws, None),
        (lambda draws: draws + 0.01, "mean"),
        (lambda draws: draws.mean().expand_as(draws), "mean variance"),
        (lambda draws: 1.1 * draws - 0.1 * draws.detach(), "gradient"),
    ],
)
def test_gamma_draws_are_held_to_their_distribution(monkeypatch, spoil, said):
    monkeypatch.setattr(self_test, "log_gamma", lambda alphas, fused: spoil(log_gamma(alphas)))
    torch.manual_seed(0)
    faults = {fault.split()[-1] for fault in self_test._faults_of_gamma_draws(CPU.device)}
    assert faults == set(said.split() if said else ())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "said"),
    [("crash", "crashed (Killed; an illegal memory access)"), ("hang", "did not finish in 1 s")],
)
def test_a_crash_or_a_hang_costs_only_its_own_process(monkeypatch, fault, said):
    if fault == "hang":
        monkeypatch.setattr(self_test, "LIMIT_SECONDS", 1)
        monkeypatch.setattr(self_test, "_LIMIT_FACTOR", 0)
    with self_test.Tester(case(fault), CPU) as tester:
        if fault == "crash":  # the process of a sound test serves the next
            assert tester.test(["cuda_graph"]).problem is None
        verdict = tester.test(["tf32"])
    assert verdict == PathVerdict(said, holds_for=cache.DAY)


@pytest.mark.slow
def test_workers_test_together_and_all_leave_out_what_fails_on_one(tmp_path):
    two_workers.run(faulty_paths.worker, tmp_path)
    first, second = ((tmp_path / rank).read_text() for rank in "01")
    assert first == second and first.count("paths=[]") == 2
    assert "'tf32': 'raised RuntimeError: CUDA error: no kernel image'" in first


@given(
    asked=st.fixed_dictionaries(
        {path: st.sampled_from([True, False, None]) for path in FAST_PATHS}
    ),
    seconds=st.fixed_dictionaries(
        {paths: st.sampled_from([None, 0.1, 0.2, 0.4, 0.8, 1.6]) for paths in COMBINATIONS}
    ),
)
def test_the_fastest_combination_that_agrees_is_chosen(asked, seconds):
    def verdict_on(paths):
        return PathVerdict(None, seconds[paths], 1) if seconds[paths] else PathVerdict("is wrong")

    choice = fast_paths.choose(Resources(**asked), {}, verdict_on)
    forced = {path for path in FAST_PATHS if asked[path]}
    auto = {path for path in FAST_PATHS if asked[path] is None}

    def time_of(paths):
        return seconds.get(tuple(path for path in FAST_PATHS if path in forced | set(paths)), 1)

    sound = [path for path in auto if time_of([path])]
    assert forced <= set(choice.paths) <= forced | set(sound)
    assert choice.left_out.keys() == auto - set(choice.paths)
    rivals = [time_of(more) for size in (1, 2, 3) for more in itertools.combinations(sound, size)]
    assert (time_of(choice.paths) or 1) == min(filter(None, [time_of([]) or 1, *rivals]))


@pytest.fixture
def tested(monkeypatch):
    """Stands in for a card on which each path halves a step, and Triton fails at 7 filters."""
    calls = []

    def pretend(tester, paths, seconds):
        calls.append(paths)
        filters = tester.case.config.model.get("widths", [0])[0]
        if filters == 9:
            return PathVerdict("could not be tested", holds_for=cache.HOUR)
        broken = "triton" in paths and filters == 7
        return PathVerdict("crashed") if broken else PathVerdict(None, 0.5 ** len(paths), 1)

    monkeypatch.setattr(self_test.Tester, "test", pretend)
    monkeypatch.setattr(fast_paths, "unsuited", lambda config, device: {})
    return calls


def test_one_verdict_covers_every_width_and_batch_of_a_shipped_model(tested):
    def cost(**settings):
        tested.clear()
        return fast_paths.choose_for(capsules(**settings), CPU).paths, len(tested)

    everything = list(FAST_PATHS)
    assert cost(**{"model.widths.0": 9}) == ([], 3)  # which must not decide for the others
    assert cost(**{"train.weight_decay": 0.1}) == (everything, 7)
    assert cost(**{"train.weight_decay": 0.2, "model.concentration": 3}) == (everything, 0)
    assert cost() == (everything, 7)
    assert cost(**{"model.widths.0": 8, "train.batch_size": 16}) == (everything, 0)
    assert cost(**{"model.pose_size": 3}) == (everything, 7)
    assert cost(**{"model.name": "em"}) == (everything, 7)


def test_a_users_code_borrows_no_verdict_from_another_size(tested):
    own = {"model.name": "capsweep.models.routing.example:Agreement"}
    cases = [case(hidden=4), case(hidden=5), capsules(**own)]
    cases += [capsules(**own, **{"model.widths.0": 8}), capsules(**own, **{"train.batch_size": 4})]
    for asked in cases:
        tested.clear()
        fast_paths.choose_for(asked, CPU)
        fast_paths.choose_for(asked, CPU)
        assert len(tested) == 7


def test_another_host_takes_the_verdicts_only_for_the_same_card(tested, monkeypatch):
    shared = Allowance(fast_paths.choose_for(capsules(), CPU).findings.verdicts)
    cache.forget()
    assert fast_paths.choose_for(capsules(), CPU, Allowance()).paths == []
    assert fast_paths.choose_for(capsules(), CPU, shared).paths == list(FAST_PATHS)
    monkeypatch.setattr(cache, "device_name", lambda device: "another")
    assert fast_paths.choose_for(capsules(), CPU, shared).paths == []
    assert len(tested) == 7


def test_a_test_that_runs_out_of_time_leaves_the_plain_path_and_no_verdict():
    choice = fast_paths.choose_for(case(), CPU, Allowance(seconds=0.05))
    assert choice.paths == [] and choice.left_out["cuda_graph"] == UNTESTED.problem
    assert not fast_paths.choose_for(case(), CPU, Allowance()).findings.verdicts


@pytest.mark.parametrize("changed", ["driver", "source_digest", "device_name"])
def test_another_driver_code_or_card_is_tested_again(tested, monkeypatch, changed):
    fast_paths.choose_for(capsules(), CPU)
    monkeypatch.setattr(cache, changed, lambda *_: "another")
    fast_paths.choose_for(capsules(), CPU)
    assert len(tested) == 14


def test_on_a_gpu_a_run_gets_booleans_lines_and_a_record(tested, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Card")
    asked = capsules(**{"model.widths.0": 7})
    settled = fast_paths.settle(
        asked.config, EXTENT, Resources(), WorkerGroup(torch.device("cuda"))
    )
    assert settled.resources == Resources(cuda_graph=True, triton=False, tf32=True)
    assert settled.lines == [
        "triton is left out on Card: it crashed",
        "After a self-test, runs on Card use cuda_graph + tf32",
    ]
    assert settled.environment["fast_paths"] == "cuda_graph,tf32"


def test_on_a_cpu_auto_is_off_and_costs_nothing(tested):
    settled = fast_paths.settle(capsules().config, EXTENT, Resources(), CPU)
    assert settled.resources == Resources(cuda_graph=False, triton=False, tf32=False)
    assert not (tested or settled.lines) and settled.environment["fast_paths"] == "none"


@pytest.mark.parametrize(
    ("onednn", "avx512", "avx512_bf16", "has_it"),
    [
        pytest.param(True, True, True, True, id="Zen 5"),
        pytest.param(False, False, False, False, id="Zen 3"),
        pytest.param(True, True, False, False, id="Skylake"),
        pytest.param(True, False, False, True, id="Arm with bfloat16"),
    ],
)
def test_mixed_precision_on_a_cpu_without_it_gets_a_line(
    onednn, avx512, avx512_bf16, has_it, monkeypatch
):
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: onednn)
    monkeypatch.setattr(torch.cpu, "_is_avx512_supported", lambda: avx512)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: avx512_bf16)
    config = capsules(**{"train.precision": "bfloat16"}).config
    lines = fast_paths.settle(config, EXTENT, Resources(), CPU).lines
    assert ["train.precision=float32" in line for line in lines] == ([] if has_it else [True])


@pytest.mark.parametrize("on", [True, False])
def test_tf32_includes_cudnn(on):
    use(Resources(tf32=on))
    assert torch.backends.cuda.matmul.allow_tf32 == torch.backends.cudnn.allow_tf32 == on


def test_of_those_that_ask_at_once_one_measures():
    together, numbers = threading.Barrier(4), itertools.count()

    def measure():
        time.sleep(0.1)
        return next(numbers), cache.DAY

    def ask(_):
        together.wait()
        return cache.measured_once("key", measure)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(4))) == [0] * 4


def test_the_cache_survives_damage_expiry_and_a_folder_that_cannot_be_made(tmp_path, monkeypatch):
    numbers = itertools.count()

    def ask(seconds=cache.DAY):
        return cache.measured_once("key", lambda: (next(numbers), seconds))

    assert [ask(seconds=-1), ask(), ask()] == [0, 1, 1]
    next((tmp_path / "cache").rglob("*.json")).write_text("[")
    assert [ask(), ask(), cache.forget(), ask()] == [2, 2, None, 3]
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert [ask(), ask()] == [4, 4]


def test_packing_goes_by_the_config_that_needs_most_memory(monkeypatch):
    configs, timed = [capsules(**{"model.name": name}).config for name in ("uncertain", "em")], []

    def rates(asked, device, loads):
        timed.append(asked.config.model["name"])
        return ((load, min(load[0], 4)) for load in loads)

    monkeypatch.setattr(packing, "_measure_memory", lambda *_: ([2**28, 3 * 2**30], cache.DAY))
    monkeypatch.setattr(packing, "throughputs", rates)
    found = []
    for gib in (8, 16, 80, 80):
        monkeypatch.setattr(packing, "_free_bytes", lambda device, gib=gib: gib * 2**30)
        found.append(packing.runs_to_pack(configs, EXTENT, Resources(), 16, "cpu"))
    assert found == [1, 3, 4, 4] and timed == ["em", "em"]


@pytest.mark.long
def test_memory_is_measured_in_a_process():
    small = case(hidden=4)
    large = case(hidden=100_000)
    needs, _ = packing._measure_memory([small, large], "cpu")
    assert needs[1] > 4 * 4 * 64 * 100_000  # weights, gradients and Adam's two moments
