# A lab's own machines, over SSH. docs/clusters.md explains it.
# Each needs the same Python, 3.11 or later, and on Debian or Ubuntu these packages:
# python3-venv python3-dev gcc libc6-dev rsync. They need no shared disk.
#
#   ray up cluster/lab.yaml
#   ray submit cluster/lab.yaml capsweep/run.py
#
# FILL_IN these, which are marked again below:
#   1. provider.head_ip and provider.worker_ips: addresses on a network that they all share
#   2. auth.ssh_user and auth.ssh_private_key; Ray copies the key to the head, so make one
#      for this cluster alone
cluster_name: capsweep-lab

# Ray's local provider, extended so that `ray submit` refreshes the code.
provider:
  type: external
  module: capsweep.sweep.launcher.Machines
  head_ip: FILL_IN
  worker_ips: [FILL_IN]
  python_folder: ~/capsweep-cluster/.venv/bin
  environment:
    CAPSWEEP_STUDY: mnist-multi-gpu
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

# The head gets capsweep, the submitted study and the files that it names, but never these.
rsync_exclude: [__pycache__]
rsync_filter: []
# What a worker needs to install capsweep. Add any file that your model opens on a worker.
file_mounts:
  ~/capsweep-cluster/capsweep: capsweep
  ~/capsweep-cluster/search_spaces: search_spaces
  ~/capsweep-cluster/cluster/constraints.txt: cluster/constraints.txt
  ~/capsweep-cluster/pyproject.toml: pyproject.toml
  ~/capsweep-cluster/README.md: README.md
cluster_synced_files: []
file_mounts_sync_continuously: false

initialization_commands:
  - >-
    echo '#include <Python.h>' | gcc -fsyntax-only -x c -
    -I "$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')" ||
    echo "$(hostname) lacks gcc or python3-dev, so it will train without the fastest kernels"
setup_commands:
  - >-
    cd ~/capsweep-cluster && python3 -m venv .venv &&
    .venv/bin/pip install --quiet -c cluster/constraints.txt -e '.[cluster]'
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ~/capsweep-cluster/.venv/bin/ray stop
  - >-
    ~/capsweep-cluster/.venv/bin/ray start --head --port=6379 --node-ip-address=$RAY_HEAD_IP
    --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ~/capsweep-cluster/.venv/bin/ray stop
  - ~/capsweep-cluster/.venv/bin/ray start --address=$RAY_HEAD_IP:6379
