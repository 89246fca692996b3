"""Leaving out the parts of a Ray that one study has no use for, which take seconds to start."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from capsweep.environment import environment
from capsweep.executors.ray import private

_NOBODY_READS_THEM = {
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_timeline": "0",
    "RAY_task_events_report_interval_ms": "0",
}


@contextmanager
def without_services() -> Iterator[None]:
    """A Ray that starts in this block has no autoscaler, usage statistics or metrics."""
    with (
        environment(_NOBODY_READS_THEM),
        patch.object(private.Node, "start_monitor"),
        patch.object(private.Node, "start_api_server"),
        # Any answer but `None` starts the node's agent without its web server and reporters.
        patch.object(private.utils, "get_dashboard_dependency_error", return_value=ImportError()),
    ):
        yield


@contextmanager
def trials_on_waiting_workers() -> Iterator[None]:
    """Tune gives each trial a few of the driver's variables, for which Ray starts a new process.

    The workers of the driver's own Ray have inherited them.
    """
    with (
        patch.object(private.class_cache, "DEFAULT_ENV_VARS", {}),
        patch.object(private.class_cache, "ENV_VARS_TO_PROPAGATE", set()),
    ):
        yield
