"""Studies in Slurm's queue."""

from capsweep.service.slurm.listing import job, jobs, logs, owns, stop
from capsweep.service.slurm.sizing import Options
from capsweep.service.slurm.submitting import script, submit

__all__ = ["Options", "job", "jobs", "logs", "owns", "script", "stop", "submit"]
