"""Run by `models/test_votes.py`: on a GPU if there is one, else in Triton's interpreter."""

import math
import runpy
import sys
from pathlib import Path
from unittest import mock

import scipy.special
import scipy.stats
import torch
import triton
import triton.language as tl

from capsweep.models.geometry import LayerShape, Window
from capsweep.models.priors import fused as gamma
from capsweep.models.routing.example import Agreement
from capsweep.models.settings import CapsuleSettings
from capsweep.models.votes import cast_votes, fused_products
from capsweep.models.votes.fused import FusedVotes

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def votes_equal_the_literal_form(grid, window, pose, batch, shared, questions, types=(2, 2)):
    offsets, positions = window.area, math.prod(window.positions(grid))
    shapes = [
        (*grid, types[0], pose, pose, batch),
        (1 if shared else offsets, *types, pose, pose),
        (*grid, types[0], batch),
        (positions, offsets, *types),
        (positions, offsets, *types, batch),
        *[(positions, types[1], pose, pose, batch)] * 2,
    ]
    inputs = [torch.rand(s, dtype=torch.float64, device=DEVICE, requires_grad=True) for s in shapes]
    poses, weights, active, z, z_by_image, centres, precisions = inputs
    results = []
    for form in ("triton", "literal"):
        votes = cast_votes(form, poses, weights, window)
        outputs = [*votes.moments(active, z)] if "shared" in questions else []
        outputs += votes.moments(active, z_by_image) if "by image" in questions else []
        outputs += votes.moments(active, z[0].expand_as(z)) if "one z" in questions else []
        outputs += [votes.agreement(centres)] if "agreement" in questions else []
        outputs += [votes.distance(centres, precisions)] if "distance" in questions else []
        loss = sum(output.sin().sum() for output in outputs)
        results.append([*outputs, *torch.autograd.grad(loss, inputs, materialize_grads=True)])
    torch.testing.assert_close(*results, rtol=1e-6, atol=1e-6)


def a_users_class_runs_on_the_kernels():
    layer = Agreement(LayerShape((3, 3), Window(2, 1), 1, 2, pose=2), CapsuleSettings())
    layer.to(DEVICE, torch.float64)
    shapes, results = [(3, 3, 1, 3), (3, 3, 1, 2, 2, 3)], []
    inputs = [torch.rand(s, dtype=torch.float64, device=DEVICE, requires_grad=True) for s in shapes]
    for form in ("triton", "literal"):
        layer.form = form
        spy = mock.patch.object(FusedVotes, "_layer", autospec=True, side_effect=FusedVotes._layer)
        with spy as used:
            outputs = layer(*inputs)
        assert used.call_count == (2 if form == "triton" else 0)  # the agreement and the last mean
        loss = sum(output.sin().sum() for output in [*outputs, *layer.terms])
        results.append([*outputs, *torch.autograd.grad(loss, [*inputs, layer.weights])])
    torch.testing.assert_close(*results, rtol=1e-6, atol=1e-6)


def products_cover_several_ragged_tiles():
    with mock.patch.dict(fused_products.OPTIONS, SIDE=16):
        votes_equal_the_literal_form((1, 1), Window(1, 1), 3, 7, False, ["shared"], types=(6, 7))


def draws_have_the_gammas_distribution_and_gradient():
    alphas = torch.tensor([1e-6, 0.01, 1.0, 30.0, 1e6], device=DEVICE)
    log_alphas = alphas.log()[:, None].repeat(1, 1024).requires_grad_()
    with mock.patch.object(gamma, "BLOCK", gamma.BLOCK if DEVICE == "cuda" else 8192):
        every_draw = gamma.triton_log_gamma(log_alphas)
    (every_slope,) = torch.autograd.grad(every_draw.sum(), log_alphas)
    for alpha, draws, slopes in zip(alphas.tolist(), every_draw, every_slope, strict=True):
        assert scipy.stats.kstest(draws.tolist(), scipy.stats.loggamma(alpha).cdf).pvalue > 1e-3
        exact = alpha * scipy.special.polygamma(1, alpha)  # of E log x = digamma(alpha)
        assert abs(slopes.mean() - exact) < 4 * slopes.std() / 32 + 1e-4 * exact


@triton.jit
def _slopes(ds, ts, slopes, COUNT: tl.constexpr):
    index = tl.arange(0, COUNT)
    tl.store(slopes + index, gamma._log_slope(tl.load(ds + index), tl.load(ts + index)))


def float32_gives_each_draws_gradient():
    """Against differences of SciPy's quantiles, over every concentration that a study allows."""
    a = 1 + torch.logspace(-6, 8, 16, dtype=torch.float64)[:, None].repeat(1, 4)
    levels = [1e-3, 0.3, 0.6, 0.999]

    def quantiles(shape):
        return torch.tensor(scipy.special.gammaincinv(shape.numpy(), levels))

    exact = (quantiles(a * 1.0001) / quantiles(a * 0.9999)).log() / (0.0002 * a)
    d = a - 1 / 3
    t = (quantiles(a) / d) ** (1 / 3) - 1
    found = torch.empty(a.shape, device=DEVICE)
    _slopes[(1,)](d.float().to(DEVICE), t.float().to(DEVICE), found, COUNT=a.numel())
    torch.testing.assert_close(found.double().cpu(), exact, rtol=5e-4, atol=0)


def all_compile_and_the_shared_backward_pass_is_matrix_products():
    script = runpy.run_path(Path(__file__).parents[1] / "scripts/count_instructions.py")
    for launch in script["launches"](per_image=True):
        assert script["compiled"](launch, 90).asm["cubin"]
        if "RAW" in launch.options:
            launch.options["RAW"] = True
            assert script["compiled"](launch, 90).asm["cubin"]
    for tf32 in (False, True):
        torch.backends.cuda.matmul.allow_tf32 = tf32
        for launch in script["launches"](per_image=False):
            code = script["compiled"](launch, 89).asm["ptx"]
            assert "fma.rn.f64" not in code
            if "PRECISION" in launch.options:
                assert ("mma" in code) == tf32
                assert tf32 or "shfl" not in code


if __name__ == "__main__":
    torch.manual_seed(0)
    if sys.argv[1] == "compile":
        all_compile_and_the_shared_backward_pass_is_matrix_products()
    else:
        votes_equal_the_literal_form((2, 4), Window(2, 1, 3), 3, 3, False, ["one z", "distance"])
        votes_equal_the_literal_form((3, 4), Window(2, 2), 4, 35, True, ["shared", "agreement"])
        votes_equal_the_literal_form((4, 2), Window(2, 2, 1), 2, 35, False, ["by image"])
        products_cover_several_ragged_tiles()
        a_users_class_runs_on_the_kernels()
        draws_have_the_gammas_distribution_and_gradient()
        float32_gives_each_draws_gradient()
