"""The best config that earlier runs know for a row, on validation alone. Its search tries that."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Any

from capsweep.data.splits import Splits
from capsweep.errors import InputError
from capsweep.planning.ranking import as_cost
from capsweep.planning.runs import StoredRun
from capsweep.planning.spec import RowSpec
from capsweep.study.study import Variant


def best_known(
    variant: Variant, row: RowSpec, splits: Splits, runs: Iterable[StoredRun]
) -> dict[str, Any] | None:
    """As a point of the space. Only finished runs of the row's images and model count."""
    assert variant.search is not None
    objective = variant.search.objective[0]
    models = variant.model_names
    by_key: dict[str, dict[int, StoredRun]] = defaultdict(dict)  # and by seed: a copy counts once
    for run in runs:
        if run.status != "done" or run.config.model["name"] not in models:
            continue
        if row.accepts(run) and row.has_measured(run, objective):
            by_key[run.key][run.seed] = run

    direction = variant.search.direction(objective)
    costs = {}
    for key, seeds in by_key.items():
        costs[key] = as_cost(direction, fmean(run.metrics[objective] for run in seeds.values()))
    for key in sorted(costs, key=lambda key: (costs[key], key)):
        run = next(iter(by_key[key].values()))
        try:
            point = variant.point_near(run.config)
            if splits.fingerprint(variant.config(point).data) == run.data:
                return point
        except InputError:  # not every point of a space is a valid config
            continue
    return None
