# AWS: an on-demand head with one GPU, and up to four spot workers with four GPUs each.
# This file has not been run on AWS. docs/clusters.md explains it.
#
#   ray up cluster/gpu.yaml
#   ray submit cluster/gpu.yaml capsweep/run.py
#
# FILL_IN these, which are marked again below:
#   1. provider.region
#   2. ImageId: that region's "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04)".
#      torch's CUDA 13 build needs NVIDIA's driver 580 or later.
cluster_name: capsweep
max_workers: 4
upscaling_speed: 1.0
idle_timeout_minutes: 5

# Ray's aws provider, extended so that `ray submit` refreshes the code. Its security group
# admits SSH alone from outside; the dashboard and MLflow listen on the head's loopback.
provider:
  type: external
  module: capsweep.sweep.launcher_aws.Aws
  region: FILL_IN # such as us-west-2
  cache_stopped_nodes: false
  python_folder: ~/capsweep-cluster/.venv/bin
  environment:
    CAPSWEEP_STUDY: mnist-search
    # CAPSWEEP_STORAGE: s3://my-bucket/capsweep  # keeps the results when the head is gone
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: g6.2xlarge
      ImageId: &image FILL_IN # such as ami-0123456789abcdef0
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3}
  spot:
    min_workers: 0
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: g6.12xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}

# This checkout, with any study or model of yours in it, goes to the head at every `ray submit`.
file_mounts:
  ~/capsweep-cluster: .
rsync_exclude: [/.git, /.venv, /results, /results-*, __pycache__, /.*_cache, /.hypothesis]
rsync_filter: []
cluster_synced_files: []
file_mounts_sync_continuously: false

initialization_commands:
  # A new instance runs apt by itself for its first minutes.
  - cloud-init status --wait || true
  - >-
    sudo apt-get -q -o DPkg::Lock::Timeout=600 update &&
    sudo apt-get -q -o DPkg::Lock::Timeout=600 install -y python3-venv rsync tmux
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
