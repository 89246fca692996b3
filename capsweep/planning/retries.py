"""Which failed runs are tried again.

A run that diverges on a fast path that `auto` chose gets one more try without it. It starts again,
since the fast path may have spoiled its weights long before they turned NaN. The run's
`environment` holds that state, so the try outlasts a kill, and MLflow shows it.
"""

from collections.abc import Mapping
from dataclasses import replace

from capsweep.planning.plan import Plan
from capsweep.planning.runs import StoredRun
from capsweep.planning.spec import RowSpec
from capsweep.study.resources import FAST_PATHS

USED_PATHS = "fast_paths"  # those that any epoch of the run's history was trained on
DIVERGED_ON = "diverged_on"  # those that `auto` chose for the first try, if this is the second


def reopened_runs(row: RowSpec, plan: Plan) -> list[StoredRun]:
    """The failures that a new start of the study tries again, as unfinished runs.

    Failed trials are left as they are once any has finished or won, or they could change a winner
    that has seen the test set.
    """
    search_runs: list[StoredRun] = []
    for trial in plan.trials:
        search_runs += trial.runs.values()
    final_runs = [slot.run for slot in plan.finals.slots if slot.run] if plan.finals else []
    has_a_result = plan.finals is not None or any(run.status == "done" for run in search_runs)
    is_out_of_time = has_a_result and row.search and row.search.is_out_of_time(plan.search_seconds)

    reopened = []
    for run in [*search_runs, *final_runs]:
        if run.status != "failed":
            continue
        if run.diverged and may_blame_a_fast_path(run, row):
            if run.place.final or not is_out_of_time:  # else it would be pruned at once
                reopened.append(on_the_plain_path(run, row))
        elif not run.diverged and (run.place.final or not has_a_result):
            reopened.append(replace(run, status="running", cause=""))
    return reopened


def is_second_try(run: StoredRun) -> bool:
    return DIVERGED_ON in run.environment


def may_blame_a_fast_path(run: StoredRun, row: RowSpec) -> bool:
    return not is_second_try(run) and bool(chosen_by_auto(run, row))


def chosen_by_auto(run: StoredRun, row: RowSpec) -> list[str]:
    """The fast paths that the run has used although nobody asked for them."""
    asked = row.fast_paths()
    return [path for path in used_paths(run.environment) if not asked.get(path)]


def on_the_plain_path(run: StoredRun, row: RowSpec) -> StoredRun:
    """The run at the start of its second try."""
    environment = {DIVERGED_ON: ",".join(chosen_by_auto(run, row))}
    return replace(
        run,
        status="running",
        cause="",
        diverged=False,
        history=[],
        source=None,
        environment=environment,
    )


def used_paths(*environments: Mapping[str, str]) -> list[str]:
    named: list[str] = []
    for environment in environments:
        named += environment.get(USED_PATHS, "").split(",")
    return [path for path in FAST_PATHS if path in named]
