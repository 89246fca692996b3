"""For every Python that the tests start: a third of its time would go to collecting garbage.

Importing torch, Ray and MLflow makes millions of objects, which are walked again on exit.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
