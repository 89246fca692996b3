"""Regret by budget, for capsweep's search and its peers. docs/methods.md has the method.

python -m benchmarks.search recorded
python -m benchmarks.search reversed
python -m benchmarks.search lcbench --model lcbench/model.onnx
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.search import ours, peers
from benchmarks.search.problems import Config, LCBench, Problem, Recorded, Reversed

Searcher = Callable[[Problem, int, Sequence[float]], list[Config]]  # a pick for each budget

# By suite: our budgets with one job at a time, ours with several, and the peers'.
BUDGETS = {
    "lcbench": ((10 / 3, 5, 16 / 3, 8, 10, 15), (5, 8, 15), (5, 8, 10, 15, 16, 30)),
    "recorded": ((4, 6, 10, 20), (15,), (4, 6, 9, 10, 15, 20, 30)),
    "reversed": ((6, 9, 15), (15,), (4, 6, 9, 10, 15, 20)),
}


def cases(suite: str, model: Path | None, seeds: int) -> list[tuple[Problem, int]]:
    """Each problem, with each seed of the searcher."""
    problems: list[Problem]
    if suite == "lcbench":
        assert model is not None
        problems = [LCBench(model, task) for task in range(1, 35, 2)]
    elif suite == "recorded":
        problems = [Recorded(swapped=False), Recorded(swapped=True)] * 10
    else:
        problems = [Reversed(task) for task in range(12)]
    return list(zip(problems * seeds, range(len(problems) * seeds), strict=True))


def _our_picks(
    in_flight: int, problem: Problem, seed: int, budgets: Sequence[float]
) -> list[Config]:
    return [ours.pick(problem, seed, budget, in_flight) for budget in budgets]


def searchers(suite: str) -> dict[str, tuple[Searcher, Sequence[float]]]:
    alone, in_flight, of_peers = BUDGETS[suite]
    found: dict[str, tuple[Searcher, Sequence[float]]] = {}
    found["capsweep"] = (partial(_our_picks, 1), alone)
    found["capsweep, 8 in flight"] = (partial(_our_picks, 8), in_flight)
    found["capsweep, 16 in flight"] = (partial(_our_picks, 16), in_flight[-1:])
    for name, peer in peers.PEERS.items():
        found[name] = (partial(peers.picks, peer), of_peers)
    return found


def line(searcher: Searcher, budgets: Sequence[float], tasks: list[tuple[Problem, int]]) -> str:
    """The mean regret at each budget, with its standard error."""
    regrets = []
    for problem, seed in tasks:
        regrets.append([problem.regret(pick) for pick in searcher(problem, seed, budgets)])
    cells = []
    for budget, column in zip(budgets, np.transpose(regrets), strict=True):
        error = column.std(ddof=1) / np.sqrt(len(column))
        cells.append(f"{budget:.3g}: {column.mean():.1f} ± {error:.1f}")
    return "   ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suite", choices=list(BUDGETS))
    parser.add_argument("--model", type=Path, help="YAHPO Gym's lcbench/model.onnx")
    parser.add_argument("--seeds", type=int, default=5, help="searches for each problem")
    parser.add_argument("--only", nargs="+", metavar="SEARCHER", help="by default, all")
    arguments = parser.parse_args()
    if arguments.suite == "lcbench" and arguments.model is None:
        parser.error("lcbench needs --model")

    torch.set_num_threads(1)  # GPSampler's matrices are small
    tasks = cases(arguments.suite, arguments.model, arguments.seeds)
    everyone = searchers(arguments.suite)
    for name in arguments.only or everyone:
        print(f"{name:24}", line(*everyone[name], tasks), flush=True)


if __name__ == "__main__":
    main()
