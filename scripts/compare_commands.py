"""Times the commands of this checkout beside those of another, such as an older version.

    python scripts/compare_commands.py OTHER [--only NAMES] [--rounds N] [--folder DIR]

Each checkout works on a quickstart study that it has trained itself. The two take turns, so that a
busy moment hits them alike.
"""

import argparse
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

FINISHED = "results/quickstart"
NEW = "new"  # a folder of results that is deleted before each command
COMMANDS = {
    "help": ["--help"],
    "status": ["status", FINISHED],
    "table": ["table", FINISHED],
    "finished": ["run", "quickstart"],
    "dry-run": ["run", "quickstart", "--dry-run"],
    "dry-run-new": ["run", "quickstart", "--dry-run", "--out", NEW],
    "report": ["report", FINISHED],
    "doctor": ["doctor"],
    "run": ["run", "quickstart", "--out", NEW],
}
NEED_NO_STUDY = {"help", "dry-run-new", "doctor", "run"}


@dataclass(frozen=True)
class Checkout:
    root: Path
    folder: Path  # where its commands run

    def prepare(self, with_a_study: bool) -> None:
        """An installed package has its bytecode, so a checkout gets it too."""
        compileall.compile_dir(self.root / "capsweep", quiet=1)
        self.folder.mkdir(parents=True, exist_ok=True)
        if with_a_study:
            self.seconds("finished")

    def seconds(self, name: str) -> float:
        shutil.rmtree(self.folder / NEW, ignore_errors=True)
        if name == "report":
            shutil.rmtree(self.folder / FINISHED / "figures", ignore_errors=True)
            (self.folder / FINISHED / "report.html").unlink(missing_ok=True)
        command = [sys.executable, "-m", "capsweep", *COMMANDS[name]]
        variables = os.environ | {"PYTHONPATH": str(self.root)}
        started = time.perf_counter()
        done = subprocess.run(command, cwd=self.folder, env=variables, capture_output=True)
        seconds = time.perf_counter() - started
        if done.returncode != 0:
            said = (done.stdout + done.stderr).decode(errors="replace")
            sys.exit(f"{name} failed in {self.root}:\n{said}")
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("other", type=Path, help="the root folder of the other checkout")
    parser.add_argument("--only", help=f"some of {', '.join(COMMANDS)}, with commas between")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keep the finished studies here for next time")
    options = parser.parse_args()
    names = options.only.split(",") if options.only else list(COMMANDS)
    if not (options.other / "capsweep" / "cli").is_dir():
        parser.error(f"{options.other} is not a checkout of capsweep")
    if options.rounds < 1:
        parser.error("--rounds should be at least 1")
    for name in names:
        if name not in COMMANDS:
            parser.error(f"there is no command {name!r}; choose from {', '.join(COMMANDS)}")

    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).resolve()
        other = Checkout(options.other.resolve(), folder / "other")
        this = Checkout(Path(__file__).resolve().parents[1], folder / "this")
        for checkout in (other, this):
            checkout.prepare(with_a_study=not NEED_NO_STUDY.issuperset(names))
        print(f"{'median of':<14}{'other s':>9}{'this s':>9}{'speed-up':>10}  its range")
        for name in names:
            compare(name, other, this, options.rounds)


def compare(name: str, other: Checkout, this: Checkout, rounds: int) -> None:
    their_times = []
    our_times = []
    ratios = []
    for _ in range(rounds):
        their_times.append(other.seconds(name))
        our_times.append(this.seconds(name))
        ratios.append(their_times[-1] / our_times[-1])
    theirs = statistics.median(their_times)
    ours = statistics.median(our_times)
    ratio = statistics.median(ratios)
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"{name:<14}{theirs:>9.2f}{ours:>9.2f}{ratio:>9.2f}×  {spread}", flush=True)


if __name__ == "__main__":
    main()
