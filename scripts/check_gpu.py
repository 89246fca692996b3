"""All that should be run the first time that capsweep meets a GPU, in under 20 minutes.

    python scripts/check_gpu.py [FOLDER] [--small]

It runs the doctor, the benchmark with its targets, a profile, and a search on all of MNIST. Each
stage has a time limit and writes its output to FOLDER, and the next one starts whatever became of
it. The exit status is 0 if every stage succeeded and no target was missed.
"""

import argparse
import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

LIMITS = {"doctor": 210, "step": 60, "targets": 450, "profile": 50, "search": 390}  # seconds
GRACE_SECONDS = 6  # for a stage to stop by itself, once its time is up
SEARCH = ["train.epochs=4", "search.trials=8", "search.max_hours=0.05", "search.finalists=2"]
SEARCH += ["search.finalist_seeds=1", "seeds=2"]
SMALL_SEARCH = ["train.epochs=1", "search.trials=2", "search.finalists=1", "seeds=1"]
SMALL_SEARCH += ["search.finalist_seeds=0", "data.train_size=256", "data.val_size=128", "--no-test"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", nargs="?", type=Path, default=Path("results/gpu-check"))
    parser.add_argument("--small", action="store_true", help="tiny sizes and no limits, for a CPU")
    parser.add_argument("--stage", choices=LIMITS, help=argparse.SUPPRESS)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    if given.stage == "profile":
        profile(given.small)
        return 0
    if given.stage:
        bench(given.stage, given.folder, given.small)
        return 0

    capsweep = [sys.executable, "-m", "capsweep"]
    search = ["run", "mnist-search", "--fresh", "--out", str(given.folder)]
    search += SMALL_SEARCH if given.small else SEARCH
    commands = {"doctor": [*capsweep, "doctor", "--json"], "search": [*capsweep, *search]}
    own = [sys.executable, __file__, str(given.folder)]
    if given.small:
        own.append("--small")
    problems = []
    for stage, limit in LIMITS.items():
        output = given.folder / f"{stage}.{'json' if stage == 'doctor' else 'txt'}"
        command = commands.get(stage, [*own, "--stage", stage])
        problem = run(stage, command, output, None if given.small else limit)
        if problem:
            problems.append(f"{stage} {problem}")
        if stage != "doctor":
            print(output.read_text(), flush=True)
        elif not (problem or given.small or json.loads(output.read_text())["nodes"][0]["gpus"]):
            print(f"torch can use no GPU here; {output} says why. For a CPU, add --small.")
            return 1
        elif not problem:  # so short a search could not afford self-tests of its own
            passed = json.loads(output.read_text())["nodes"][0]["fast_paths"]
            commands["search"] += [f"resources.{path}=true" for path in passed]
    print("\n".join(problems) or "Every stage succeeded.")
    print(f"The output is in {given.folder}.")
    return 1 if problems else 0


def run(stage: str, command: list[str], output: Path, limit: float | None) -> str | None:
    print(f"== {stage}", flush=True)
    started = time.monotonic()
    with output.open("w") as file, subprocess.Popen(command, stdout=file) as process:
        try:
            status = process.wait(limit)
        except subprocess.TimeoutExpired:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
            process.kill()
            return f"was stopped after {limit} s"
    print(f"== {stage} took {time.monotonic() - started:.0f} s", flush=True)
    return f"ended with status {status}" if status else None


def workload(small: bool):
    from capsweep.bench.steps import Workload

    return Workload((4, 2, 2, 2), batch=4, size=17) if small else None


def bench(part: str, folder: Path, small: bool) -> None:
    from capsweep.bench.suite import run_benchmarks
    from capsweep.bench.text import format_benchmarks

    metrics = run_benchmarks(None, 2, [part], workload(small))
    (folder / f"{part}.json").write_text(json.dumps(metrics, indent=2))
    print(format_benchmarks(metrics))
    missed = [name for name, row in metrics.get("targets", {}).items() if row["met"] is False]
    if missed:
        sys.exit(f"Missed the target: {', '.join(missed)}")


def profile(small: bool) -> None:
    """The kernels of eager steps, which are those that a graph would replay."""
    import torch

    from capsweep.bench.steps import Contender, Workload
    from capsweep.devices.timing import stepper

    on_gpu = torch.cuda.is_available()
    device = torch.device("cuda" if on_gpu else "cpu")
    work = workload(small) or Workload((128, 16, 16, 16))
    forms = ["auto", "triton"] if on_gpu else ["auto"]
    order = "self_device_time_total" if on_gpu else "self_cpu_time_total"
    for form in forms:
        steps = stepper(Contender(form=form).run(work, device), 5)
        steps()
        with torch.profiler.profile() as profiler:
            steps()
        table = profiler.key_averages().table(sort_by=order, row_limit=15)
        print(f"Five steps in the form {form}\n{table}", flush=True)


if __name__ == "__main__":
    sys.exit(main())
