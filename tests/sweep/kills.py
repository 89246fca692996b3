"""Runs a study with `--debug` in forks of this process, and kills each at a random moment.

Usage: python kills.py STUDY OUT KILLS SEED. A fork has imported its libraries already, so
every kill lands in real work. Each prints the number of runs and epochs that it left behind.
"""

import os
import random
import signal
import sys
import time
from pathlib import Path

from helpers import epochs_done, records

import capsweep
import capsweep.records.experiment
import capsweep.sweep.driver
import capsweep.sweep.inline


def main(study, out, kills, seed):
    rng, folder = random.Random(seed), out / "study"
    capsweep.run(study, out, overrides=["name=warm", "search.trials=4", "seeds=1"], debug=True)
    for _ in range(kills):
        earlier, journals = epochs_done(folder), stamps(folder / "state" / "optuna")
        manifest = stamps(folder / "study.yaml")
        if (child := os.fork()) == 0:
            try:
                capsweep.run(study, out, debug=True)
            finally:
                os._exit(1)
        if rng.random() < 0.2:  # while it opens the folder and goes through the earlier trials
            wait(child, lambda: stamps(folder / "study.yaml") != manifest)  # noqa: B023
            time.sleep(rng.uniform(0, 0.3))
        else:
            wait(child, lambda: stamps(folder / "state" / "optuna") != journals)  # noqa: B023
            for _ in range(rng.randint(1, 4)):
                before = stamps(folder / "state" / "runs")
                wait(child, lambda: stamps(folder / "state" / "runs") != before)  # noqa: B023
            time.sleep(rng.uniform(0, 0.03))
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        print("killed", len(records(folder)), earlier, epochs_done(folder), flush=True)


def stamps(path):
    try:
        return [p.stat().st_mtime_ns for p in (path.glob("[!.]*") if path.is_dir() else [path])]
    except FileNotFoundError:
        return []


def wait(child, condition):
    while not condition():
        ended = os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        assert ended is None, "the study ended before it was killed"
        time.sleep(0.01)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
