"""Sending what Ray and MLflow say to a log file."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO, cast

_LOGGERS = ("ray", "mlflow", "alembic", "capsweep")


class _Log:
    """A text stream that drops what it cannot write: a full disk must not crash a library."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, text: str) -> int:
        with suppress(OSError, ValueError):
            self._file.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError, ValueError):
            self._file.flush()

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


@contextmanager
def logging_to(path: Path, printing_too: bool) -> Iterator[None]:
    """Send the libraries' logs to a file. They set up their loggers on import, so import first."""
    with ExitStack() as stack:
        log = cast(TextIO, _Log(path.open("a", buffering=1, encoding="utf-8", errors="replace")))
        stack.callback(log.close)
        handler = logging.StreamHandler(log)
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        for logger in map(logging.getLogger, _LOGGERS):
            stack.callback(setattr, logger, "handlers", logger.handlers)
            stack.callback(setattr, logger, "propagate", logger.propagate)
            logger.handlers = [handler]
            logger.propagate = False
        if printing_too:
            stack.enter_context(redirect_stdout(log))
            stack.enter_context(redirect_stderr(log))
        yield


@contextmanager
def native_logs_too() -> Iterator[None]:
    """Ray's C++ writes past `sys.stderr`. Keep this block short: its fatal errors must be seen."""
    with ExitStack() as stack:
        if isinstance(sys.stderr, _Log):
            terminal = os.dup(2)
            stack.callback(os.close, terminal)
            stack.callback(os.dup2, terminal, 2)
            os.dup2(sys.stderr.fileno(), 2)
        yield
