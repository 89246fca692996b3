"""A study that is checked, and then frozen, so that later edits do not change what was queued.

The frozen folder has the study file and the user's files as they lie to each other, and an order
that tells `cli/entry.py` how to run them.
"""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from capsweep.errors import InputError
from capsweep.executors.shipping.transfer import FOLDER
from capsweep.records.folder import StudyFolder
from capsweep.service import luggage
from capsweep.service.frozen import ENTRY, ORDER, Frozen
from capsweep.study.shipped import find_study, shipped_studies
from capsweep.study.study import Study
from capsweep.sweep.request import Request, make_request

_FILES = "files"
_LARGEST_COPY = 2**24  # bytes; where the job sees this disk, a larger file is linked to


@dataclass(frozen=True)
class Order:
    """The arguments of `capsweep submit` that say what to run."""

    study: str | None
    overrides: Sequence[str] = ()
    out: Path = Path("results")
    storage: str | None = None
    fresh: bool = False
    test: bool = True
    trust: bool = False

    @property
    def results(self) -> Path | None:
        """The study's folder, if one stands in place of a study file."""
        if self.study is None or self.study in shipped_studies():
            return None
        path = Path(self.study).expanduser().resolve()
        return path if StudyFolder(path).exists() else None


@dataclass(frozen=True)
class Submission:
    """A `far` one goes to a machine that may not see this one's disk."""

    order: Order
    study: Study
    folder: Path  # of its results, as the machine that runs it names it
    far: bool
    code: set[Path]
    data: set[Path] = field(default_factory=set)
    moved: Sequence[str] = ()  # the study's paths that will lead into the copy

    @cached_property
    def digest(self) -> str:
        """Equal for the same study, however it was spelt."""
        tree = self.study.to_tree()
        tree.pop("model_folders", None)
        files = sorted((path.name, _stamp(path)) for path in self.code | self.data)
        return _short([tree, files, self.order.storage, self.order.test])

    @property
    def frozen_folder(self) -> Path:
        study_file = self._study_file()
        text = _stamp(study_file) if study_file else ""
        spelling = _short([str(Path.cwd()), repr(self.order), text])[:6]
        return self.folder.parent / ".submitted" / f"{self.digest}-{spelling}"

    def command(self, into: Path) -> list[str]:
        """Runs the study that is frozen there."""
        return [sys.executable, "-P", str(ENTRY), str(into)]

    def freeze(self, into: Path) -> list[str]:
        """Returns the command. A folder that is there already is taken to be this study's."""
        if not (into / ORDER).exists():
            into.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=into.parent) as temporary:
                partial = Path(temporary, "frozen")
                partial.mkdir()
                self._write(partial)
                try:
                    partial.rename(into)
                except OSError:
                    if not (into / ORDER).exists():  # else another submit was quicker
                        raise
        return self.command(into)

    def _write(self, into: Path) -> None:
        study_file = self._study_file()
        roots = luggage.module_roots(self.study)
        paths = sorted(self.code | self.data)
        written_in = [Path.cwd(), study_file.parent] if study_file else [Path.cwd()]
        named = [os.path.normpath(Path(text).expanduser()) for text in self.moved]
        top = os.path.commonpath([*written_in, *roots, *paths, *named])

        def inside(path: Path) -> str:
            return os.path.join(_FILES, os.path.relpath(path, top))  # noqa: PTH118

        for root in [Path.cwd(), *roots]:
            (into / inside(root)).mkdir(parents=True, exist_ok=True)
        for path in paths:
            copy = into / inside(path)
            if not copy.exists():  # as it does in a folder that is linked to
                self._place(path, copy)
        words = list(self.order.overrides)
        if study_file is None:
            words.insert(0, self._in_place_of_a_file(inside))
        else:
            copy = into / inside(study_file)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.unlink(missing_ok=True)  # code may mention it
            copy.write_bytes(study_file.read_bytes())
        order = Frozen(
            folder=inside(Path.cwd()) if self.far else str(Path.cwd()),
            first=[inside(root) for root in roots],
            study=inside(study_file) if study_file else None,
            originals={inside(folder): str(folder) for folder in written_in},
            copies={text: inside(Path(text).expanduser()) for text in self.moved},
            words=words,
            out=str(self.folder.parent if self.far else self.order.out),
            storage=self.order.storage,
            fresh=self.order.fresh,
            test=self.order.test,
            trust=self.order.trust,
        )
        order.save(into)

    def _in_place_of_a_file(self, inside: Callable[[Path], str]) -> str:
        given = Path(str(self.order.study)).expanduser().absolute()
        if self.moved:
            return os.path.relpath(inside(given), inside(Path.cwd()))
        return str(given)

    def _study_file(self) -> Path | None:
        """`None` if images stand in its place, or a study's folder that the job can see."""
        given = self.order.study
        if self.order.results:
            return self.order.results / "study.yaml" if self.far else None
        if given and given not in shipped_studies():
            for text in luggage.named_paths(self.study):
                if Path(text).expanduser().resolve() == Path(given).expanduser().resolve():
                    return None
        path = find_study(given)
        return path.resolve().with_name(path.name) if path.is_symlink() else path.resolve()

    def _place(self, path: Path, copy: Path) -> None:
        if path.is_dir() and self._holds_more(path):
            return
        copy.parent.mkdir(parents=True, exist_ok=True)
        if not self.far and _stays_in_place(path):
            copy.symlink_to(path)
        else:
            shutil.copy2(path, copy)

    def _holds_more(self, folder: Path) -> bool:
        """A link to such a folder would lead to the copy itself, or to code that is not frozen."""
        others = [self.folder, *luggage.module_roots(self.study)]
        others += [path for path in self.code if path.suffix == ".py"]
        study_file = self._study_file()
        if study_file:
            others.append(study_file)
        return any(folder in other.parents for other in others)


def check(order: Order, *, for_this_machine: bool = False) -> Submission:
    """For a job that sees this machine's disk. Raises `InputError`."""
    request = _checked(order, order.out, "local" if for_this_machine else "auto")
    study = request.study
    luggage.check_the_data_is_there(study, far=False)
    code = set() if order.results else luggage.code_of(study, far=False)  # a folder has its own
    return Submission(order, study, request.folder.path, False, code)


def check_for_a_cluster(order: Order) -> Submission:
    """A relative `out` lies where `ray submit` keeps its results. Raises `InputError`."""
    with tempfile.TemporaryDirectory() as no_results:
        study = _checked(order, Path(no_results), "auto").study
    luggage.check_the_data_is_there(study, far=True)
    code = luggage.code_of(study, far=True)
    data, moved = luggage.data_of(study)
    if sum(path.stat().st_size for path in code | data) > luggage.MOST_BYTES:
        raise InputError(
            f"together, the study's data and code are {luggage.TOO_LARGE}. Put the data on the "
            "cluster's head, and give its path there"
        )
    out = PurePosixPath(order.out)
    if out.parts[:1] != ("~",):
        out = FOLDER / out
    return Submission(order, study, Path(out, study.name), True, code, data, moved)


def _checked(order: Order, out: Path, address: str) -> Request:
    """With the address `auto`, nothing is asked of this machine's CPUs and GPUs."""
    return make_request(
        order.study,
        order.overrides,
        out,
        address,
        order.storage,
        order.fresh,
        order.test,
        debug=False,
        trust=order.trust,
    )


def _stays_in_place(path: Path) -> bool:
    """A folder of results is shown to others, so no secret is copied there."""
    return path.is_dir() or path.stat().st_size > _LARGEST_COPY or luggage.is_private(path)


def _stamp(path: Path) -> str:
    if path.is_dir():
        return str(path)
    found = path.stat()
    if found.st_size > _LARGEST_COPY:
        return f"{found.st_size}/{found.st_mtime_ns}"
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _short(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
