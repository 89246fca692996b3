"""Leaving out the parts of a Ray that one study has no use for, which take seconds to start."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from capsweep.environment import environment
from capsweep.executors.ray import private

_NOBODY_READS_THEM = {
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_timeline": "0",
    "RAY_task_events_report_interval_ms": "0",
}
_WATCH_SECONDS = 5  # after that, Ray's own wait goes on
_POLL_SECONDS = 0.02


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
def node_noticed_at_once() -> Iterator[None]:
    """A starting Ray looks for its node only once a second."""
    get_node = private.services.get_node

    def get_node_once_it_is_up(address: str, node_id: str) -> Any:
        client = private.GcsClient(address=address)
        deadline = time.monotonic() + _WATCH_SECONDS
        while not client.get_all_node_info(timeout=_WATCH_SECONDS) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return get_node(address, node_id)

    with patch.object(private.services, "get_node", get_node_once_it_is_up):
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
