import atexit
import functools
import gc
import itertools
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import pytest
from hypothesis import settings

from capsweep import user_code
from capsweep.tracking import store

os.environ.update(store.quiet_environment())
# Tests run at once: none may spin on all cores, or starve the Ray workers of another.
os.environ.update(OMP_NUM_THREADS="1", RAY_worker_niceness="0")
for name in (
    "MLFLOW_TRACKING_URI",
    "RAY_ADDRESS",
    "CAPSWEEP_STUDY",
    "CAPSWEEP_STORAGE",
    "CAPSWEEP_DATA",
    "PYTHONDONTWRITEBYTECODE",  # or each of the many processes would compile the package again
):
    os.environ.pop(name, None)

STARTUP = Path(__file__).with_name("startup")
runpy.run_path(str(STARTUP / "sitecustomize.py"))
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [os.environ.get("PYTHONPATH"), str(STARTUP)])
)

if "CAPSWEEP_TEST_CACHE" not in os.environ:  # one cache for the whole session, and not the user's
    os.environ["CAPSWEEP_TEST_CACHE"] = os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, os.environ["XDG_CACHE_HOME"], ignore_errors=True)
    # Compiled kernels last, as bytecode does. Their names hold a digest of the C sources.
    kernels = Path(__file__).parents[1] / ".pytest_cache" / "kernels"
    kernels.mkdir(parents=True, exist_ok=True)
    Path(os.environ["XDG_CACHE_HOME"], "capsweep").mkdir()
    Path(os.environ["XDG_CACHE_HOME"], "capsweep", "kernels").symlink_to(kernels)

# Tests that run at once neither share out the machine's CPUs nor meet one background Ray.
os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp()
atexit.register(shutil.rmtree, os.environ["XDG_STATE_HOME"], ignore_errors=True)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

INSIDE = "CAPSWEEP_TEST_IS_ISOLATED"
UNSHARE = [
    "unshare",
    "--net",
    "--pid",
    "--uts",
    "--mount",
    "--fork",
    "--kill-child",
    "--mount-proc",
]


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "isolated(*programs): runs with its own network, processes and mounts"
    )
    config.addinivalue_line("markers", "slow: needs Ray or a browser, or takes seconds")
    config.addinivalue_line("markers", "long: runs only if CAPSWEEP_TEST_LONG is set")


def pytest_collection_modifyitems(items):
    """Files with mostly slow tests go first, so that no worker is left with one at the end.

    Equals go by name and not by folder, since the tests of clusters would all wait at once.
    """
    slowness = defaultdict(list)
    for item in items:
        marks = {mark.name for mark in item.iter_markers()}
        if "long" not in marks:
            slowness[item.path].append(bool(marks & {"slow", "isolated"}))
    shares = {path: fmean(flags) for path, flags in slowness.items()}
    items.sort(key=lambda item: (-shares.get(item.path, 0), item.path.name, item.path))


def pytest_collection_finish():
    gc.freeze()  # or each collection would walk all that the test files import, for half a second


def pytest_runtest_setup(item):
    if item.get_closest_marker("long") and "CAPSWEEP_TEST_LONG" not in os.environ:
        pytest.skip("set CAPSWEEP_TEST_LONG")


def pytest_pyfunc_call(pyfuncitem):
    """Run an `isolated` test again inside new namespaces, where `ray stop` can harm nothing."""
    marker = pyfuncitem.get_closest_marker("isolated")
    if marker is None or INSIDE in os.environ:
        return None
    if missing := [name for name in ("unshare", "ip", *marker.args) if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)}")
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make namespaces")
    script = (
        "ip link set lo up && hostname localhost && mkdir -p /tmp/ray && "
        'mount -t tmpfs none /tmp/ray && "$@"; exit $?'
    )
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", pyfuncitem.nodeid]
    inner = subprocess.run(
        [*UNSHARE, "bash", "-c", script, "isolated", *command],
        cwd=pyfuncitem.config.rootpath,
        env=os.environ | {INSIDE: "1", "PYTEST_ADDOPTS": ""},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
    if inner.returncode or "1 passed" not in inner.stdout:
        pytest.fail(inner.stdout + inner.stderr, pytrace=False)
    return True


@pytest.fixture(scope="session", autouse=True)
def check_each_own_model_once():
    """Hundreds of studies repeat a model, and each check forks this large process."""
    if INSIDE in os.environ:  # one test, which may need no torch
        yield
        return
    from capsweep.evaluation import reloading
    from capsweep.models.catalog import own_sources

    check = reloading.check_reloading
    passed = set()

    def check_unless_passed(config, data):
        code = [(one.root, one.digest) for one in own_sources(config.model).values()]
        key = repr((code, config.model, config.data.size, data.channels, data.classes))
        if key not in passed:
            check(config, data)
            passed.add(key)

    with patch.object(reloading, "check_reloading", check_unless_passed):
        yield


@pytest.fixture(scope="session", autouse=True)
def quick_mlflow_databases():
    """MLflow would import all its migrations for each database, and flush each transaction."""
    if INSIDE in os.environ:
        yield
        return
    from mlflow.store.db import utils
    from sqlalchemy import Engine, event

    @event.listens_for(Engine, "connect")
    def skip_the_disk(connection, _):
        connection.execute("PRAGMA synchronous = OFF")
        connection.execute("PRAGMA journal_mode = MEMORY")

    latest = functools.cache(utils._get_latest_schema_revision)
    with patch.object(utils, "_get_latest_schema_revision", latest):
        yield


@pytest.fixture(scope="module", autouse=True)
def forget_own_code(tmp_path_factory):
    """Or every later study would look for edits in the folders of all earlier ones."""
    yield
    scratch = tmp_path_factory.getbasetemp()
    gone = []
    for owner in user_code._imported:
        file = user_code._file(owner.partition(":")[0])
        if file is None or file.is_relative_to(scratch):
            gone.append(owner)
    user_code._forget(gone)
    sys.path[:] = [name for name in sys.path if not Path(name).is_relative_to(scratch)]
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    store.create_embedded(folder)
    return folder / store.DATABASE


@pytest.fixture
def out(tmp_path, empty_database):
    """A results folder, with an MLflow database ready to save the seconds of making one."""
    (tmp_path / "results").mkdir()
    shutil.copy(empty_database, tmp_path / "results")
    return tmp_path / "results"


@pytest.fixture
def without_mlflow(monkeypatch):
    """For a test that never looks there. MLflow takes much of its time, and decides nothing."""

    class Nowhere:
        def __init__(self, *_): ...

        def write(self, *_):
            return iter(())

    monkeypatch.setattr("capsweep.tracking.writer.Experiment", Nowhere)


@pytest.fixture
def study_file(tmp_path):
    """Writes YAML text to a new `study.yaml`."""
    numbers = itertools.count()

    def write(text):
        path = tmp_path / f"files{next(numbers)}" / "study.yaml"
        path.parent.mkdir()
        path.write_text(text, encoding="utf-8")
        return path

    return write
