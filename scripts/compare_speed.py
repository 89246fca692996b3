"""Times the training step of this checkout beside that of another, such as an older version.

    python scripts/compare_speed.py OTHER [MODEL ...] [--batch SIZE ...] [--threads N] [--rounds N]

Each checkout has a process of its own, and builds the step that its `capsweep bench` times. The
two take turns, and so do the batch sizes, so that a busy moment hits them alike.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

# Times one step of the model and batch size that each line names, and answers with the seconds.
WORKER = """
import functools, sys, time, torch
from capsweep.bench.steps import Contender, Workload, stepper

threads, clock = int(sys.argv[1]), getattr(time, sys.argv[2])
if threads:
    torch.set_num_threads(threads)

@functools.cache
def step(model, batch):
    return stepper(Contender(model).run(Workload(batch=int(batch)), torch.device("cpu")))

for line in sys.stdin:
    take = step(*line.split())
    take()  # as in an epoch, a step follows another, and finds the processor's caches warm
    started = clock()
    take()
    seconds = clock() - started
    time.sleep(0.02)  # idle threads spin for a moment, which would slow the other process
    print(seconds, flush=True)
"""
WARM_UP = 2
Worker = subprocess.Popen[str]


def main() -> None:
    options = read_options()
    here = Path(__file__).parents[1]
    with worker(options.other, options) as other, worker(here, options) as this:
        print(
            f"{'median of':<28}{'batch':>6}{'other ms':>10}{'this ms':>10}{'of largest':>12}"
            f"{'speed-up':>10}  its quartiles"
        )
        for model in options.models:
            compare(model, sorted(set(options.batch)), other, this, options.rounds)


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("other", type=Path, help="the root folder of the other checkout")
    parser.add_argument("models", nargs="*", default=["uncertain", "em", "vb", "dynamic"])
    parser.add_argument("--batch", type=int, nargs="+", default=[128], help="one size or several")
    parser.add_argument("--threads", type=int, help="by default, as many as torch chooses")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument(
        "--cpu-time", action="store_true", help="count CPU time, which other work disturbs less"
    )
    options = parser.parse_args()
    if not (options.other / "capsweep" / "bench").is_dir():
        parser.error(f"{options.other} is not a checkout of capsweep")
    if options.rounds < 2:
        parser.error("--rounds should be at least 2")
    if min(options.batch) < 2:
        parser.error("--batch should be at least 2")
    if options.threads is not None and options.threads < 1:
        parser.error("--threads should be at least 1")
    return options


def compare(model: str, batches: list[int], other: Worker, this: Worker, rounds: int) -> None:
    """Print a row for each batch size, with its time here as a share of the largest's."""
    their_times: dict[int, list[float]] = {batch: [] for batch in batches}
    our_times: dict[int, list[float]] = {batch: [] for batch in batches}
    for turn in range(WARM_UP + rounds):
        for batch in batches:
            theirs = seconds(other, model, batch)
            ours = seconds(this, model, batch)
            if turn >= WARM_UP:
                their_times[batch].append(theirs)
                our_times[batch].append(ours)
    for batch in batches:
        theirs = 1000 * statistics.median(their_times[batch])
        ours = 1000 * statistics.median(our_times[batch])
        share = statistics.median(ratios(our_times[batch], our_times[batches[-1]]))
        low, ratio, high = statistics.quantiles(ratios(their_times[batch], our_times[batch]))
        print(
            f"{model:<28}{batch:>6}{theirs:>10.1f}{ours:>10.1f}{share:>12.3f}"
            f"{ratio:>9.2f}×  {low:.2f} to {high:.2f}",
            flush=True,
        )


def ratios(times: list[float], others: list[float]) -> list[float]:
    return [time / other for time, other in zip(times, others, strict=True)]


def worker(root: Path, options: argparse.Namespace) -> Worker:
    clock = "process_time" if options.cpu_time else "perf_counter"
    command = [sys.executable, "-c", WORKER, str(options.threads or 0), clock]
    variables = os.environ | {"PYTHONPATH": str(root.resolve())}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=root, env=variables, text=True, **pipes)


def seconds(process: Worker, model: str, batch: int) -> float:
    print(model, batch, file=process.stdin, flush=True)
    answer = process.stdout.readline()
    if not answer:
        sys.exit(f"the step of {model} failed; see above")
    return float(answer)


if __name__ == "__main__":
    main()
