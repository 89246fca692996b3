"""Choosing what to train. No other package imports Optuna.

`searcher.py` has the default search, and `sampler.py` lists the others.
"""

from capsweep.search.searcher import Job, Search

__all__ = ["Job", "Search"]
