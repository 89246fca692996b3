"""A run that diverges on a fast path that `auto` chose is tried once more without it.

It starts again, since the fast path may have spoiled its weights long before they turned NaN.
The record's `environment` holds the state, so the try outlasts a kill, and MLflow shows it.
"""

from collections.abc import Mapping

from capsweep.devices.paths import PATHS
from capsweep.executors.job import Report
from capsweep.records.record import RunRecord
from capsweep.study.schema import Resources

FAST_PATHS = "fast_paths"  # those that any epoch of the run's history was trained on
DIVERGED_ON = "diverged_on"  # those that `auto` chose for the first try, if this is the second


def is_second_try(run: RunRecord) -> bool:
    return DIVERGED_ON in run.environment


def chosen_by_auto(run: RunRecord, resources: Resources) -> list[str]:
    """The fast paths that the run has used although nobody asked for them."""
    return [path for path in _paths(run.environment) if not getattr(resources, path)]


def may_be_to_blame(run: RunRecord, resources: Resources) -> bool:
    """Whether a fast path could be why the run diverges."""
    return not is_second_try(run) and bool(chosen_by_auto(run, resources))


def is_owed_a_try(run: RunRecord, resources: Resources) -> bool:
    """For a stored run. Records before format 3 take every divergence to be lasting."""
    return run.status == "failed" and run.lasting and may_be_to_blame(run, resources)


def start_again(run: RunRecord, resources: Resources) -> None:
    """Forget the first try, except for its paths."""
    run.environment = {DIVERGED_ON: ",".join(chosen_by_auto(run, resources))}
    run.status = "running"
    run.cause = ""
    run.lasting = False
    run.history = []
    run.copy_of = None
    run.started = 0


def carried_over(run: RunRecord, report: Report) -> dict[str, str]:
    """What the report's environment must not erase. A run may go on elsewhere, on other paths."""
    kept = {}
    if is_second_try(run):
        kept[DIVERGED_ON] = run.environment[DIVERGED_ON]
    continues = report.failure is not None or report.history[:1] == run.history[:1]
    if run.history and continues and _paths(run.environment):
        used = _paths(run.environment) + _paths(report.environment)
        kept[FAST_PATHS] = ",".join(path for path in PATHS if path in used)
    return kept


def _paths(environment: Mapping[str, str]) -> list[str]:
    named = environment.get(FAST_PATHS, "").split(",")
    return [path for path in PATHS if path in named]
