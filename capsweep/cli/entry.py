"""The script that a queue starts: `entry.py FROZEN [ENVIRONMENT]` runs a frozen study.

ENVIRONMENT is a file of the submitter's variables, for the background Ray, which has others.
"""

import json
import os
import sys
from pathlib import Path

# These belong to the job's Ray, and not to whoever submitted it.
_RAYS = ("RAY_", "__RAY", "CAPSWEEP_RAY_", "SPT_NOENV", "PYTHONUNBUFFERED", "CUDA_VISIBLE_DEVICES")


def _run(frozen: Path, environment: Path | None) -> None:
    from capsweep.cli import main
    from capsweep.cli.collector import collect_seldom
    from capsweep.executors.submitted import HERE
    from capsweep.service.frozen import Frozen

    collect_seldom()
    order = Frozen.load(frozen)
    HERE.first = [os.path.normpath(frozen / folder) for folder in order.first]
    if environment:
        theirs = json.loads(environment.read_text())
        environment.unlink()
        for name in os.environ.keys() | theirs.keys():
            if not name.startswith(_RAYS) and os.environ.get(name) != theirs.get(name):
                HERE.variables[name] = theirs.get(name)
        HERE.first += filter(None, theirs.get("PYTHONPATH", "").split(os.pathsep))
        HERE.in_the_background = True
    HERE.enter()
    order.lead_paths_home(frozen)
    try:
        os.chdir(frozen / order.folder)
    except OSError as error:
        sys.exit(f"error: the study was submitted from {order.folder}: {error.strerror}")
    main(order.arguments(frozen))


if __name__ == "__main__":
    top = str(Path(__file__).resolve().parents[2])
    if top not in sys.path:
        sys.path.insert(0, top)
    _run(Path(sys.argv[1]).absolute(), Path(sys.argv[2]) if sys.argv[2:] else None)
