"""A Ray cluster that may not see this machine's disk. capsweep itself goes with each job."""

import shlex
import tarfile
import tempfile
import time
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from capsweep.errors import InputError
from capsweep.executors.ray.jobs_api import JobsApi
from capsweep.executors.shipping.receiver import ENVIRONMENT
from capsweep.executors.shipping.selection import PACKAGE_FOLDERS
from capsweep.executors.shipping.transfer import FOLDER
from capsweep.formatting import one_line
from capsweep.provenance import PACKAGE
from capsweep.service import errand
from capsweep.service.frozen import ENTRY_MODULE, PYTHON, note_the_python
from capsweep.service.ray_queue import POLL_SECONDS, STOP_SECONDS
from capsweep.study.shipped import shipped_studies

_FROZEN = "frozen"
_ERRAND = "capsweep.errand"
_ERRAND_SECONDS = 1800
_NO_TIME = (1980, 1, 1, 0, 0, 0)  # so that the cluster knows an archive that it has already
# A cluster from `ray up` has its `provider.environment` in this file.
_VARIABLES = f"{FOLDER}/{ENVIRONMENT}"
_PROLOGUE = (
    f"here=$PWD; if [ -f {_VARIABLES} ]; then . {_VARIABLES}; fi; "
    f'cd "$here"; export PYTHONPATH="$here:$PYTHONPATH"; exec "${{{PYTHON}:-python}}" -m'
)


def send_study(api: JobsApi, id: str, labels: dict[str, str], frozen: Path) -> None:
    _send(api, id, labels, [ENTRY_MODULE, _FROZEN], frozen)


def status(api: JobsApi, folder: str) -> str:
    with _errand(api, "status", folder) as (answer, _):
        return answer


def download(api: JobsApi, folder: str, into: Path) -> None:
    name = f"capsweep-{uuid.uuid4().hex}.tar"
    with tempfile.TemporaryFile(dir=into.parent) as archive:
        with _errand(api, "pack", folder, name) as (size, node):
            api.download(node, name, archive)
        if archive.tell() != int(size.split()[0]):
            raise InputError(f"the download from {api.address} was cut short. Fetch it again")
        archive.seek(0)
        with tarfile.open(fileobj=archive) as tar:
            for member in tar:
                _unpack(tar, member, into)


def _unpack(tar: tarfile.TarFile, member: tarfile.TarInfo, into: Path) -> None:
    """Plain files only, and only inside the folder."""
    path = (into / member.name).resolve()
    content = tar.extractfile(member) if member.isfile() else None
    if content is not None and path.is_relative_to(into.resolve()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.read())


@contextmanager
def _errand(api: JobsApi, *arguments: str) -> Iterator[tuple[str, str]]:
    """Yields its answer, and its node. Raises `InputError`."""
    id = f"capsweep-{arguments[0]}-{uuid.uuid4().hex[:8]}"
    _send(api, id, {_ERRAND: arguments[0]}, [errand.__name__, *arguments], None)
    try:
        yield _answer(api, id, until_it_ends=arguments[0] == "status")
    finally:
        with suppress(InputError):
            api.stop(id)
            _clear_away_errands(api)


def _answer(api: JobsApi, id: str, until_it_ends: bool) -> tuple[str, str]:
    deadline = time.monotonic() + _ERRAND_SECONDS
    while time.monotonic() < deadline:
        job = api.job(id)
        assert job is not None
        log = api.logs(id) if job.status != "PENDING" else ""
        if errand.ANSWER in log and log.endswith("\n") and (job.has_ended or not until_it_ends):
            return log.partition(errand.ANSWER)[2], job.node
        if job.has_ended:
            cause = log.partition(errand.REFUSAL)[2] or job.message.strip().rpartition("\n")[2]
            raise InputError(f"on the cluster: {one_line(cause)}")
        time.sleep(POLL_SECONDS)
    raise InputError(f"the head of {api.address} did not answer. Its job {id} may say why")


def _clear_away_errands(api: JobsApi) -> None:
    """Only old ones: Ray brings a job back as failed if it is deleted just as it ends."""
    for job in api.jobs():
        is_old = time.time() - job.submitted > _ERRAND_SECONDS
        if _ERRAND in job.labels and job.has_ended and is_old:
            api.delete(job.id)


def _send(
    api: JobsApi, id: str, labels: dict[str, str], arguments: list[str], frozen: Path | None
) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        archive = Path(temporary, "job.zip")
        with zipfile.ZipFile(archive, "w") as zipped:
            for name, path in _contents(frozen):
                if path.is_dir():
                    zipped.writestr(zipfile.ZipInfo(f"{name}/", _NO_TIME), b"")
                else:
                    info = zipfile.ZipInfo(name, _NO_TIME)
                    zipped.writestr(info, path.read_bytes(), zipfile.ZIP_DEFLATED, 1)
        command = f"{_PROLOGUE} {shlex.join(arguments)}"
        variables = {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)}
        setup = f"{note_the_python.__module__}.{note_the_python.__name__}"
        api.submit(id, command, labels, variables, archive, setup)


def _contents(frozen: Path | None) -> Iterator[tuple[str, Path]]:
    """capsweep as a wheel has it, and the study."""
    for path in sorted(PACKAGE.rglob("*")):
        if path.suffix in PACKAGE_FOLDERS["capsweep"]:
            yield path.relative_to(PACKAGE.parent).as_posix(), path
    for path in shipped_studies().values():
        inner = path.parts[len(path.parts) - path.parts[::-1].index("search_spaces") :]
        yield "/".join(["capsweep", "search_spaces", *inner]), path
    if frozen:
        for path in sorted(frozen.rglob("*")):
            yield f"{_FROZEN}/{path.relative_to(frozen).as_posix()}", path
