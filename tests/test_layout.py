"""What holds the package's layout in place, besides import-linter's contracts."""

import ast
import graphlib
import pkgutil
import re

import grimp
import pytest
from helpers import ROOT

from capsweep.executors.ray import private as private_ray
from capsweep.tracking import private as private_mlflow
from capsweep.tracking import store

USED = {
    "constants": [
        "ENABLE_RAY_CLUSTER",
        "ENABLE_RAY_CLUSTERS_ENV_VAR",
        "RAY_DISABLE_FAILURE_SIGNAL_HANDLER",
    ],
    "utils": ["get_num_cpus", "set_sigterm_handler", "get_dashboard_dependency_error"],
    "Node": ["start_monitor", "start_api_server"],
    "class_cache": ["DEFAULT_ENV_VARS", "ENV_VARS_TO_PROPAGATE"],
    "global_worker": ["get_err_file_path"],
    "TorchBackend": ["on_start"],
}


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("capsweep", cache_dir=None)
    imports = {one: graph.find_modules_directly_imported_by(one) for one in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(graph.modules)


@pytest.mark.slow
def test_private_parts_of_ray_and_mlflow_are_named_in_one_module_each():
    private = re.compile(
        r"\b(ray|mlflow)(\.\w+)*\._[a-z]|\bmlflow\.(store|utils)\.\w+(\.\w+)? import", re.I
    )
    files = [
        file
        for file in (ROOT / "capsweep").rglob("*.py")
        if private.search(
            ast.unparse(ast.parse(file.read_bytes())).replace("capsweep.tracking", "")
        )
    ]
    assert sorted(file.relative_to(ROOT / "capsweep").as_posix() for file in files) == [
        "executors/ray/private.py",
        "tracking/private.py",
    ]


@pytest.mark.parametrize("name", private_ray.PARTS)
def test_ray_still_has_each_private_part(name):
    part = getattr(private_ray, name)
    missing = [attribute for attribute in USED.get(name, ()) if not hasattr(part, attribute)]
    assert not missing, f"Ray's {private_ray.PARTS[name]} has lost {missing}"


def test_mlflow_still_has_each_private_part(empty_database):
    assert not store.is_damaged(empty_database.parent)
    private_mlflow.drop_connections(store.embedded_uri(empty_database.parent))


@pytest.mark.parametrize(
    "path",
    [
        "capsweep.sweep.launcher:Machines.bootstrap_config",
        "capsweep.sweep.launcher_aws:Aws.bootstrap_config",
        "capsweep.records.pyfunc:_load_pyfunc",
        "capsweep.cli:main",
        "capsweep.api:Results",
    ],
)
def test_the_paths_that_users_files_name_still_lead_somewhere(path):
    assert callable(pkgutil.resolve_name(path))
