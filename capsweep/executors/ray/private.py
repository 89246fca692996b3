"""Every private part of Ray that is used, as an attribute of this module.

Each is imported when it is first asked for, since some need boto3 or torch. A test resolves them
all, so an upgrade that moves one fails there, by name.
"""

import pkgutil
from typing import Any

_AUTOSCALER = "ray.autoscaler._private"
_VALUES = "ray.experimental.internal_kv:_internal_kv"
PARTS = {
    "constants": "ray._private.ray_constants",
    "utils": "ray._private.utils",
    "services": "ray._private.services",
    "global_worker": "ray._private.worker:global_worker",
    "ensure_token": (
        "ray._private.authentication.authentication_token_setup:ensure_token_if_auth_enabled"
    ),
    "Config": "ray._raylet:Config",
    "GcsClient": "ray._raylet:GcsClient",
    "TokenLoader": "ray._raylet:AuthenticationTokenLoader",
    "Node": "ray._private.node:Node",
    "RayParams": "ray._private.parameter:RayParams",
    "put_value": f"{_VALUES}_put",
    "get_value": f"{_VALUES}_get",
    "delete_value": f"{_VALUES}_del",
    "list_keys": f"{_VALUES}_list",
    "class_cache": "ray.tune.execution.class_cache",
    "drop_spare_actors": "ray.tune.execution.tune_controller:TuneController._cleanup_cached_actors",
    "request": "ray.dashboard.modules.dashboard_sdk:SubmissionClient._do_request",
    "TorchBackend": "ray.train.torch.config:_TorchBackend",
    "set_torch_variables": "ray.train.torch.config:_set_torch_distributed_env_vars",
    "set_up_process_group": "ray.train.torch.config:_setup_torch_process_group",
    "LOCAL_NODE_TYPE": f"{_AUTOSCALER}.local.config:LOCAL_CLUSTER_NODE_TYPE",
    "LocalNodeProvider": f"{_AUTOSCALER}.local.node_provider:LocalNodeProvider",
    "record_head": f"{_AUTOSCALER}.local.node_provider:record_local_head_state_if_needed",
    "with_envs": f"{_AUTOSCALER}.util:with_envs",
    "cli_logger": f"{_AUTOSCALER}.cli_logger:cli_logger",
    "AWSNodeProvider": f"{_AUTOSCALER}.aws.node_provider:AWSNodeProvider",
    "aws_client": f"{_AUTOSCALER}.aws.utils:client_cache",
}


def __getattr__(name: str) -> Any:
    if name not in PARTS:
        raise AttributeError(name)
    return pkgutil.resolve_name(PARTS[name])
