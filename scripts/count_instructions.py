"""Compile the Triton kernels for some cards, and count their instructions. It needs no GPU.

    python scripts/count_instructions.py [--cards 89,90] [--tf32] [--per-image]

The kernels are those that a step of `uncertain` launches at [128, 16, 16, 16] and batch 128. Counts
come from the machine code (SASS). Those of the votes' kernels are of the innermost loop, over all
warps, for one link and 32 images. Those of the Gamma kernel are of its whole text. A count is no
time: it leaves out waiting for memory, and conflicts in shared memory.
"""

import argparse
import re
import subprocess
import tempfile
from collections import Counter
from typing import Any, NamedTuple
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from capsweep.models.geometry import ImageShape
from capsweep.models.priors.fused import triton_log_gamma
from capsweep.models.settings import UncertainSettings
from capsweep.models.votes.fused import FusedVotes

WIDTHS = [128, 16, 16, 16]
BATCH = 128
CARDS = "89,90"  # the L4 of cluster/gpu.yaml; the H100 and H200
KINDS = {
    "shuffles": r"SHFL",
    "barriers": r"BAR",
    "float64": r"D(ADD|MUL|FMA|SETP|MMA)|.*(F64|64H)",
    "mma": r"HG?MMA",
    "fma": r"F(FMA|MUL|ADD)",
    "shared": r"(LD|ST)S",
    "global": r"(LDG|STG|RED|ATOM)",
}
TYPES = {torch.float32: "*fp32", torch.int64: "*i64"}


class Launch(NamedTuple):
    kernel: Any
    arguments: tuple[Any, ...]
    options: dict[str, Any]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cards", default=CARDS, help="compute capabilities")
    parser.add_argument("--tf32", action="store_true")
    parser.add_argument("--per-image", action="store_true", help="route as the rivals do")
    given = parser.parse_args()
    torch.backends.cuda.matmul.allow_tf32 = given.tf32
    columns = ["all", *KINDS, "registers", "spilled"]
    print(f"{'':20}" + "".join(f"{column:>10}" for column in columns))
    for launch in launches(given.per_image):
        for card in given.cards.split(","):
            found = counts(launch, int(card))
            name = f"{launch.kernel.__name__} sm_{card}"
            print(f"{name:20}" + "".join(f"{found[column]:10.4g}" for column in columns))


def launches(per_image: bool) -> list[Launch]:
    """What the first routing layer launches, once for each kernel. Nothing is run."""
    image = ImageShape(channels=3, size=32, classes=10)
    layer = UncertainSettings(widths=WIDTHS).layer_shapes(image)[0]
    links = (layer.window.area, layer.parts, layer.parents)
    poses = torch.empty(*layer.grid, layer.parts, layer.pose, layer.pose, BATCH, requires_grad=True)
    votes = FusedVotes(poses, torch.empty(*links, layer.pose, layer.pose), layer.window)
    active = torch.empty(*layer.grid, layer.parts, BATCH)
    found = {}

    def note(kernel: Any, *arguments: Any, grid: Any, warmup: bool, **options: Any) -> None:
        found[kernel.__name__] = Launch(kernel, arguments, options)

    with mock.patch.object(triton.JITFunction, "run", note):
        if per_image:
            moments = votes.moments(active, torch.empty(layer.positions, *links, BATCH))
            votes.distance(moments.mean_PJQRB, moments.variance_PJQRB)
        else:
            moments = votes.moments(active, triton_log_gamma(torch.empty(layer.positions, *links)))
        moments.mean_PJQRB.sum().backward()
    return list(found.values())


def compiled(launch: Launch, card: int) -> Any:
    """As the launch itself would compile it on that card."""
    names = launch.kernel.arg_names
    constants = {name: value for name, value in launch.options.items() if name in names}
    options = {name: value for name, value in launch.options.items() if name not in names}
    signature = {}
    aligned = {}
    for place, argument in enumerate(launch.arguments):
        signature[names[place]] = "i32"
        if isinstance(argument, torch.Tensor):
            signature[names[place]] = TYPES[argument.dtype]
            aligned[(place,)] = [["tt.divisibility", 16]]
    signature |= dict.fromkeys(names[len(signature) :], "constexpr")
    source = triton.compiler.ASTSource(launch.kernel, signature, constants, aligned)
    return triton.compile(source, target=GPUTarget("cuda", card, 32), options=options)


def counts(launch: Launch, card: int) -> dict[str, float]:
    kernel = compiled(launch, card)
    code = {}
    for address, text in re.findall(r"/\*(\w{4,})\*/\s+(?:@\S+ )?(.*?);", dump(kernel, "-sass")):
        code[int(address, 16)] = text
    counted = list(code.values())
    scale = 1.0
    if "POSE" in launch.options:
        counted = innermost_loop(code)
        scale = kernel.metadata.num_warps * 32 / votes_a_turn(launch.options)
    found: dict[str, float] = {"all": scale * len(counted)}
    operations = Counter(text.split()[0] for text in counted)
    for kind, pattern in KINDS.items():
        found[kind] = scale * sum(n for name, n in operations.items() if re.match(pattern, name))
    usage = dict(re.findall(r"(REG|STACK):(\d+)", dump(kernel, "-res-usage")))
    return found | {"registers": int(usage["REG"]), "spilled": int(usage["STACK"])}  # in bytes


def votes_a_turn(options: dict[str, Any]) -> float:
    """The links times the images that one turn of a kernel's innermost loop deals with."""
    if "IMAGES" in options:
        return options["IMAGES"]
    pose = options["POSE"]
    return options["SIDE"] ** 2 * options["DEPTH"] / (pose**3 * (pose + 1))


def innermost_loop(code: dict[int, str]) -> list[str]:
    """Of the loops that hold no other, the longest. ptxas must not have unrolled it."""
    loops = []
    for address, text in code.items():
        branch = re.match(r"BRA.*0x(\w+)", text)
        if branch and int(branch[1], 16) < address:
            loops.append(range(int(branch[1], 16), address + 1))
    innermost = []
    for loop in loops:
        if not any(other != loop and other[0] in loop and other[-1] in loop for other in loops):
            innermost.append(loop)
    longest = max(innermost, key=len)
    return [text for address, text in code.items() if address in longest]


def dump(kernel: Any, what: str) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, what, file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


if __name__ == "__main__":
    main()
