"""Ray's Jobs API, with time limits, and with errors that say what to do."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO
from unittest.mock import patch
from urllib.parse import quote, urlsplit

import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobSubmissionClient

from capsweep.environment import environment
from capsweep.errors import InputError
from capsweep.executors.machine import cluster_address
from capsweep.executors.ray import private
from capsweep.formatting import one_line

_SECONDS = (5, 120)  # to connect, and for each part of an answer
_FIRST_SECONDS = (5, 20)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_ADVICE = "Give the address of the cluster's dashboard, such as http://127.0.0.1:8265"


class UnreachableError(InputError):
    """No Jobs API answers."""


class TakenError(InputError):
    """The cluster has a job of this id."""


@dataclass(frozen=True)
class RayJob:
    id: str
    status: str  # PENDING, RUNNING, SUCCEEDED, FAILED or STOPPED
    labels: dict[str, str]
    submitted: float
    message: str
    node: str

    @property
    def has_ended(self) -> bool:
        return self.status not in ("PENDING", "RUNNING")


class _Client(JobSubmissionClient):
    """Ray's client would wait for ever, and would send a proxy what is meant for loopback."""

    def _do_request(self, method: str, endpoint: str, **options: Any) -> requests.Response:
        options["timeout"] = _FIRST_SECONDS if endpoint == "/api/version" else _SECONDS
        if urlsplit(self.get_address()).hostname in _LOOPBACK:
            options["proxies"] = {"http": "", "https": "", "all": ""}
        return private.request(self, method, endpoint, **options)


class JobsApi:
    """Without a `token`, it is the user's own, wherever Ray looks for that."""

    def __init__(self, address: str, token: str | None = None) -> None:
        logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)
        self.address = address
        headers = {"Authorization": f"Bearer {token}"} if token else None
        # Ray lets this variable override the address that it is given.
        meant = {"RAY_API_SERVER_ADDRESS": _as_ray_takes_it(address), "RAY_ADDRESS": ""}
        # Otherwise Ray looks for this machine's outer address, to use in place of loopback.
        is_afar = address.rpartition(":")[0].strip("[]") not in _LOOPBACK
        as_given = patch.object(private.constants, "ENABLE_RAY_CLUSTER", is_afar)
        with self._errors(), environment(meant), as_given:
            self._client = _Client(headers=headers)
            self.session: str = self._get("/api/version").json()["session_name"]

    def submit(
        self,
        id: str,
        command: str,
        labels: dict[str, str],
        variables: Mapping[str, str],
        archive: Path | None = None,
        setup: str | None = None,
    ) -> None:
        """The job starts in a copy of the zip `archive`. Its supervisor first calls `setup`."""
        runtime_env: dict[str, Any] = {"env_vars": dict(variables)}
        if archive:
            runtime_env["working_dir"] = os.fspath(archive)
        if setup:
            runtime_env["env_vars"][private.constants.WORKER_PROCESS_SETUP_HOOK_ENV_VAR] = setup
        with self._errors():
            try:
                self._client.submit_job(
                    entrypoint=command, submission_id=id, metadata=labels, runtime_env=runtime_env
                )
            except RuntimeError as error:
                if f"{id} already exists" in str(error):
                    raise TakenError(f"{self.address} has a job {id} already") from None
                raise

    def jobs(self) -> list[RayJob]:
        with self._errors():
            return [_job(found) for found in self._client.list_jobs() if found.submission_id]

    def job(self, id: str) -> RayJob | None:
        with self._errors():
            answer = self._get(f"/api/jobs/{quote(id, safe='')}")
            if answer.status_code == 404:
                return None
            answer.raise_for_status()
            return _job(JobDetails(**answer.json()))

    def logs(self, id: str) -> str:
        with self._errors():
            return self._client.get_job_logs(id)

    def stop(self, id: str) -> None:
        with self._errors():
            self._client.stop_job(id)

    def delete(self, id: str) -> None:
        with self._errors():
            self._client.delete_job(id)

    def download(self, node: str, name: str, into: BinaryIO) -> None:
        """A file in a node's folder of logs, which is all that the dashboard serves."""
        query = {"node_id": node, "filename": name, "lines": -1, "timeout": 24 * 3600}
        with self._errors(), self._get("/api/v0/logs/file", params=query, stream=True) as answer:
            answer.raise_for_status()
            for block in answer.iter_content(2**20):
                into.write(block)

    def _get(self, endpoint: str, **options: Any) -> requests.Response:
        return self._client._do_request("GET", endpoint, **options)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except AuthenticationError as error:
            problem = "refuses your token"
            if "invalid" not in str(error).lower():
                problem = "and this machine do not agree on a token"
            raise InputError(
                f"the Ray cluster at {self.address} {problem}. Run `ray get-auth-token` on its "
                "head, and put that in RAY_AUTH_TOKEN or ~/.ray/auth_token. For a cluster "
                "without one, set RAY_AUTH_MODE=disabled"
            ) from None
        except (ConnectionError, requests.ConnectionError, requests.Timeout):
            raise UnreachableError(
                f"cannot reach a Ray cluster at {self.address}. {_ADVICE}"
            ) from None
        except InputError:
            raise
        except (requests.RequestException, RuntimeError, ValueError, KeyError) as error:
            last_line = str(error).strip().rstrip(".").strip().rpartition("\n")[2]
            raise InputError(
                f"Ray's Jobs API at {self.address} failed: {one_line(last_line, 300)}"
            ) from None


def _as_ray_takes_it(address: str) -> str:
    """HOST:PORT is a dashboard if it speaks HTTP. Otherwise Ray asks the head where that is."""
    if address.startswith(("http://", "https://")) or address == "auto":
        return address
    if "://" in address:
        raise InputError(f"{address} has no Jobs API. {_ADVICE}")
    cluster_address(address)  # Ray would go on trying for minutes
    with requests.Session() as session:
        session.trust_env = False
        try:
            session.get(f"http://{address}/api/version", timeout=_FIRST_SECONDS)
        except requests.Timeout:
            raise UnreachableError(f"{address} does not answer. {_ADVICE}") from None
        except requests.RequestException:
            return address
    return f"http://{address}"


def _job(found: JobDetails) -> RayJob:
    return RayJob(
        id=found.submission_id or "",
        status=found.status.value,
        labels=found.metadata or {},
        submitted=(found.start_time or 0) / 1000,
        message=found.message or "",
        node=found.driver_node_id or "",
    )
