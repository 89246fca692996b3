"""Runs a study with `--debug` in forks of this process, and kills each at a random moment.

Usage: python kills.py STUDY OUT KILLS EPOCHS. The kills are spread over the work until the study
has trained EPOCHS. A fork has imported its libraries already, so none lands among the imports.
"""

import os
import random
import signal
import sys
import time
from pathlib import Path

from helpers import epochs_done, records

import capsweep
from capsweep.sweep.opening import OpenStudy
from capsweep.sweep.recorder import Recorder


def fork(study, out):
    """Returns the child, and a pipe with a byte for its start and for each epoch that it ends."""
    reading, writing = os.pipe()
    if child := os.fork():
        os.close(writing)
        return child, os.fdopen(reading, "rb", buffering=0)

    def announced(method):
        def wrapper(*arguments):
            os.write(writing, b".")
            return method(*arguments)

        return wrapper

    OpenStudy.save, Recorder.record = announced(OpenStudy.save), announced(Recorder.record)
    try:
        capsweep.run(study, out, debug=True)
    finally:
        os._exit(1)


def main(study, out, kills, epochs):
    rng, folder = random.Random(epochs), out / "study"
    capsweep.run(study, out.parent / "warm", overrides=["search.trials=4", "seeds=1"], debug=True)
    for left in range(kills, 0, -1):
        share = max(0, epochs - epochs_done(folder)) / left
        ended = round(rng.uniform(0, 2 * share)) if left > 1 else int(share)
        child, pipe = fork(study, out)
        with pipe:
            for _ in range(1 + ended):
                assert pipe.read(1), "the study ended before it was killed"
            # With no epoch to wait for, it may be going through the earlier trials.
            time.sleep(rng.uniform(0, 0.03 if ended else 0.3))
            os.kill(child, signal.SIGKILL)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        print("killed at", len(records(folder)), "runs,", epochs_done(folder), "epochs", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
