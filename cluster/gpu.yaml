# AWS: an on-demand head with one GPU, and up to four spot workers with four GPUs each.
# This file has not been run on AWS. docs/clusters.md explains it.
#
#   ray up cluster/gpu.yaml
#   ray submit cluster/gpu.yaml capsweep/run.py
#
# Or queue studies, as docs/service.md explains:
#
#   ray dashboard cluster/gpu.yaml &
#   capsweep submit mnist-multi-gpu --address http://127.0.0.1:8265
#
# FILL_IN these, which are marked again below:
#   1. cluster_name: one that nobody else in your AWS account uses
#   2. provider.region
#   3. ImageId: that region's "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04)".
#      torch's CUDA 13 build needs NVIDIA's driver 580 or later.
#
# Your account needs GPU quotas, which start at 0, and some IAM rights. See docs/clusters.md.
cluster_name: FILL_IN # such as capsweep-ada
max_workers: 4
upscaling_speed: 1.0
idle_timeout_minutes: 5

# Ray's aws provider, extended so that `ray submit` refreshes the code. Its security group
# admits SSH alone from outside; the dashboard and MLflow listen on the head's loopback.
provider:
  type: external
  module: capsweep.sweep.launcher_aws.Aws
  region: FILL_IN # such as us-west-2
  cache_stopped_nodes: true # `ray down` stops the head, and `ray up` starts the same one again
  python_folder: ~/capsweep-cluster/.venv/bin
  environment:
    CAPSWEEP_STUDY: mnist-multi-gpu
    # CAPSWEEP_STORAGE: s3://my-bucket/capsweep  # keeps a second copy of the results
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {} # Ray fills in the instance type's CPUs and GPUs
    node_config:
      InstanceType: g6.2xlarge
      ImageId: &image FILL_IN # such as ami-0123456789abcdef0
      # The results are on this disk, so it stays, and is billed, until you delete it.
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, DeleteOnTermination: false}
  spot:
    min_workers: 0
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: g6.12xlarge
      ImageId: *image
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3}
      InstanceMarketOptions: {MarketType: spot}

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
  # A new instance runs apt by itself for its first minutes.
  - cloud-init status --wait || true
  # `update` does not wait for its lock, so it is tried for ten minutes.
  - for try in $(seq 60); do sudo apt-get -q update && break; sleep 10; done
  # The C kernel and Triton compile on the node.
  - >-
    sudo DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=600 install -y
    python3-venv python3-dev gcc libc6-dev rsync tmux
setup_commands:
  - >-
    cd ~/capsweep-cluster && python3 -m venv .venv &&
    .venv/bin/pip install --quiet -c cluster/constraints.txt -e '.[cluster]'
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ~/capsweep-cluster/.venv/bin/ray stop
  - >-
    ulimit -n 65536; ~/capsweep-cluster/.venv/bin/ray start --head --port=6379
    --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ~/capsweep-cluster/.venv/bin/ray stop
  - ulimit -n 65536; ~/capsweep-cluster/.venv/bin/ray start --address=$RAY_HEAD_IP:6379
