# A lab's own machines, over SSH. docs/clusters.md explains it.
# Each needs rsync and the same Python, 3.11 or later, with venv. They need no shared disk.
#
#   ray up cluster/lab.yaml
#   ray submit cluster/lab.yaml capsweep/run.py
#
# FILL_IN these, which are marked again below:
#   1. provider.head_ip and provider.worker_ips
#   2. auth.ssh_user and auth.ssh_private_key; Ray copies the key to the head
cluster_name: capsweep-lab

# Ray's local provider, extended so that `ray submit` refreshes the code.
provider:
  type: external
  module: capsweep.sweep.launcher.Machines
  head_ip: FILL_IN
  worker_ips: [FILL_IN]
  python_folder: ~/capsweep-cluster/.venv/bin
  environment:
    CAPSWEEP_STUDY: mnist-search
auth:
  ssh_user: FILL_IN
  ssh_private_key: FILL_IN # such as ~/.ssh/id_ed25519

# Ray asks for these. The number of workers is taken from worker_ips.
max_workers: 0
upscaling_speed: 1.0
idle_timeout_minutes: 5
head_node_type: local.cluster.node
available_node_types:
  local.cluster.node: {node_config: {}, resources: {}}

# This checkout, with any study or model of yours in it, goes to the head at every `ray submit`.
file_mounts:
  ~/capsweep-cluster: .
rsync_exclude: [/.git, /.venv, /results, /results-*, __pycache__, /.*_cache, /.hypothesis]
rsync_filter: []
cluster_synced_files: []
file_mounts_sync_continuously: false

initialization_commands: []
setup_commands:
  - >-
    cd ~/capsweep-cluster && python3 -m venv .venv &&
    .venv/bin/pip install --quiet -c cluster/constraints.txt -e '.[cluster]'
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ~/capsweep-cluster/.venv/bin/ray stop
  - >-
    ~/capsweep-cluster/.venv/bin/ray start --head --port=6379
    --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ~/capsweep-cluster/.venv/bin/ray stop
  - ~/capsweep-cluster/.venv/bin/ray start --address=$RAY_HEAD_IP:6379
