"""Times the training step of this checkout beside that of another, such as an older version.

    python scripts/compare_speed.py OTHER [MODEL ...] [--rounds N]

Each checkout has a process of its own, and builds the step that its `capsweep bench` times. The
two take turns, so that a busy moment hits them alike.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

# Takes one step of the model that each line names, and answers with the seconds.
WORKER = """
import functools, sys, time, torch
from capsweep.bench.steps import Contender, Workload, stepper

@functools.cache
def step(model):
    return stepper(Contender(model).run(Workload(), torch.device("cpu")))

for line in sys.stdin:
    take, started = step(line.strip()), time.perf_counter()
    take()
    seconds = time.perf_counter() - started
    time.sleep(0.02)  # idle threads spin for a moment, which would slow the other process
    print(seconds, flush=True)
"""
WARM_UP = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("other", type=Path, help="the root folder of the other checkout")
    parser.add_argument("models", nargs="*", default=["uncertain", "em", "vb", "dynamic"])
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    if not (options.other / "capsweep" / "bench").is_dir():
        parser.error(f"{options.other} is not a checkout of capsweep")
    if options.rounds < 2:
        parser.error("--rounds should be at least 2")
    with worker(options.other) as other, worker(Path(__file__).parents[1]) as this:
        print(f"{'median of':<20}{'other ms':>10}{'this ms':>10}{'speed-up':>10}  its quartiles")
        for model in options.models:
            compare(model, other, this, options.rounds)


def compare(
    model: str, other: subprocess.Popen[str], this: subprocess.Popen[str], rounds: int
) -> None:
    for _ in range(WARM_UP):
        seconds(other, model)
        seconds(this, model)
    their_times = []
    our_times = []
    ratios = []
    for _ in range(rounds):
        their_times.append(seconds(other, model))
        our_times.append(seconds(this, model))
        ratios.append(their_times[-1] / our_times[-1])
    theirs = 1000 * statistics.median(their_times)
    ours = 1000 * statistics.median(our_times)
    low, ratio, high = statistics.quantiles(ratios)
    print(f"{model:<20}{theirs:>10.1f}{ours:>10.1f}{ratio:>9.2f}×  {low:.2f} to {high:.2f}")


def worker(root: Path) -> subprocess.Popen[str]:
    variables = os.environ | {"PYTHONPATH": str(root.resolve())}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(
        [sys.executable, "-c", WORKER], cwd=root, env=variables, text=True, **pipes
    )


def seconds(process: subprocess.Popen[str], model: str) -> float:
    print(model, file=process.stdin, flush=True)
    answer = process.stdout.readline()
    if not answer:
        sys.exit(f"the step of {model} failed; see above")
    return float(answer)


if __name__ == "__main__":
    main()
