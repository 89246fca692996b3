"""Every fast path against the literal form."""

import copy
import math
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from capsweep.models import build
from capsweep.models.geometry import Window
from capsweep.models.native import compiler
from capsweep.models.normalisation import GridNorm
from capsweep.models.votes import cast_votes, factored
from capsweep.models.votes.base import VARIANCE_FLOOR
from capsweep.models.votes.kernel import KernelVotes

needs_a_compiler = pytest.mark.skipif(
    compiler.library_for(torch.ones(1), "votes.c") is None, reason="needs a C compiler"
)
QUESTIONS = {
    "moments": lambda votes, t: votes.moments(t["active"], t["z"]),
    "mean": lambda votes, t: votes.mean(t["active"], t["z"]),
    "moments by image": lambda votes, t: votes.moments(t["active"], t["z by image"]),
    "mean by image": lambda votes, t: votes.mean(t["active"], t["z by image"]),
    "agreement": lambda votes, t: [votes.agreement(t["centres"])],
    "distance": lambda votes, t: [votes.distance(t["centres"], t["precisions"])],
    "shifted distance": lambda votes, t: [
        votes.shifted_distance(t["centres"], t["precisions"], t["centres"][:, :, 0, 0])
    ],
    "moments under one z": lambda votes, t: votes.moments(t["active"], t["z"][0].expand_as(t["z"])),
}
LAYERS = {
    "kernel": st.tuples(st.integers(1, 4), st.integers(1, 4)),
    "stride": st.integers(1, 3),
    "margin": st.tuples(st.integers(0, 5), st.integers(0, 5)),
    "parts": st.integers(1, 3),
    "parents": st.integers(1, 3),
    "batch": st.integers(1, 19) | st.just(70),
    "shared": st.booleans(),
}


def random_layer(margin, window, parts, parents, batch, shared=False, pose=4):
    torch.manual_seed(0)
    grid = (window.sides[0] + margin[0], window.sides[1] + margin[1])
    links = (math.prod(window.positions(grid)), window.area, parts, parents)
    tensors = {
        "active": torch.rand(*grid, parts, batch),
        "poses": torch.randn(*grid, parts, pose, pose, batch),
        "weights": torch.randn(1 if shared else links[1], parts, parents, pose, pose),
        "z": torch.rand(links),
        "z by image": torch.rand(*links, batch),
        "centres": torch.randn(links[0], parents, pose, pose, batch),
        "precisions": torch.rand(links[0], parents, pose, pose, batch),
    }
    return {name: tensor.double().requires_grad_() for name, tensor in tensors.items()}


def answer(form, question, tensors, window):
    """The outputs, then the gradients of a random mix of them."""
    votes = cast_votes(form, tensors["poses"], tensors["weights"], window)
    outputs = QUESTIONS[question](votes, tensors)
    torch.manual_seed(1)
    loss = sum((output * torch.randn(output.shape).to(output)).sum() for output in outputs)
    return [*outputs, *torch.autograd.grad(loss, list(tensors.values()), materialize_grads=True)]


def assert_literal(form, question, tensors, window):
    ours, literal = (answer(one, question, tensors, window) for one in (form, "literal"))
    torch.testing.assert_close(ours, literal, rtol=1e-6, atol=1e-6)


@pytest.mark.slow
@needs_a_compiler
@pytest.mark.parametrize("question", QUESTIONS)
@given(**LAYERS, threads=st.integers(1, 3), pose=st.sampled_from([4, 4, 3]))
def test_the_kernel_equals_the_literal_form(
    question, kernel, stride, margin, parts, parents, batch, shared, threads, pose
):
    window = Window(kernel[0], stride, kernel[1])
    tensors = random_layer(margin, window, parts, parents, batch, shared, pose)
    assert type(cast_votes("auto", tensors["poses"], tensors["weights"], window)) is KernelVotes
    earlier = torch.get_num_threads()
    try:
        torch.set_num_threads(threads)
        assert_literal("auto", question, tensors, window)
        assert torch.get_num_threads() == threads  # the kernel shares torch's OpenMP
    finally:
        torch.set_num_threads(earlier)


@needs_a_compiler
@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize("batch", [2, 8])
def test_a_small_batch_equals_the_literal_form(question, batch):
    """Two positions share a vector. Of these nine, the last has no twin."""
    window = Window(3, 2)
    tensors = random_layer((5, 4), window, parts=2, parents=3, batch=batch)
    singles = {name: tensor.detach().float().requires_grad_() for name, tensor in tensors.items()}
    ours, literal = (answer(form, question, singles, window) for form in ("auto", "literal"))
    for one, other in zip(ours, literal, strict=True):
        assert (one - other).norm() <= 1e-4 * other.norm()


@pytest.mark.slow
@pytest.mark.parametrize("question", ["moments", "mean", "moments under one z"])
@pytest.mark.parametrize("product", [factored.window_product, factored.gathered_product])
@given(**LAYERS)
def test_the_factored_form_equals_the_literal_form(
    question, product, kernel, stride, margin, parts, parents, batch, shared
):
    window = Window(kernel[0], stride, kernel[1])
    tensors = random_layer(margin, window, parts, parents, batch, shared)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(factored, "window_product", product)
        assert_literal("factored", question, tensors, window)


@pytest.mark.slow
@pytest.mark.parametrize("question", ["moments by image", "distance"])
@given(**LAYERS, strength=st.sampled_from([1, 1e-9]))
def test_stored_votes_equal_the_literal_form(
    question, kernel, stride, margin, parts, parents, batch, shared, strength
):
    window = Window(kernel[0], stride, kernel[1])
    tensors = random_layer(margin, window, parts, parents, batch, shared)
    tensors["active"].data *= strength  # which may put a parent's support below the floor
    assert_literal("factored", question, tensors, window)


@pytest.mark.parametrize("form", ["auto", "factored"])
def test_float32_holds_where_votes_nearly_agree(form):
    window = Window(3, 1)
    t = {name: tensor.detach() for name, tensor in random_layer((1, 1), window, 4, 2, 8).items()}
    poses = t["poses"][0, 0, 0] + 1e-3 * t["poses"]
    weights = 0.3 * t["weights"][0, 0] + 1e-3 * t["weights"]
    exact = cast_votes("literal", poses, weights, window).moments(t["active"], t["z"])
    votes = cast_votes(form, poses.float(), weights.float(), window)
    ours = votes.moments(t["active"].float(), t["z"].float())
    torch.testing.assert_close(
        [part.double() for part in ours[:3]], list(exact[:3]), rtol=0, atol=2e-5
    )
    assert ours.variance_PJQRB.min() >= 0.999 * VARIANCE_FLOOR


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["uncertain", "em", "vb", "dynamic", "self_routing", "inverted_attention"]
)
@pytest.mark.parametrize("form", ["auto", "factored"])
def test_a_whole_net_equals_its_literal_form(name, form):
    torch.manual_seed(0)
    net = build(name, channels=2, size=22, classes=3, widths=[4, 2, 3, 2], padding=[0, 1, 0])
    net.double()
    images, results = torch.rand(5, 2, 22, 22, dtype=torch.float64), []
    for one in (copy.deepcopy(net).use_form(form), net.use_form("literal")):
        torch.manual_seed(1)
        logits = one(images)
        loss = logits.sin().sum() + one.kl()
        results.append([logits, *torch.autograd.grad(loss, list(one.parameters()))])
    torch.testing.assert_close(*results, rtol=1e-6, atol=1e-7)


@needs_a_compiler
@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize("relu", [True, False])
@pytest.mark.parametrize("batch", [1, 2, 3, 21])  # narrow features share a vector
def test_the_normalisation_kernel_equals_torchs(affine, relu, batch):
    torch.manual_seed(0)
    ours = GridNorm(48, affine, relu).double()
    theirs = torch.nn.BatchNorm1d(48, affine=affine).double()
    for parameter, twin in zip(ours.parameters(), theirs.parameters(), strict=True):
        twin.data = parameter.data.normal_().clone()
    grid = (1000 + torch.randn(6, 6, 48, batch, dtype=torch.float64)).requires_grad_()
    results = []
    for norm, inputs in ((ours, grid), (theirs, grid.flatten(0, 1))):
        normalised = norm(inputs)
        assert ("RowNorm" in normalised.grad_fn.name()) == (norm is ours)
        outputs = normalised.view_as(grid)
        final = outputs.relu() if relu and norm is theirs else outputs
        gradients = torch.autograd.grad(final.sin().sum(), [grid, *norm.parameters()])
        results.append([final, *gradients, norm.running_mean, norm.running_var])
    torch.testing.assert_close(*results)


def test_without_a_compiler_the_model_warns_and_gives_the_same(monkeypatch):
    net = build("uncertain", channels=1, size=20, classes=3, widths=[4, 2, 2, 2]).eval()
    images = torch.rand(3, 1, 20, 20)
    expected = net(images)
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.warns(UserWarning, match="slower torch operations.*no-such-compiler"):
        torch.testing.assert_close(net(images), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_tracing_gets_torchs_own_operations():
    net = build("uncertain", channels=1, size=20, classes=3, widths=[4, 2, 2, 2]).eval()
    images = torch.rand(3, 1, 20, 20)
    traced = torch.jit.trace(net.folded(), torch.rand(3, 1, 20, 20), check_trace=False)
    torch.testing.assert_close(traced(images), net(images), rtol=1e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["interpret", "compile"])
def test_the_triton_kernels(how, tmp_path):
    """Triton decides on import whether it interprets, so each check has a process of its own."""
    pytest.importorskip("triton")
    from helpers import environment

    interpret = how == "interpret" and not torch.cuda.is_available()
    variables = environment(TRITON_INTERPRET=str(int(interpret)), TRITON_CACHE_DIR=str(tmp_path))
    done = subprocess.run(
        [sys.executable, "-m", "triton_checks", how], env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
