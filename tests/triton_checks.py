"""Run by `models/test_votes.py`: on a GPU if there is one, else in Triton's interpreter."""

import math
import sys
from unittest import mock

import scipy.special
import scipy.stats
import torch
import triton
from triton.backends.compiler import GPUTarget

from capsweep.models.geometry import LayerShape, Window
from capsweep.models.priors import fused as gamma
from capsweep.models.routing.example import Agreement
from capsweep.models.settings import CapsuleSettings
from capsweep.models.votes import cast_votes
from capsweep.models.votes import fused_kernels as fused
from capsweep.models.votes.fused import FusedVotes

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def votes_equal_the_literal_form(grid, window, pose, batch, shared, questions):
    offsets, positions = window.area, math.prod(window.positions(grid))
    shapes = [
        (*grid, 2, pose, pose, batch),
        (1 if shared else offsets, 2, 2, pose, pose),
        (*grid, 2, batch),
        (positions, offsets, 2, 2),
        (positions, offsets, 2, 2, batch),
        *[(positions, 2, pose, pose, batch)] * 2,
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


def draws_have_the_gammas_distribution_and_gradient():
    for alpha in (0.01, 1.0, 30.0, 1e6):
        log_alpha = torch.full((1024,), alpha, dtype=torch.float64, device=DEVICE).log()
        draws = gamma.triton_log_gamma(log_alpha.requires_grad_())
        (slopes,) = torch.autograd.grad(draws.sum(), log_alpha)
        assert scipy.stats.kstest(draws.tolist(), scipy.stats.loggamma(alpha).cdf).pvalue > 1e-3
        exact = alpha * scipy.special.polygamma(1, alpha)  # of E log x = digamma(alpha)
        assert abs(slopes.mean() - exact) < 4 * slopes.std() / 32 + 1e-4 * exact


def both_compile_for_an_h100():
    constants = {"POSE": 4, "WIDE": 4, "IMAGES": fused.IMAGES, "BLOCK": gamma.BLOCK}
    constants |= {"SUPPORT_FLOOR": 1e-8, "VARIANCE_FLOOR": 1e-4}
    types = dict.fromkeys([*fused.SIZES, "count"], "i32") | {"seeds": "*i64"}
    flags = [(False, False), (True, False), (True, True)]
    variants = [(fused.rate_votes, False, False), (gamma.draw_gamma, False, False)]
    variants += [(kernel, *one) for kernel in (fused.sum_votes, fused.score_votes) for one in flags]
    for kernel, per_image, raw in variants:
        constants |= {"PER_IMAGE": per_image, "RAW": raw}
        known = types | dict.fromkeys(constants, "constexpr")
        signature = {name: known.get(name, "*fp32") for name in kernel.arg_names}
        own = {name: value for name, value in constants.items() if name in signature}
        source = triton.compiler.ASTSource(kernel, signature, own)
        assert triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]


if __name__ == "__main__":
    torch.manual_seed(0)
    if sys.argv[1] == "compile":
        both_compile_for_an_h100()
    else:
        votes_equal_the_literal_form((3, 4), Window(2, 1, 3), 3, 3, False, ["one z", "distance"])
        votes_equal_the_literal_form((3, 4), Window(2, 2), 4, 35, True, ["shared", "agreement"])
        votes_equal_the_literal_form((4, 2), Window(2, 2, 1), 2, 35, False, ["by image"])
        a_users_class_runs_on_the_kernels()
        draws_have_the_gammas_distribution_and_gradient()
