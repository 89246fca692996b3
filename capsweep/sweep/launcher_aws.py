"""The AWS provider of `launcher.py`, apart because it needs boto3."""

from typing import Any

from ray.autoscaler._private.aws.node_provider import AWSNodeProvider

from capsweep.sweep.launcher import Refreshing, completed


class Aws(Refreshing, AWSNodeProvider):  # type: ignore[misc]
    """Ray's `aws` provider."""

    plain_type = "aws"

    @staticmethod
    def bootstrap_config(cluster_config: dict[str, Any]) -> dict[str, Any]:
        return AWSNodeProvider.bootstrap_config(completed(cluster_config))
