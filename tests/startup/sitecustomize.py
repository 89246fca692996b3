"""Savings for every Python that the tests start."""

import atexit
import gc
import os

# Importing torch, Ray and MLflow makes millions of objects, which are walked again on exit.
# A third of the time would go to collecting garbage.
gc.set_threshold(1_000_000)
atexit.register(gc.freeze)

# A tiny study would spend a third of its time waiting for the disk. That guards only against a
# loss of power: what a killed process has written is kept without it.
os.fsync = lambda descriptor: None
