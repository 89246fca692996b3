"""The cluster files, read as Ray reads them. Nothing here contacts a cloud."""

import json
import tomllib
from importlib import metadata
from types import SimpleNamespace

import boto3
import click
import pytest
import yaml
from botocore.stub import Stubber
from helpers import ROOT, wait_for
from packaging.requirements import Requirement
from ray.autoscaler._private.aws import node_provider as rays_aws
from ray.autoscaler._private.providers import _get_node_provider_cls
from ray.autoscaler._private.util import hash_runtime_conf, prepare_config, validate_config
from ray.autoscaler.v2.autoscaler import Autoscaler
from ray.autoscaler.v2.instance_manager.config import FileConfigReader
from ray.core.generated import autoscaler_pb2

from capsweep.executors.ray import rendezvous
from capsweep.study.loading import load_study
from capsweep.study.shipped import find_study
from capsweep.sweep.launcher import Machines
from capsweep.sweep.launcher_aws import Aws, check_resources_are_known, quota_warnings

FILES = sorted((ROOT / "cluster").glob("*.yaml"))


def read(name):
    return prepare_config(yaml.safe_load((ROOT / "cluster" / name).read_text()))


@pytest.mark.parametrize("name", [path.name for path in FILES])
def test_a_file_and_the_heads_copy_of_it_pass_rays_schema(name):
    config = read(name)
    validate_config(config)
    provider = object.__new__(_get_node_provider_cls(config["provider"]))
    for_the_head = provider.prepare_for_head_node(config)
    assert for_the_head["provider"]["type"] == ("aws" if name == "gpu.yaml" else "external")
    for_the_head = prepare_config(for_the_head)
    validate_config(for_the_head)
    assert for_the_head["worker_setup_commands"] == config["worker_setup_commands"]
    assert "--dashboard-host=127.0.0.1" in " ".join(config["head_start_ray_commands"])


@pytest.mark.parametrize(
    ("name", "blank"),
    [("gpu.yaml", "ImageId"), ("gpu.yaml", "cluster_name"), ("lab.yaml", "head_ip")],
)
def test_values_left_blank_are_named(name, blank):
    config = read(name)
    with pytest.raises(click.ClickException, match=f"FILL_IN: .*{blank}"):
        _get_node_provider_cls(config["provider"]).bootstrap_config(config)


def lab(*workers):
    config = read("lab.yaml") | {"auth": {}}
    config["provider"] |= {"head_ip": "127.0.0.1", "worker_ips": list(workers)}
    return Machines.bootstrap_config(config)


def test_rays_autoscaler_starts_every_worker_of_a_lab_and_restarts_one(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    config = object.__new__(Machines).prepare_for_head_node(lab("127.0.0.2", "127.0.0.3"))
    (tmp_path / "head.yaml").write_text(json.dumps(config))
    nodes = []

    def join(host, node_type, resources):
        nodes.append(
            {
                "node_id": bytes([len(nodes)]),
                "instance_id": host,
                "ray_node_type_name": node_type,
                "total_resources": resources,
                "status": autoscaler_pb2.RUNNING,
            }
        )

    def state():
        reply = autoscaler_pb2.GetClusterResourceStateReply
        return reply(cluster_resource_state={"node_states": list(nodes)}).SerializeToString()

    def started(count):
        wait_for(lambda: autoscaler.update_autoscaling_state() and len(nodes) == count, seconds=60)
        autoscaler.update_autoscaling_state()
        return sorted(node["instance_id"] for node in nodes[1:])

    installer = SimpleNamespace(
        install_ray=lambda node, _: join(node.cloud_instance_id, node.instance_type, {"CPU": 1})
    )
    monkeypatch.setattr("ray.autoscaler.v2.autoscaler.RayInstaller", lambda **_: installer)
    join("127.0.0.1", config["head_node_type"], {"node:__internal_head__": 1})
    gcs = SimpleNamespace(address="127.0.0.1:0", get_cluster_resource_state=state)
    autoscaler = Autoscaler("test", FileConfigReader(tmp_path / "head.yaml"), gcs)

    assert started(3) == ["127.0.0.2", "127.0.0.3"]
    nodes[2]["status"] = autoscaler_pb2.DEAD
    assert started(4).count(nodes[2]["instance_id"]) == 2


@pytest.mark.parametrize("workers", [["127.0.0.2"] * 2, ["127.0.0.2", "127.0.0.1"]])
def test_a_machine_listed_twice_is_named(workers, monkeypatch):
    monkeypatch.chdir(ROOT)
    with pytest.raises(click.ClickException, match=f"{workers[1]} is listed twice"):
        lab(*workers)


@pytest.mark.parametrize("name", [path.name for path in FILES])
def test_ray_hashes_the_package_but_neither_environment_nor_results(name, tmp_path, monkeypatch):
    for part in ("capsweep", "search_spaces", "cluster", "pyproject.toml", "README.md"):
        (tmp_path / part).symlink_to(ROOT / part)
    for folder in (".venv", "results"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "just deleted").symlink_to("nowhere")
    monkeypatch.chdir(tmp_path)
    config = read(name)
    assert all(hash_runtime_conf(config["file_mounts"], None, name, True))
    if config["setup_commands"]:
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())
        wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
        needed = {project["project"]["readme"], *wheel["packages"], *wheel["force-include"]}
        needed |= {"pyproject.toml", "cluster/constraints.txt"}
        assert config["file_mounts"] == {f"~/capsweep-cluster/{path}": path for path in needed}


def test_the_nodes_versions_are_ones_that_the_project_admits():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    listed = project["dependencies"] + project["optional-dependencies"]["cluster"]
    admitted = {one.name: one.specifier for one in map(Requirement, listed)}
    lines = (ROOT / "cluster" / "constraints.txt").read_text().splitlines()
    pinned = dict(line.split("==") for line in lines if line[:1].isalpha())
    assert all(version in admitted[name] for name, version in pinned.items())
    assert pinned["ray"].split(".")[:2] == metadata.version("ray").split(".")[:2]


@pytest.mark.parametrize("name", ["gpu.yaml", "lab.yaml"])
def test_the_default_study_searches_with_four_gpus_a_run(name):
    study = load_study(find_study(read(name)["provider"]["environment"]["CAPSWEEP_STUDY"]))
    (variant,) = study.variants
    assert (variant.resources.workers, variant.resources.gpus_per_worker) == (4, 1)
    searched = study.to_tree()["search"]["space"]
    assert {"model.concentration", "train.beta", "model.widths.2"} <= set(searched)


def test_nccl_and_gloo_get_rays_interface_unless_the_user_chose(monkeypatch):
    addresses = {"docker0": "192.0.2.1", "eth1": "192.0.2.2", "eth10": "192.0.2.3"}
    found = {name: [SimpleNamespace(address=address)] for name, address in addresses.items()}
    monkeypatch.setattr(rendezvous.psutil, "net_if_addrs", lambda: found)
    monkeypatch.setattr(rendezvous.ray.util, "get_node_ip_address", lambda: addresses["eth1"])
    for given, used in (({}, "=eth1"), ({"NCCL_SOCKET_IFNAME": "ib0"}, "ib0")):
        monkeypatch.setattr(rendezvous, "os", SimpleNamespace(environ=given))
        rendezvous.use_rays_interface()
        assert given == {"GLOO_SOCKET_IFNAME": "eth1", "NCCL_SOCKET_IFNAME": used}


@pytest.fixture
def aws(monkeypatch):
    """The AWS file's node types, filled in by Ray from a made-up answer of EC2's."""
    catalogue = [
        {
            "InstanceType": name,
            "VCpuInfo": {"DefaultVCpus": cpus},
            "MemoryInfo": {"SizeInMiB": 4096 * cpus},
            "GpuInfo": {"Gpus": [{"Name": "L4", "Count": gpus}]},
        }
        for name, cpus, gpus in (("g6.2xlarge", 8, 1), ("g6.12xlarge", 48, 4))
    ]
    monkeypatch.setattr(rays_aws, "list_ec2_instances", lambda *_: catalogue)
    config = json.loads(json.dumps(read("gpu.yaml")).replace("FILL_IN", "somewhere"))
    return Aws.fillout_available_node_types_resources(config)


def test_a_spot_worker_holds_one_run_and_unknown_resources_are_refused(aws):
    spot = aws["available_node_types"]["spot"]
    assert spot["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    assert spot["resources"]["GPU"] == 4 and "security_group" not in aws["provider"]
    check_resources_are_known(aws)
    with pytest.raises(click.ClickException, match="CPUs and GPUs of the node type spot"):
        check_resources_are_known(read("gpu.yaml"))


@pytest.mark.parametrize(
    ("spot_quota", "warning"),
    [
        (0, "is 0 vCPUs, and this cluster needs up to 192"),
        (191, "--quota-code L-3819A6DF --desired-value 192"),
        (192, None),
        (None, "Cannot check that EC2's quota L-3819A6DF allows 192 vCPUs"),
    ],
)
def test_a_quota_that_is_too_low_is_named(aws, spot_quota, warning):
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    client = boto3.client("service-quotas", "us-west-2", endpoint_url="http://127.0.0.1:0", **keys)
    with Stubber(client) as stub:
        for code, value in (("L-DB2E81BA", 8), ("L-3819A6DF", spot_quota)):
            asked = {"ServiceCode": "ec2", "QuotaCode": code}
            if value is None:
                stub.add_client_error("get_service_quota", "AccessDeniedException")
            else:
                answer = {"Quota": {"QuotaName": "G instances", "Value": value}}
                stub.add_response("get_service_quota", answer, asked)
        said = quota_warnings(aws, client)
    assert len(said) == (1 if warning else 0)
    assert all(warning in line for line in said)
