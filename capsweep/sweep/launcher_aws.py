"""The AWS provider of `launcher.py`, apart because it needs boto3."""

import re
from collections import Counter
from typing import Any
from unittest.mock import patch

import click
from botocore.exceptions import BotoCoreError, ClientError
from ray.autoscaler import tags as ray_tags

from capsweep.executors.ray.private import AWSNodeProvider, aws_client, cli_logger
from capsweep.sweep.launcher import Refreshing, completed, left_blank

# EC2's quotas of vCPUs, by the instance type's family and whether it is a spot instance.
_QUOTAS = {
    ("g", False): "L-DB2E81BA",
    ("g", True): "L-3819A6DF",
    ("p", False): "L-417A185B",
    ("p", True): "L-7212CCBC",
}
# Ray takes a head for the one that a file describes if these agree. The first covers the SSH key.
_DECIDING_TAGS = (ray_tags.TAG_RAY_LAUNCH_CONFIG, ray_tags.TAG_RAY_USER_NODE_TYPE)


class Aws(Refreshing, AWSNodeProvider):
    """Ray's `aws` provider, for which a cluster's name stands for one head and its disk.

    Ray would terminate the head at `ray down`, or replace it when its settings have changed.
    """

    on_the_head = {"type": "aws"}

    def create_node(
        self, node_config: dict[str, Any], tags: dict[str, str], count: int
    ) -> dict[str, Any]:
        """Only the head is started from here. One that was stopped is started again."""
        stopped = self._stopped_heads()
        wanted = [tags[key] for key in _DECIDING_TAGS]
        if stopped and wanted not in stopped.values():
            raise self._refusal(min(stopped))
        self.cache_stopped_nodes = True
        return super().create_node(node_config, tags, count)

    def terminate_node(self, node_id: str) -> None:
        """`ray up` calls this to replace a head."""
        if self._is_the_head(node_id):
            raise self._refusal(node_id)
        super().terminate_node(node_id)

    def terminate_nodes(self, node_ids: list[str]) -> None:
        """`ray down` calls this. The head is only stopped, whatever becomes of the workers."""
        heads = list(filter(self._is_the_head, node_ids))
        workers = [node for node in node_ids if node not in heads]
        with patch.object(self, "cache_stopped_nodes", True):
            super().terminate_nodes(heads)
        super().terminate_nodes(workers)

    def _is_the_head(self, node_id: str) -> bool:
        return self.node_tags(node_id).get(ray_tags.TAG_RAY_NODE_KIND) == ray_tags.NODE_KIND_HEAD

    def _stopped_heads(self) -> dict[str, list[str | None]]:
        """The values of their deciding tags, by instance."""
        filters = [
            {"Name": "instance-state-name", "Values": ["stopping", "stopped"]},
            {"Name": f"tag:{ray_tags.TAG_RAY_CLUSTER_NAME}", "Values": [self.cluster_name]},
            {"Name": f"tag:{ray_tags.TAG_RAY_NODE_KIND}", "Values": [ray_tags.NODE_KIND_HEAD]},
        ]
        heads = {}
        for instance in self.ec2.instances.filter(Filters=filters):
            values = {tag["Key"]: tag["Value"] for tag in instance.tags}
            heads[instance.id] = [values.get(key) for key in _DECIDING_TAGS]
        return heads

    def _refusal(self, head: str) -> click.ClickException:
        return click.ClickException(
            f"the cluster {self.cluster_name} already has the head {head}, which was launched "
            "with other settings or by someone else. A new head would not have its results. "
            "Undo your change to the head's node_config or auth, or choose another cluster_name"
        )

    @staticmethod
    def fillout_available_node_types_resources(cluster_config: dict[str, Any]) -> dict[str, Any]:
        if left_blank(cluster_config):  # `bootstrap_config` comes next, and names them
            return cluster_config
        return AWSNodeProvider.fillout_available_node_types_resources(cluster_config)

    @staticmethod
    def bootstrap_config(cluster_config: dict[str, Any]) -> dict[str, Any]:
        config = completed(cluster_config)
        check_resources_are_known(config)
        provider = config["provider"]
        client = aws_client(
            "service-quotas", provider["region"], **provider.get("aws_credentials", {})
        )
        for warning in quota_warnings(config, client):
            cli_logger.warning("{}", warning)
        return AWSNodeProvider.bootstrap_config(config)


def check_resources_are_known(config: dict[str, Any]) -> None:
    """Ray only warns if it cannot look a type up, and then never starts a node of that type."""
    for name, node_type in config["available_node_types"].items():
        if name != config["head_node_type"] and not node_type.get("resources"):
            raise click.ClickException(
                f"Ray could not look up the CPUs and GPUs of the node type {name}; see its "
                "warning above. Check your AWS credentials, the region and each InstanceType"
            )


def quota_warnings(config: dict[str, Any], client: Any) -> list[str]:
    """A line for each GPU quota that is too low for the whole cluster.

    The autoscaler would retry a refused worker for ever, and say so only in its log.
    """
    needed: Counter[str] = Counter()
    for name, node_type in config["available_node_types"].items():
        node = node_type["node_config"]
        family = re.split(r"r?\d", node.get("InstanceType", ""))[0]
        spot = node.get("InstanceMarketOptions", {}).get("MarketType") == "spot"
        nodes = min(node_type["max_workers"], config["max_workers"])
        if name == config["head_node_type"]:
            nodes += 1
        code = _QUOTAS.get((family, spot))
        if code:
            needed[code] += nodes * node_type.get("resources", {}).get("CPU", 0)

    region = config["provider"]["region"]
    warnings = []
    for code, cpus in needed.items():
        try:
            quota = client.get_service_quota(ServiceCode="ec2", QuotaCode=code)["Quota"]
        except (BotoCoreError, ClientError) as error:
            warnings.append(f"Cannot check that EC2's quota {code} allows {cpus} vCPUs: {error}")
            continue
        if quota["Value"] < cpus:
            warnings.append(
                f'Your quota "{quota["QuotaName"]}" in {region} is {quota["Value"]:g} vCPUs, and '
                f"this cluster needs up to {cpus}. Nodes beyond the quota will not start. "
                "To ask for more: aws service-quotas request-service-quota-increase "
                f"--region {region} --service-code ec2 --quota-code {code} --desired-value {cpus}"
            )
    return warnings
