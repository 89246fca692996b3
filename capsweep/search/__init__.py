"""Choosing what to train. No other package imports Optuna.

The default search, from the outside in:

| Module | Job |
|---|---|
| `searcher` | `Search`, to ask and tell. Each job is a trial of an Optuna study in memory |
| `curve_sampler` | That study's sampler |
| `choosing` | The next job, and the pick, as functions of the curves so far |
| `worth`, `proposals` | What a job is expected to gain, and where to look for a new config |
| `model`, `covariance` | The Gaussian process over configs and epochs |

`asking` puts a row's questions to it. `sampler` has the other searches.
"""

from capsweep.search.curves import Job
from capsweep.search.searcher import Search

__all__ = ["Job", "Search"]
