"""Why a worker died. NCCL's watchdog and ours both end a process, and say why only on stderr."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import ray

from capsweep.executors.ray import private
from capsweep.executors.ray.nodes import on_node
from capsweep.executors.watchdog import LAST_WORDS
from capsweep.formatting import first_line, one_line

_TAIL_BYTES = 2**16
_READ_SECONDS = 30
_MOST_CHARACTERS = 450
_UNCAUGHT = "what():"  # how C++ begins an uncaught exception's message


@dataclass(frozen=True)
class ErrorLog:
    """Where a worker's stderr goes."""

    node: str
    path: str

    @classmethod
    def of_this_process(cls) -> Self:
        path = private.global_worker.get_err_file_path()
        return cls(ray.get_runtime_context().get_node_id(), path)

    def cause_of_death(self, worker: str) -> str | None:
        """The cause, if the log tells it. `worker` is what to call the process."""
        tail = self._tail()
        if LAST_WORDS in tail:  # it is not named, as it may only have waited for another worker
            words = tail.rpartition(LAST_WORDS)[2]
            return f"{first_line(words, _MOST_CHARACTERS)}; ray.log shows where"
        if _UNCAUGHT in tail:
            words = tail.rpartition(_UNCAUGHT)[2]
            words = words.partition("Exception raised from")[0]
            return f"{worker} aborted: {one_line(words, _MOST_CHARACTERS)}"
        return None

    def _tail(self) -> str:
        if self.node == ray.get_runtime_context().get_node_id():
            return _read_tail(self.path)
        try:
            answer = on_node(_read_tail, self.node).remote(self.path)
            return ray.get(answer, timeout=_READ_SECONDS)
        except ray.exceptions.RayError:  # the node may be gone
            return ""


def _read_tail(path: str) -> str:
    try:
        with Path(path).open("rb") as file:
            file.seek(max(os.fstat(file.fileno()).st_size - _TAIL_BYTES, 0))
            return file.read().decode(errors="replace")
    except OSError:
        return ""
