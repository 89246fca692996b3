"""The user's side of a shipment, and of fetching results. Ray's command runner carries both."""

import json
import os
import secrets
import shlex
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from capsweep.executors.shipping import receiver, snapshots
from capsweep.executors.shipping.shipment import Shipment

FOLDER = "~/capsweep-cluster"  # on every node


class Transfer:
    """`python` is the shell's text that starts Python on the head."""

    def __init__(self, runner: Any, python: str) -> None:
        self._runner = runner
        self._python = python

    def send(self, shipment: Shipment, environment: str, excluded: Sequence[str]) -> None:
        """Bring the head up to date with the shipment, and with what it was sent before."""
        with self._workplace(receiver) as (here, there):
            self._runner.run(f"{self._python} -I {there}/script.py survey {FOLDER}")
            self._runner.run_rsync_down(f"{there}/{receiver.SURVEY}", str(here))
            order = _order(shipment, json.loads((here / receiver.SURVEY).read_text()))
            _copy(shipment.checkout, list(order["files"]), excluded, here / receiver.FILES)
            (here / receiver.ORDER).write_text(json.dumps(order))
            (here / receiver.ENVIRONMENT).touch(mode=0o600)  # it may hold a password
            (here / receiver.ENVIRONMENT).write_text(environment)
            self._runner.run_rsync_up(f"{here}/", f"{there}/")
            self._runner.run(f"{self._python} -I {there}/script.py install {FOLDER}")

    def fetch(self, source: str, target: str, options: dict[str, Any]) -> None:
        """Ray's rsync, but with each of MLflow's databases as it was between two writes."""
        with self._workplace(snapshots) as (here, there):
            self._runner.run(
                f"{self._python} -I {there}/script.py {shlex.quote(source)} {there}/copies"
            )
            self._runner.run_rsync_down(f"{there}/copies", str(here))
            in_flux = [snapshots.DATABASE, f"{snapshots.DATABASE}-*", ".*.partial"]
            excluded = [*(options.get("rsync_exclude") or []), *in_flux]
            self._runner.run_rsync_down(
                source, target, options=options | {"rsync_exclude": excluded}
            )
            for copy in list((here / "copies").rglob(snapshots.DATABASE)):
                place = Path(target)
                if place.is_dir() or target.endswith("/"):
                    place = place / copy.relative_to(here / "copies")
                place.parent.mkdir(parents=True, exist_ok=True)
                partial = shutil.move(copy, place.with_name(f".{place.name}.fetched"))
                Path(partial).replace(place)

    @contextmanager
    def _workplace(self, script: ModuleType) -> Iterator[tuple[Path, str]]:
        """A private, temporary folder on each side, with the script in it."""
        there = f"{FOLDER}.transfer-{secrets.token_hex(4)}"
        with tempfile.TemporaryDirectory(prefix="capsweep-") as here:
            shutil.copyfile(str(script.__file__), Path(here, "script.py"))
            self._runner.run_rsync_up(f"{here}/", f"{there}/")
            try:
                yield Path(here), there
            finally:
                self._runner.run(f"rm -rf {there}")


def _order(shipment: Shipment, held: dict[str, str]) -> dict[str, Any]:
    """`held` has the stamp that each of the head's copies had here, if that is known."""
    files = {}
    gone = []
    for name in sorted(shipment.kinds.keys() | held.keys()):
        stamp = _stamp(shipment.checkout / name)
        is_wanted = name in shipment.kinds or held[name]
        if stamp is None:
            gone.append(name)
        elif is_wanted and stamp != held.get(name):
            files[name] = {"stamp": stamp, "kind": shipment.kinds.get(name, receiver.MENTIONED)}
    return {"files": files, "gone": gone}


def _stamp(path: Path) -> str | None:
    """It changes when the file or link does. `None` if there is no such file or link."""
    try:
        status = path.lstat()
    except OSError:
        return None
    if stat.S_ISDIR(status.st_mode) or path.parent.resolve() != path.parent:
        return None
    return f"{status.st_size}/{status.st_mtime_ns}/{status.st_ctime_ns}"


def _copy(checkout: Path, names: list[str], excluded: Sequence[str], into: Path) -> None:
    """A link within the checkout is made relative, so that it leads to the same on the head."""
    rules = []
    for pattern in excluded:  # rsync does not test the folders above a file that is listed
        rules += [f"--exclude={pattern}", f"--exclude={pattern.rstrip('/')}/**"]
    subprocess.run(
        ["rsync", "--archive", "--from0", "--files-from=-", *rules, f"{checkout}/", f"{into}/"],
        input=b"".join(os.fsencode(f"./{name}\0") for name in names),
        check=True,
    )
    for folder, _, _ in os.walk(into):  # files are moved out of it, even if it was read-only
        Path(folder).chmod(Path(folder).stat().st_mode | stat.S_IRWXU)
    for name in names:
        if not (into / name).is_symlink():
            continue
        real = Path(os.path.realpath(checkout / name))
        if real.is_relative_to(checkout):
            (into / name).unlink()
            (into / name).symlink_to(os.path.relpath(real, (checkout / name).parent))
