"""Ray's command runner, through which `ray up`, `submit`, `exec` and `rsync-down` reach a node."""

import os
import shlex
from pathlib import Path
from typing import Any

import click

from capsweep.errors import InputError
from capsweep.executors.shipping import selection
from capsweep.executors.shipping.receiver import CODE, ENVIRONMENT
from capsweep.executors.shipping.shipment import Shipment
from capsweep.executors.shipping.transfer import FOLDER, Transfer

_ENVIRONMENT_FILE = f"{FOLDER}/{ENVIRONMENT}"
_RESULTS = ("/results", "/results-*")  # cluster files exclude these, yet a study may name them


class Runner:
    """It works in the cluster's Python environment and folder, and keeps that folder fresh."""

    def __init__(self, runner: Any, provider: dict[str, Any]) -> None:
        self._runner = runner
        self._provider = provider
        self._path = f"export PATH={provider['python_folder']}:$PATH PYTHONPATH={FOLDER}"
        self._transfer = Transfer(runner, f"{self._path}; python3")
        self._has_sent_capsweep = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)

    def run(self, cmd: str | None = None, *arguments: Any, **options: Any) -> Any:
        if cmd:
            command, given = _rays_command()
            if command == "submit":
                cmd = _as_submitted(cmd, given)
            if command in ("exec", "attach"):
                cmd = f". {_ENVIRONMENT_FILE} 2>/dev/null; {cmd}"
            cmd = f"{self._path}; cd {FOLDER} 2>/dev/null; {cmd}"
        return self._runner.run(cmd, *arguments, **options)

    def run_init(self, **options: Any) -> Any:
        """`ray up` calls this before the setup commands."""
        self._send_capsweep()
        return self._runner.run_init(**options)

    def run_rsync_up(self, source: str, target: str, options: Any = None) -> None:
        if _is_a_mount_of_capsweep(source, target):
            self._send_capsweep()
            return
        command, given = _rays_command()
        if command == "submit":
            self._send_the_submission(given)
        self._runner.run_rsync_up(source, target, options=options)

    def run_rsync_down(self, source: str, target: str, options: Any = None) -> None:
        self._transfer.fetch(source, target, options or {})

    def _send_capsweep(self) -> None:
        if not self._has_sent_capsweep:
            check_the_current_folder()
            self._send(selection.capsweep_itself())
            self._has_sent_capsweep = True

    def _send_the_submission(self, given: dict[str, Any]) -> None:
        check_the_current_folder()
        arguments = given["script_args"] or shlex.split(given["args"] or "")
        study = str(self._variables().get("CAPSWEEP_STUDY", "quickstart"))
        try:
            shipment = selection.for_submission(Path(given["script"]), arguments, study)
        except InputError as error:
            raise click.ClickException(str(error)) from None
        self._send(shipment)

    def _send(self, shipment: Shipment) -> None:
        mounted = self._provider.get("mounted", [])
        for name in shipment.kinds:
            if any(f"{name}/".startswith(f"{mount}/") for mount in mounted):
                shipment.kinds[name] = CODE
        lines = [self._path]
        for name, value in self._variables().items():
            lines.append(f"export {name}={shlex.quote(str(value))}")
        lines.append(f"cd {FOLDER}\n")
        patterns = self._provider.get("rsync_options", {}).get("rsync_exclude") or []
        excluded = [pattern for pattern in patterns if pattern not in _RESULTS]
        self._transfer.send(shipment, "\n".join(lines), excluded)

    def _variables(self) -> dict[str, Any]:
        variables = dict(self._provider.get("environment", {}))
        if os.environ.get("CAPSWEEP_STUDY"):
            variables["CAPSWEEP_STUDY"] = os.environ["CAPSWEEP_STUDY"]
        return variables


def check_the_current_folder() -> None:
    if not Path("capsweep/run.py").is_file():
        raise click.ClickException(
            "run this from the top of the capsweep checkout, from which the cluster gets its code"
        )


def _rays_command() -> tuple[str | None, dict[str, Any]]:
    """The name and the arguments of the `ray` command that this thread is carrying out."""
    context = click.get_current_context(silent=True)
    if context is None:
        return None, {}
    return context.command.name, context.params


def _as_submitted(cmd: str, given: dict[str, Any]) -> str:
    """Ray joins a script's arguments without quotes, so the head's shell would read them anew."""
    name = Path(given["script"]).name
    joined = " ".join([f"python ~/{name}", *given["script_args"]])
    quoted = f"python ~/{shlex.join([name, *given['script_args']])}"
    meant = f"export RAY_ADDRESS=auto && . {_ENVIRONMENT_FILE} && {quoted}"
    if given["tmux"] or given["screen"]:  # then all of it stands inside single quotes
        joined = shlex.quote(joined)[1:-1]
        meant = shlex.quote(meant)[1:-1]
    return cmd.replace(joined, meant, 1)


def _is_a_mount_of_capsweep(source: str, target: str) -> bool:
    """A shipment replaces a mount of the checkout or the package, since a `.env` may lie there."""
    for name in (".", *selection.PACKAGE_FOLDERS):
        if Path(target) == Path(FOLDER, name) and Path(source).resolve() == Path(name).resolve():
            return True
    return False
