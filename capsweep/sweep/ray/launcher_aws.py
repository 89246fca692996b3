"""The AWS provider of `launcher.py`, apart because it needs boto3."""

import re
from collections import Counter
from typing import Any

import click
from botocore.exceptions import BotoCoreError, ClientError

from capsweep.sweep.ray.launcher import Refreshing, completed, left_blank
from capsweep.sweep.ray.private import AWSNodeProvider, aws_client, cli_logger

# EC2's quotas of vCPUs, by the instance type's family and whether it is a spot instance.
_QUOTAS = {
    ("g", False): "L-DB2E81BA",
    ("g", True): "L-3819A6DF",
    ("p", False): "L-417A185B",
    ("p", True): "L-7212CCBC",
}


class Aws(Refreshing, AWSNodeProvider):
    """Ray's `aws` provider."""

    on_the_head = {"type": "aws"}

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
        nodes += name == config["head_node_type"]
        if code := _QUOTAS.get((family, spot)):
            needed[code] += nodes * node_type.get("resources", {}).get("CPU", 0)

    region, warnings = config["provider"]["region"], []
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
