"""Proposing trials with Optuna, which no other package imports. `sampler.py` lists the samplers."""
