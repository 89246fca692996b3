"""Studies that outlive their terminal: submitted to Ray's Jobs API, or to Slurm."""
