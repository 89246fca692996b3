"""Ray's own `up` and `down` on the AWS files, with EC2's answers made up. No request is sent."""

import json
from types import SimpleNamespace

import click
import pytest
import yaml
from helpers import ROOT
from ray.autoscaler._private import commands
from ray.autoscaler._private.aws import node_provider as rays_aws
from ray.autoscaler._private.aws.utils import resource_cache
from ray.autoscaler._private.util import prepare_config

from capsweep.sweep.launcher_aws import Aws

FILES = ["cluster/gpu.yaml", "tests/stored/every-model/cluster/gpu.yaml"]
STATES = {"StartInstances": "running", "StopInstances": "stopped"}
STATES["TerminateInstances"] = "terminated"


class HeadIsThere(Exception):
    """Ray would log in to it next."""


class Account:
    """Instances, as EC2 describes them."""

    def __init__(self, config, monkeypatch):
        self.config, self.monkeypatch, self.instances = config, monkeypatch, []

    def states(self):
        return [instance["State"]["Name"] for instance in self.instances]

    def provider(self):
        resource_cache.cache_clear()
        provider = Aws(self.config["provider"], self.config["cluster_name"])
        for resource in (provider.ec2, provider.ec2_fail_fast):
            self.monkeypatch.setattr(resource.meta.client, "_make_api_call", self.answer)
        return provider

    def up(self):
        with pytest.raises(HeadIsThere):
            commands.get_or_create_head_node(
                self.config, "gpu.yaml", False, False, True, None, _provider=self.provider()
            )

    def down(self):
        self.monkeypatch.setattr(commands, "_bootstrap_config", lambda _: self.config)
        self.monkeypatch.setattr(commands, "_get_node_provider", lambda *_: self.provider())
        commands.teardown_cluster(str(ROOT / FILES[0]), True, False, None, False)

    def answer(self, call, asked):
        if call == "RunInstances":
            tags = asked["TagSpecifications"][0]["Tags"]
            instance = {"InstanceId": f"i-{len(self.instances)}", "Tags": tags}
            self.instances.append(instance | {"State": {"Name": "running"}})
            return {"Instances": self.instances[-1:]}
        if call == "DescribeInstances":
            found = [one for one in self.instances if matches(one, asked["Filters"])]
            return {"Reservations": [{"Instances": found}]}
        for instance in self.instances:
            if instance["InstanceId"] in asked.get("InstanceIds", []):
                instance["State"] = {"Name": STATES[call]}
        return {}


def matches(instance, filters):
    values = {f"tag:{tag['Key']}": tag["Value"] for tag in instance["Tags"]}
    values["instance-state-name"] = instance["State"]["Name"]
    return all(values.get(one["Name"]) in one["Values"] for one in filters)


@pytest.fixture(params=FILES)
def account(request, tmp_path, monkeypatch):
    text = (ROOT / request.param).read_text().replace("FILL_IN", "somewhere")
    config = json.loads(json.dumps(prepare_config(yaml.safe_load(text))))
    config["available_node_types"]["head"]["node_config"]["SubnetIds"] = ["subnet-0"]
    (tmp_path / "key").write_text("Ada's")
    config["auth"]["ssh_private_key"] = str(tmp_path / "key")
    config["auth_mode"] = "disabled"
    config["provider"]["aws_credentials"] = {
        "aws_access_key_id": "none",
        "aws_secret_access_key": "none",
        "endpoint_url": "http://127.0.0.1:0",
    }

    def stop(*_):
        raise HeadIsThere

    monkeypatch.setattr(commands, "hash_runtime_conf", stop)
    monkeypatch.setattr(commands, "exec_cluster", lambda *_, **__: None)
    monkeypatch.setattr(commands, "usage_lib", SimpleNamespace(show_usage_stats_prompt=dict))
    monkeypatch.setattr(commands, "POLL_INTERVAL", 0)
    monkeypatch.setattr(rays_aws, "TAG_BATCH_DELAY", 0)
    return Account(config, monkeypatch)


@pytest.mark.slow
def test_the_head_and_its_disk_come_back_after_ray_down(account):
    account.up()
    kind = {"Key": "ray-node-type", "Value": "worker"}
    name = {"Key": "ray-cluster-name", "Value": account.config["cluster_name"]}
    account.answer("RunInstances", {"TagSpecifications": [{"Tags": [kind, name]}]})
    account.instances[1]["SpotInstanceRequestId"] = "sir-0"
    account.down()
    assert account.states() == ["stopped", "terminated"]
    account.up()
    assert account.states() == ["running", "terminated"]


@pytest.mark.slow
@pytest.mark.parametrize("state", ["running", "stopped"])
def test_neither_an_edit_nor_another_user_replaces_a_head(account, state, tmp_path):
    account.up()
    account.instances[0]["State"] = {"Name": state}
    (tmp_path / "key").write_text("Grace's")
    with pytest.raises(click.ClickException, match="already has the head i-0"):
        account.up()
    (tmp_path / "key").write_text("Ada's")
    account.config["available_node_types"]["head"]["node_config"]["InstanceType"] = "g6.4xlarge"
    with pytest.raises(click.ClickException, match="choose another cluster_name"):
        account.up()
    account.config["cluster_name"] = "another"
    account.up()
    assert account.states() == [state, "running"]


def test_only_the_heads_disk_outlives_its_instance():
    types = yaml.safe_load((ROOT / FILES[0]).read_text())["available_node_types"]
    for name, is_deleted in (("head", False), ("spot", True)):
        (disk,) = types[name]["node_config"]["BlockDeviceMappings"]
        assert disk["Ebs"].get("DeleteOnTermination", True) is is_deleted
