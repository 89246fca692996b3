"""Studies in the queue of Slurm."""
