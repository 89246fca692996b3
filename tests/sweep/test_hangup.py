"""Closing the terminal of a study, with a real pseudo-terminal and a real shell."""

import os
import pty
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from helpers import CAPSWEEP, LINEAR, environment, epochs_done, mlflow_runs, wait_for

ENDLESS = LINEAR.replace("epochs: 4", "epochs: 100000") + "model.pause: 0.05\nseeds: 1"

# It stands between the shell and the command, to note how the command ends.
WITNESS = """
import pathlib, signal, subprocess, sys
signal.signal(signal.SIGHUP, lambda *_: None)
pathlib.Path("status").write_text(str(subprocess.call(sys.argv[1:])))
"""


class Terminal:
    """An interactive shell in `folder`, into which a command is typed."""

    def __init__(self, folder, *command):
        self.folder = folder
        (folder / "witness.py").write_text(WITNESS)
        self.window, device = pty.openpty()
        self.shell = subprocess.Popen(
            ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"],
            cwd=folder,
            env=environment(TERM="xterm", HISTFILE=os.devnull),
            stdin=device,
            stdout=device,
            stderr=device,
        )
        os.close(device)
        os.set_blocking(self.window, False)
        line = shlex.join([sys.executable, "witness.py", *map(str, command)])
        os.write(self.window, f"{line}\n".encode())

    def close_when(self, condition):
        """Returns the command's exit status, once it and all that it started have ended."""

        def is_time():
            with suppress(BlockingIOError):
                os.read(self.window, 2**16)
            return condition()

        started = []
        try:
            wait_for(is_time)
            started = psutil.Process(self.shell.pid).children(recursive=True)
        finally:
            os.close(self.window)
            self.shell.wait()
        try:
            wait_for(lambda: not any(map(is_alive, started)), seconds=90)
        finally:
            for process in filter(is_alive, started):
                process.kill()
        return int((self.folder / "status").read_text())


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def is_logged(out):
    return epochs_done(out / "study") > 2 and mlflow_runs(out, "study")[2]


def assert_it_ended_as_on_ctrl_c(out):
    _, parents, (child,) = mlflow_runs(out, "study")
    assert [run.info.status for run in (*parents.values(), child)] == ["KILLED", "KILLED"]
    assert child.data.tags["status"] == "interrupted"
    assert (out / "study" / "table.md").exists()


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--debug"], pytest.param([], marks=pytest.mark.long)])
def test_closing_the_terminal_ends_the_command(flags, study_file, out, tmp_path):
    terminal = Terminal(tmp_path, CAPSWEEP, "run", study_file(ENDLESS), "--out", out, *flags)
    assert terminal.close_when(lambda: is_logged(out)) == 130
    assert_it_ended_as_on_ctrl_c(out)


@pytest.mark.long
def test_closing_the_terminal_ends_a_python_program_after_its_study(study_file, out, tmp_path):
    program = f"import capsweep; capsweep.run({str(study_file(ENDLESS))!r}, {str(out)!r})"
    terminal = Terminal(tmp_path, sys.executable, "-c", program)
    assert terminal.close_when(lambda: is_logged(out)) == -signal.SIGHUP
    assert_it_ended_as_on_ctrl_c(out)


# The real entry points, around a study that only waits for its terminal to go, and then prints.
WAITING = """
import pathlib, signal, sys, time, types
import capsweep
from capsweep.cli import main

def run_study(request):
    try:
        pathlib.Path("started").touch()
        while sys.stdin.isatty() or sys.stdout.isatty():
            time.sleep(0.01)
        time.sleep(0.3)
        signal.raise_signal(signal.SIGHUP)
    except KeyboardInterrupt:
        signal.raise_signal(signal.SIGHUP)
        print("stopping", flush=True)
        pathlib.Path("outcome").write_text("stopped")
        raise
    print("going on", flush=True)
    pathlib.Path("outcome").write_text("finished")
    sys.exit(0)

sys.modules["capsweep.sweep.driver"] = types.SimpleNamespace(run_study=run_study)
entry, address = sys.argv[1:]
if entry == "python":
    capsweep.run(address=address)
else:
    main(["run", "--address", address])
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prefix", "entry", "address", "status", "outcome"),
    [
        ("env", "command", "local", 130, "stopped"),
        ("env", "python", "local", -signal.SIGHUP, "stopped"),
        ("env", "command", "auto", 0, "finished"),
        ("env", "python", "auto", 0, "finished"),
        ("nohup", "command", "local", 0, "finished"),
        ("nohup", "python", "local", 0, "finished"),
    ],
)
def test_only_nohup_and_a_joined_cluster_outlive_the_terminal(
    prefix, entry, address, status, outcome, tmp_path
):
    (tmp_path / "waiting.py").write_text(WAITING)
    terminal = Terminal(tmp_path, prefix, sys.executable, "waiting.py", entry, address)
    assert terminal.close_when((tmp_path / "started").exists) == status
    assert (tmp_path / "outcome").read_text() == outcome
