"""The training step of the costliest rivals beside its arithmetic: python -m benchmarks.rivals

The arithmetic is timed at the rate of a large float32 matrix product. Where torch's convolutions
are faster than its matrix products, as on AMD processors, a step can take less.
"""

import statistics
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from capsweep.bench.steps import flops_a_second
from capsweep.devices.timing import Extent, stand_in, stepper, timed
from capsweep.study.configs import make_config
from capsweep.study.resources import Resources

MODELS = ("dynamic_authors", "inverted_attention_authors", "em_authors")
WIDTHS = {"default": {}, "64, 8, 16, 16": {"model.widths": [64, 8, 16, 16]}}
BATCH = 32
ROUNDS = 5
CPU = torch.device("cpu")

# Multiply-adds for one entry of a vote, forwards and backwards. Either step takes 4 to make it,
# twice, and 8 for its gradients. The M-step has 7 more, and the E-step 6.
M_STEP = 23
E_STEP = 22


def main() -> None:
    rate = flops_a_second(CPU)
    print(f"Batch {BATCH}, 32×32×3; {torch.get_num_threads()} threads, {rate / 1e9:.0f} GFLOP/s\n")
    print("| Model | Widths | Step, ms | Arithmetic, ms | Ratio |\n|---|---|---|---|---|")
    for model in MODELS:
        for name, widths in WIDTHS.items():
            settings = {"data.size": 32, "train.batch_size": BATCH, "model.name": model} | widths
            run = stand_in(make_config(settings), Extent(3, 10, BATCH, BATCH), Resources(), CPU)
            step = stepper(run)
            flops = counted_by_torch(step)
            if model == "em_authors":
                flops += em_sums(run.net)
            taken = 1000 * statistics.median(timed(step, CPU) for _ in range(ROUNDS))
            floor = 1000 * flops / rate
            print(f"| `{model}` | {name} | {taken:.0f} | {floor:.0f} | {taken / floor:.2f} |")


def counted_by_torch(step: Callable[[], object]) -> int:
    """Convolutions and matrix products. It does not see into the C kernel."""
    with FlopCounterMode(display=False) as counter:
        step()
    return counter.get_total_flops()


def em_sums(net: Any) -> int:
    """Of the layers that the kernel routes, which are all below the classes."""
    rounds = net.settings.iterations
    entries = 0
    for layer in net.layers[:-1]:
        shape = layer.shape
        entries += shape.positions * shape.window.area * shape.parts * shape.parents * shape.pose**2
    return 2 * BATCH * entries * (rounds * M_STEP + (rounds - 1) * E_STEP)


if __name__ == "__main__":
    main()
