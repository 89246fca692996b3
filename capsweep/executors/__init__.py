"""Who trains: this process, or Ray's workers. `job.py` has what an executor is given."""
