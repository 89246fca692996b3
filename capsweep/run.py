"""`capsweep run` as a script, for `ray submit`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    if (here / "api.py").exists():  # in a checkout, import the package and not its insides
        sys.path[0] = str(here.parent)

    from capsweep.cli import main

    sys.argv.insert(1, "run")
    main()
