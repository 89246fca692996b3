# This machine as a cluster of one, to try the commands. docs/clusters.md explains it.
# It needs rsync, and an sshd on 127.0.0.1 that lets you in without a password. It installs
# nothing: the head uses the Python that runs `ray up`.
#
#   ray up cluster/loopback.yaml
#   ray submit cluster/loopback.yaml capsweep/run.py
#
# `ray up` and `ray down` end every Ray process of yours on this machine.
cluster_name: capsweep-loopback

# Ray's local provider, extended so that `ray submit` refreshes the code.
provider:
  type: external
  module: capsweep.sweep.launcher.Machines
  head_ip: 127.0.0.1
  worker_ips: []
  environment:
    CAPSWEEP_STUDY: quickstart
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER: "0" # keeps Ray to loopback
auth: {} # you, with your default key; or set ssh_user and ssh_private_key

# Ray asks for these. The number of workers is taken from worker_ips.
max_workers: 0
upscaling_speed: 1.0
idle_timeout_minutes: 5
head_node_type: local.cluster.node
available_node_types:
  local.cluster.node: {node_config: {}, resources: {}}

# The head gets capsweep, the submitted study and the files that it names, but never these.
rsync_exclude: [__pycache__]
rsync_filter: []
file_mounts: {}
cluster_synced_files: []
file_mounts_sync_continuously: false

initialization_commands: []
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# Ray reports once that usage statistics are off; an empty address keeps that from leaving.
head_start_ray_commands:
  - ray stop
  - >-
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 RAY_USAGE_STATS_REPORT_URL=
    ray start --head --port=6379 --node-ip-address=127.0.0.1 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands: []
