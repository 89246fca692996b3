"""The coverage of `table.spread: bootstrap`, as a Markdown table: python -m benchmarks.intervals"""

import numpy as np

from benchmarks.intervals.coverage import coverage
from benchmarks.intervals.world import Design, truth

DESIGNS = {
    "200 images": Design(200),
    "200 images, 1 seed": Design(200, seeds=1, luck=0),
    "200 images, seeds differ more": Design(200, luck=0.15),
    "40 objects, correlation 0.2": Design(40, (5, 15), alike=0.2),
    "40 objects, correlation 0.5": Design(40, (5, 15), alike=0.5),
    "40 objects, correlation 0.8": Design(40, (5, 15), alike=0.8),
    "40 objects, 0.5, 5 folds, 1 seed": Design(40, (5, 15), alike=0.5, seeds=1, luck=0, folds=5),
}
# A metric, the first row's true error, and how many test sets are simulated.
CASES = [
    *(("error", error, 2000) for error in (2, 5, 15, 30)),
    ("sensitivity", 15, 2000),
    *(("auc", error, 1000) for error in (5, 15, 30)),
]


def main() -> None:
    titles = [f"{kind} {truth(kind, error, Design(1)):.0f}%" for kind, error, _ in CASES]
    print("Each cell: a row's interval / two rows' difference (a row's plain percentiles)\n")
    print(f"| Test set | {' | '.join(titles)} |\n{'|---' * (len(CASES) + 1)}|")
    rng = np.random.default_rng(29)
    for name, design in DESIGNS.items():
        cells = []
        for kind, error, trials in CASES:
            found = coverage(kind, error, design, trials, rng)
            cells.append("{row:.1f} / {difference:.1f} ({percentiles:.1f})".format(**found))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
