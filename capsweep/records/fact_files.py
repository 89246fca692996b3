"""Facts as files, in a study's `state` folder.

| File | Holds |
|---|---|
| `runs/<name>.<address>.json` | A run. Other studies find it by its address, without reading it |
| `scores/<name>/<set>.<digest>.json` | One of its scores |
| `decisions.jsonl` | The log, a decision a line |
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter
from pydantic_core import from_json, to_json

from capsweep.errors import InputError
from capsweep.files import write_atomically
from capsweep.metrics import MAIN
from capsweep.planning.decisions import Decision
from capsweep.planning.facts import Fact
from capsweep.planning.runs import Address, Place, Score, StoredRun
from capsweep.records.manifest import FORMAT
from capsweep.study.schema import Config

LOG = "decisions.jsonl"

OnDamage = Callable[[Path], None]  # it may raise; if not, what is damaged is left out
_Parsed = TypeVar("_Parsed")

_RUN = TypeAdapter(StoredRun)
_SCORE = TypeAdapter(Score)
_DECISION: TypeAdapter[Decision] = TypeAdapter(Annotated[Decision, Field(discriminator="kind")])
_IN_TABLES = ("seconds", "loss", MAIN)  # of each epoch
_DAMAGE = (ValueError, AttributeError, TypeError, KeyError)


def address_id(address: Address) -> str:
    return hashlib.sha256(repr(tuple(address)).encode()).hexdigest()[:16]


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def read_json(path: Path, parse: Callable[[Any], _Parsed], on_damage: OnDamage) -> _Parsed | None:
    """Raises `InputError` for a file that cannot be opened, or that a later release wrote."""
    try:
        content = from_json(path.read_bytes())
        stated = content.get("format", FORMAT)
        if stated <= FORMAT:
            return parse(content)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except _DAMAGE:
        on_damage(path)
        return None
    raise InputError(f"{path} has format {stated}; upgrade capsweep to open it")


class FactFiles:
    """A run's file is replaced in one step, so a reader never sees a part of it."""

    def __init__(self, state: Path) -> None:
        self.state = state
        self.log = state / LOG
        self._configs: dict[bytes, Config] = {}

    def run_file(self, run: StoredRun) -> Path:
        return self.state / "runs" / f"{run.name}.{address_id(run.address)}.json"

    def run_files(self) -> list[Path]:
        return sorted((self.state / "runs").glob("[!.]*.*.json"))

    def score_files(self, run: str = "*") -> list[Path]:
        return sorted((self.state / "scores").glob(f"{run}/[!.]*.json"))

    def read(self, on_damage: OnDamage, curves: bool = True) -> Iterator[Fact]:
        """The log comes first, so that a study that is running has every run that it points to."""
        yield from self.read_log(on_damage)
        yield from self.read_runs(self.run_files(), on_damage, curves)
        yield from self.read_scores(self.score_files(), on_damage)

    def read_runs(
        self, paths: Iterable[Path], on_damage: OnDamage, curves: bool = True
    ) -> Iterator[StoredRun]:
        """Without `curves`, a final run's epochs before the last keep only what tables read."""

        def parse(content: dict[str, Any]) -> StoredRun:
            history = content["history"]
            if not curves and Place(*content["place"]).final:
                history[:-1] = map(_brief, history[:-1])
            return _RUN.validate_python(self._with_a_shared_config(content))

        for path in paths:
            run = read_json(path, parse, on_damage)
            if run is not None:
                yield run

    def read_scores(self, paths: Iterable[Path], on_damage: OnDamage) -> Iterator[Score]:
        for path in paths:
            score = read_json(path, _SCORE.validate_python, on_damage)
            if score is not None:
                yield score

    def read_log(self, on_damage: OnDamage) -> list[Decision]:
        """A last line with no end is no damage: it is being written, or a kill cut it off."""
        try:
            *lines, _ = self.log.read_bytes().split(b"\n")
        except FileNotFoundError:
            if self.run_files():
                on_damage(self.log)
            return []
        except OSError as error:
            raise InputError(f"cannot read {self.log}: {error.strerror}") from None
        decisions = []
        for line in lines:
            try:
                content = self._with_a_shared_config(from_json(line))
                decisions.append(_DECISION.validate_python(content))
            except _DAMAGE:
                continue
        if len(decisions) < len(lines):
            on_damage(self.log)
        return decisions

    def file_of(self, fact: StoredRun | Score) -> tuple[Path, bytes]:
        if isinstance(fact, StoredRun):
            return self.run_file(fact), _RUN.dump_json(fact)
        content = _SCORE.dump_json(fact)
        name = f"{fact.test_set}.{checksum(content)}.json"
        return self.state / "scores" / fact.run / name, content

    def write(self, fact: StoredRun | Score) -> None:
        path, content = self.file_of(fact)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)

    def append(self, decisions: Iterable[Decision]) -> None:
        try:
            with self.log.open("ab") as file:
                file.write(_lines(decisions))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.log)) from None

    def write_log(self, facts: Iterable[Fact]) -> None:
        """The decisions among these, in one step, for a log that is new or was damaged."""
        decisions = [fact for fact in facts if not isinstance(fact, StoredRun | Score)]
        write_atomically(self.log, _lines(decisions))

    def end_the_last_line(self) -> None:
        """Drop what a kill left of a line, so that the next one does not run into it."""
        content = self.log.read_bytes() if self.log.exists() else b""
        if content and not content.endswith(b"\n"):
            os.truncate(self.log, content.rfind(b"\n") + 1)

    def _with_a_shared_config(self, content: dict[str, Any]) -> dict[str, Any]:
        """Checking a config costs more than the rest, and seeds share theirs."""
        if "config" not in content:
            return content
        text = to_json(content["config"])
        if text not in self._configs:
            self._configs[text] = Config.model_validate(content["config"])
        return content | {"config": self._configs[text]}


def _brief(line: dict[str, float]) -> dict[str, float]:
    return {key: line[key] for key in _IN_TABLES if key in line}


def _lines(decisions: Iterable[Decision]) -> bytes:
    return b"".join(_DECISION.dump_json(decision) + b"\n" for decision in decisions)
