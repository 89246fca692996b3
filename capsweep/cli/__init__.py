"""The command line: parses arguments, calls the library, prints.

Each command imports what it needs when it runs, so that `--help` and a mistyped argument wait for
neither torch nor pydantic.
"""

import errno
import io
import sys
from collections.abc import Sequence

import typer

from capsweep.cli import export, images, jobs, machine, studies, tables
from capsweep.cli.arguments import check_flags
from capsweep.cli.collector import collect_seldom
from capsweep.errors import InputError
from capsweep.messages import say

app = typer.Typer(
    help="Capsule-network searches, from one study file to a seed-averaged table.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


app.command("run")(studies.run_command)
app.command("list")(studies.list_command)
app.command("submit")(jobs.submit_command)
app.command("jobs")(jobs.jobs_command)
app.command("logs")(jobs.logs_command)
app.command("status")(jobs.status_command)
app.command("stop")(jobs.stop_command)
app.command("fetch")(jobs.fetch_command)
app.command("table", epilog=tables.CHOICES)(tables.table_command)
app.command("report", epilog=tables.CHOICES)(tables.report_command)
app.command("eval")(studies.eval_command)
app.command("predict")(images.predict_command)
app.command("export")(export.export_command)
app.command("data")(images.data_command)
app.command("ui")(studies.ui_command)
app.command("bench")(machine.bench_command)
app.command("doctor")(machine.doctor_command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit status: 0 success, 1 a run or the copy on S3 failed, 2 bad input, 130 interrupted.

    Without `arguments` it takes those of the process, which it then has to itself.
    """
    if arguments is None:
        collect_seldom()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        check_flags(sys.argv[1:] if arguments is None else arguments)
        app(arguments, prog_name="capsweep")
    except InputError as error:
        say(f"error: {error}")
        sys.exit(2)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.EFBIG):
            raise
        say(
            f"error: cannot write {error.filename or 'results'}: {error.strerror}. "
            "Finished runs are kept; mend that and run the same command again."
        )
        sys.exit(2)
