"""The cluster files, read as Ray reads them. Nothing here contacts a cloud."""

from importlib import metadata

import click
import pytest
import yaml
from helpers import ROOT
from ray.autoscaler._private.providers import _get_node_provider_cls
from ray.autoscaler._private.util import prepare_config, validate_config

FILES = sorted((ROOT / "cluster").glob("*.yaml"))


def read(name):
    return prepare_config(yaml.safe_load((ROOT / "cluster" / name).read_text()))


@pytest.mark.parametrize("name", [path.name for path in FILES])
def test_a_file_and_the_heads_copy_of_it_pass_rays_schema(name):
    config = read(name)
    validate_config(config)
    provider = object.__new__(_get_node_provider_cls(config["provider"]))
    for_the_head = provider.prepare_for_head_node(config)
    assert for_the_head["provider"]["type"] == ("aws" if name == "gpu.yaml" else "local")
    validate_config(prepare_config(for_the_head))
    assert "--dashboard-host=127.0.0.1" in " ".join(config["head_start_ray_commands"])


@pytest.mark.parametrize(("name", "blank"), [("gpu.yaml", "ImageId"), ("lab.yaml", "head_ip")])
def test_values_left_blank_are_named(name, blank):
    config = read(name)
    with pytest.raises(click.ClickException, match=f"FILL_IN: .*{blank}"):
        _get_node_provider_cls(config["provider"]).bootstrap_config(config)


def test_a_labs_workers_are_counted_from_their_addresses(monkeypatch):
    monkeypatch.chdir(ROOT)
    config = read("lab.yaml")
    config["provider"] |= {"head_ip": "127.0.0.1", "worker_ips": ["127.0.0.2", "127.0.0.3"]}
    config["auth"] = {}
    config = _get_node_provider_cls(config["provider"]).bootstrap_config(config)
    validate_config(config)
    assert config["available_node_types"]["local.cluster.node"]["min_workers"] == 2


def test_the_aws_file_runs_the_flagship_on_spot_workers_with_the_ray_tested_here():
    config = read("gpu.yaml")
    assert config["provider"]["environment"]["CAPSWEEP_STUDY"] == "mnist-search"
    assert "security_group" not in config["provider"]
    spot = config["available_node_types"]["spot"]
    assert spot["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    minor = metadata.version("ray").rpartition(".")[0]
    assert f"\nray=={minor}." in (ROOT / "cluster" / "constraints.txt").read_text()
