"""What a cluster's head does for a user elsewhere, as a short job of its own.

`status FOLDER` prints a study's status. `pack FOLDER NAME` puts an archive of it among Ray's logs,
from where the dashboard serves it, and deletes that when the job is stopped.
"""

import os
import signal
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from capsweep.errors import InputError
from capsweep.records.folder import StudyFolder
from capsweep.service.copying import copy_study
from capsweep.sweep.status import status_if_begun

ANSWER = "capsweep answers:\n"
REFUSAL = "capsweep refuses:\n"
_KEPT_SECONDS = 6 * 3600  # if the user's connection is lost


def _pack(folder: Path, name: str) -> None:
    archive = Path(os.path.realpath("/proc/self/fd/1")).with_name(name)  # beside this job's log
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        with tempfile.TemporaryDirectory(prefix=".fetching-", dir=folder.parent) as temporary:
            copy = Path(temporary, "study")
            copy_study(folder, copy, link=True)
            archive.touch(mode=0o600)
            with tarfile.open(archive, "w", dereference=True) as tar:
                tar.add(copy, ".")
        print(f"{ANSWER}{archive.stat().st_size}", flush=True)
        time.sleep(_KEPT_SECONDS)
    finally:
        archive.unlink(missing_ok=True)


def _carry_out(errand: str, given: str, *more: str) -> None:
    folder = StudyFolder(Path(given).expanduser())
    try:
        if errand == "status":
            print(ANSWER + status_if_begun(folder), end="")
        elif folder.exists():
            _pack(folder.path, *more)
        else:
            raise InputError(f"{given} has no results")
    except (InputError, OSError) as error:
        print(f"{REFUSAL}{error}")


if __name__ == "__main__":
    _carry_out(*sys.argv[1:])
