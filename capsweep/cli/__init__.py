"""The command line: parses arguments, calls the library, prints."""

import errno
import io
import sys
from collections.abc import Sequence

import typer

from capsweep.cli import export, images, machine, studies, tables
from capsweep.cli.arguments import check_flags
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


app.command()(studies.run)
app.command("list")(studies.list_)
app.command()(studies.status)
app.command(epilog=tables.CHOICES)(tables.table)
app.command(epilog=tables.CHOICES)(tables.report)
app.command("eval")(studies.eval_)
app.command()(images.predict)
app.command()(export.export)
app.command()(images.data)
app.command()(studies.ui)
app.command()(machine.bench)
app.command()(machine.doctor)


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit status: 0 success, 1 a run or the copy on S3 failed, 2 bad input, 130 interrupted."""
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
