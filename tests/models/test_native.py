"""The C kernels under other compilers and for other processors, and their threads."""

import copy
import ctypes
import functools
import platform
import shutil
import struct
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Dirichlet, kl_divergence

from capsweep.models import build
from capsweep.models.connectivity import Groups
from capsweep.models.native import compiler, linear, norm, recipes, softmax, warp
from capsweep.models.native import dirichlet as native_dirichlet
from capsweep.models.native.dirichlet import KernelKl
from capsweep.models.priors import dirichlet
from capsweep.models.unsupervised.canvas import Canvas
from capsweep.models.votes import kernel

pytestmark = pytest.mark.skipif(
    compiler.library_for(torch.ones(1), "votes.c") is None, reason="needs a C compiler"
)
x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 processor")
TESTS = Path(__file__).parents[1]
ARM, QEMU = "aarch64-linux-gnu-gcc", ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]


def needs(*programs):
    return pytest.mark.skipif(
        not all(map(shutil.which, programs)), reason=f"needs {' and '.join(programs)}"
    )


def logits_and_gradients(net, images):
    torch.manual_seed(1)
    logits = net(images)
    gradients = torch.autograd.grad(logits.sin().sum(), list(net.parameters()))
    return logits, torch.cat([gradient.flatten() for gradient in gradients])


def small(name, **settings):
    torch.manual_seed(0)
    net = build(name, channels=1, size=20, classes=3, widths=[4, 3, 2, 2], **settings)
    return net, torch.rand(37, 1, 20, 20)


def kl_and_warp():
    """Their values and gradients."""
    net, _ = small("uncertain")
    logs = [p for name, p in net.named_parameters() if "concentration" in name]
    for log in logs:
        log.data += torch.randn_like(log)
    templates, poses = torch.rand(3, 2, 5, 5), torch.eye(2, 3) + 0.3 * torch.randn(4, 3, 2, 3)
    inputs = [*logs, templates.requires_grad_(), poses.requires_grad_()]
    kl, values = net.kl(), Canvas(12, 5, 8).warp(templates, poses).values_BCMW
    return [kl, values, *torch.autograd.grad(kl + values.sin().sum(), inputs)]


def assert_float32_equals_the_literal_form(monkeypatch):
    """Between them, the cases call every function of every kernel."""
    found = []
    for switch in ("on", "off"):
        with monkeypatch.context() as patch:
            patch.setenv("CAPSWEEP_KERNEL", switch)
            found.append(kl_and_warp())
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-4)
    cases = [
        ("uncertain", {}, 37),
        ("uncertain", {}, 2),  # two positions share a vector, on any processor
        ("em", {"iterations": 2}, 37),
        ("dynamic", {"iterations": 2}, 37),
    ]
    for name, settings, batch in cases:
        net, images = small(name, **settings)
        images = images[:batch]
        ours = logits_and_gradients(copy.deepcopy(net), images)
        with monkeypatch.context() as patch:
            patch.setenv("CAPSWEEP_KERNEL", "off")
            literal = logits_and_gradients(net.use_form("literal"), images)
        for one, other in zip(ours, literal, strict=True):
            assert (one - other).norm() < 1e-3 * other.norm(), name


@pytest.mark.slow
@pytest.mark.filterwarnings("error:capsule layers run on slower")
@pytest.mark.parametrize(
    "command",
    [
        pytest.param("", id="the usual one"),
        pytest.param("clang", marks=needs("clang")),
        pytest.param("gcc -mno-avx512f", marks=[pytest.mark.long, x86, needs("gcc")]),
        pytest.param("gcc -mno-avx", marks=[pytest.mark.long, x86, needs("gcc")]),
        pytest.param("clang -mno-avx512f", marks=[pytest.mark.long, x86, needs("clang")]),
    ],
)
def test_each_compiler_gives_the_literal_form(command, monkeypatch):
    monkeypatch.setenv("CC", command)
    assert_float32_equals_the_literal_form(monkeypatch)


@pytest.fixture
def emulate(monkeypatch, tmp_path):
    """Sends every call of a kernel to an emulator. Each function keeps one running."""

    def start(linker, emulator, library):
        replay = tmp_path / "replay"
        subprocess.run([linker, TESTS / "replay.c", "-o", replay], check=True)

        @functools.cache
        def process(recipe, function):
            command = [*emulator, replay, library(recipe), function]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            return running.enter_context(subprocess.Popen(command, **pipes))

        def emulated(like, file, function, *fields, pose=4):
            real = "double" if like.dtype == torch.float64 else "float"
            replay_call(process(recipes.Recipe(file, real, pose), function), fields)

        for module in (kernel, linear, native_dirichlet, norm, softmax, warp):
            monkeypatch.setattr(module, "call", emulated)

    with ExitStack() as running:
        yield start


def replay_call(process, fields):
    process.stdin.write(struct.pack("q", len(fields)))
    for field in fields:
        if isinstance(field, torch.Tensor):
            process.stdin.write(struct.pack("qq", 0, field.nbytes))
            process.stdin.write(field.detach().numpy().tobytes())
        else:
            layout = "dq" if isinstance(field, float) else "qq"
            process.stdin.write(struct.pack(layout, field or 0, 0))
    process.stdin.flush()
    for field in fields:
        if isinstance(field, torch.Tensor):
            written = process.stdout.read(field.nbytes)
            assert len(written) == field.nbytes, "the kernel failed"
            ctypes.memmove(field.data_ptr(), written, field.nbytes)


@pytest.mark.slow
@needs(ARM, QEMU[0])
@pytest.mark.parametrize(
    "command",
    [
        ARM,
        pytest.param("clang --target=aarch64-linux-gnu", marks=[pytest.mark.long, needs("clang")]),
    ],
)
def test_64_bit_arm_gives_the_literal_form(command, emulate, monkeypatch, tmp_path):
    @functools.cache
    def library(recipe):
        built = tmp_path / recipe.name
        subprocess.run([*command.split(), *recipe.arguments(built)], check=True)
        return built

    emulate(ARM, QEMU, library)
    assert_float32_equals_the_literal_form(monkeypatch)
    assert library.cache_info().currsize == len(list(recipes.SOURCES.glob("*.c")))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The folder where a new wheel is installed. pip fetches Zig to build it."""
    folder = tmp_path_factory.mktemp("wheel")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", folder, TESTS.parent], check=True)
    built = next(folder.glob("*.whl"))
    subprocess.run([*pip, "install", "--no-deps", "--target", folder, built], check=True)
    return folder


def carried_by(wheel, target):
    return wheel / "capsweep" / "models" / "native" / recipes.CARRIED / target.folder()


@pytest.mark.slow
@pytest.mark.long
def test_a_wheel_needs_no_compiler(wheel, tmp_path):
    script = """
import torch
from capsweep.models import build
from capsweep.models.native.compiler import library_for
for pose in range(1, 9):
    net = build("uncertain", channels=1, size=20, classes=3, widths=[4, 2, 2, 2], pose_size=pose)
    images, found = torch.rand(19, 1, 20, 20), []
    for form in ("auto", "literal"):
        torch.manual_seed(0)
        loss = net.use_form(form)(images).sin().sum() + net.kl()
        found.append(torch.autograd.grad(loss, net.layers[0].weights)[0])
    assert (found[0] - found[1]).norm() < 0.01 * found[1].norm(), pose
print(library_for(images, "votes.c").origin)
"""
    command = [sys.executable, "-W", "error:capsule layers run on slower", "-c", script]
    bare = {"PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    assert subprocess.check_output(command, cwd=wheel, env=bare).startswith(b"prebuilt for")
    expected = {recipe.name for recipe in recipes.carried_recipes()}
    for target in recipes.TARGETS:
        assert {path.name for path in carried_by(wheel, target).iterdir()} == expected


@pytest.mark.slow
@pytest.mark.long
@x86
@needs("gcc", ARM, QEMU[0], "qemu-x86_64")
@pytest.mark.parametrize(
    ("name", "linker", "emulator"),
    [
        ("Linux x86_64 AVX512", "gcc", []),  # which QEMU lacks
        ("Linux x86_64 AVX2", "gcc", ["qemu-x86_64", "-cpu", "Haswell"]),
        ("Linux x86_64", "gcc", ["qemu-x86_64", "-cpu", "core2duo"]),
        ("Linux aarch64", ARM, [*QEMU, "-cpu", "cortex-a53"]),
    ],
)
def test_a_wheel_gives_the_literal_form_on_old_processors(
    name, linker, emulator, wheel, emulate, monkeypatch
):
    if not emulator and torch.backends.cpu.get_cpu_capability() != "AVX512":
        pytest.skip("needs AVX-512")
    target = next(one for one in recipes.TARGETS if one.name == name)
    emulate(linker, emulator, lambda recipe: carried_by(wheel, target) / recipe.name)
    assert_float32_equals_the_literal_form(monkeypatch)


@pytest.mark.skipif(torch.__version__ < "2.10", reason="an older torch does not lend its threads")
def test_the_kernels_run_on_torchs_threads_and_repeat_exactly():
    library = compiler.library_for(torch.ones(1), "gradients.c")
    assert ctypes.c_void_p.in_dll(library, "parallel_for").value
    earlier, (net, images) = torch.get_num_threads(), small("uncertain")
    alone = logits_and_gradients(net, images)
    torch.set_num_threads(3)
    try:
        first, second = (logits_and_gradients(net, images) for _ in range(2))
    finally:
        torch.set_num_threads(earlier)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, alone, rtol=1e-3, atol=1e-3)


@given(
    keys=st.lists(st.integers(0, 4), min_size=1, max_size=9),
    sizes=st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(1, 70)),
    spread=st.sampled_from([1, 30, 1000]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_the_softmax_kernel_equals_torchs(keys, sizes, spread, dtype):
    torch.manual_seed(0)
    keys = torch.tensor(keys)
    logits = spread * torch.randn(len(keys), *sizes, dtype=dtype)
    logits[:, :, 1:, ::3] = -torch.inf  # as a mask leaves them
    ours, theirs = Groups(keys, axis=2).softmax(logits.requires_grad_()), torch.empty_like(logits)
    assert "LinkSoftmax" in ours.grad_fn.name()
    for key in keys.unique():
        own = logits[keys == key]
        theirs[keys == key] = (own - own.detach().amax((0, 2), keepdim=True)).exp()
        theirs[keys == key] /= theirs[keys == key].sum((0, 2), keepdim=True)
    weights = torch.randn_like(logits)
    torch.testing.assert_close(
        *([z, *torch.autograd.grad(z, logits, weights)] for z in (ours, theirs))
    )


@given(
    sizes=st.tuples(st.integers(1, 9), st.integers(1, 19), st.integers(1, 70)),
    outputs=st.lists(st.integers(1, 19), min_size=1, max_size=2),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_the_linear_kernel_equals_torchs(sizes, outputs, dtype):
    torch.manual_seed(0)
    rows = torch.randn(sizes, dtype=dtype, requires_grad=True)
    matrices = [torch.randn(n, sizes[1], dtype=dtype, requires_grad=True) for n in outputs]
    both = linear.RowMaps.apply(rows, *matrices), [matrix @ rows for matrix in matrices]
    weights = [torch.randn_like(one) for one in both[0]]
    found = ([*one, *torch.autograd.grad(one, [*matrices, rows], weights)] for one in both)
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


@given(
    keys=st.lists(st.integers(0, 4), min_size=1, max_size=9),
    sizes=st.tuples(st.integers(1, 3), st.integers(1, 19)),
    prior=st.sampled_from([1e-6, 0.1, 1, 10, 1e4]),
    spread=st.sampled_from([0, 0.01, 3]),
)
def test_the_kl_kernel_equals_torchs_distributions(keys, sizes, prior, spread):
    torch.manual_seed(0)
    keys, prior = torch.tensor(keys), torch.tensor(prior, dtype=torch.float64)
    log_alpha = prior.log() + spread * torch.randn(len(keys), *sizes, dtype=torch.float64)
    groups, theirs = Groups(keys, axis=2), 0
    ours = KernelKl.apply(log_alpha.requires_grad_(), prior, groups.starts, groups.members_E)
    for key in keys.unique():
        alpha = log_alpha[keys == key].transpose(0, 1).flatten(1).exp()
        theirs += kl_divergence(Dirichlet(alpha), Dirichlet(prior.expand_as(alpha))).sum()
    found = ([kl, *torch.autograd.grad(kl, log_alpha)] for kl in (ours, theirs))
    torch.testing.assert_close(*found, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("threads", [1, 3])
def test_gamma_draws_on_several_threads_are_torchs_own(threads, monkeypatch):
    log_alpha, earlier = torch.linspace(-3, 5, 5000, requires_grad=True), torch.get_num_threads()
    found = []
    torch.set_num_threads(threads)
    try:
        for fewest in (0, 10_000):
            monkeypatch.setattr(dirichlet, "_WORTH_THREADS", fewest)
            torch.manual_seed(0)
            draws = dirichlet.log_gamma(log_alpha)
            found.append([draws, *torch.autograd.grad(draws.sum(), log_alpha)])
    finally:
        torch.set_num_threads(earlier)
    torch.testing.assert_close(*found, rtol=0, atol=0)
    torch.manual_seed(0)
    alpha = log_alpha.exp()
    boosted = torch.distributions.Gamma(alpha + 1, 1).rsample()
    plain = boosted.log() + torch.log1p(-torch.rand_like(alpha)) / alpha
    torch.testing.assert_close(found[0], [plain, *torch.autograd.grad(plain.sum(), log_alpha)])


def test_an_error_on_a_thread_is_raised():
    with pytest.raises(ZeroDivisionError):
        compiler.on_each_thread(lambda share: 1 / share)


@pytest.mark.parametrize("name", ["uncertain", "em"])
def test_a_nan_is_not_lost(name):
    net, images = small(name)
    net.layers[1].weights.data[0, 0, 0, 0, 0] = torch.nan
    assert net(images).isnan().all()
