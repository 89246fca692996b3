"""`python -m capsweep`."""

from capsweep.cli import main

if __name__ == "__main__":
    main()
