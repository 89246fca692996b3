"""Decoding the pictures of a folder or a zip archive into the cache."""

import itertools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import rich.progress
from rich.console import Console

from capsweep.data.fitting import account_of_fitting, filled_shapes
from capsweep.data.images import Pixels, Rows
from capsweep.data.own.columns import alike_across_splits, attribute_columns, number_classes
from capsweep.data.own.contents import Contents
from capsweep.data.own.decoded_files import DecodedFile, DecodedFiles
from capsweep.data.own.decoding import decode_file
from capsweep.data.own.file_tree import Tree
from capsweep.data.own.listing import Item, list_items
from capsweep.data.own.pixel_file import PixelWriter
from capsweep.data.reading import Reading
from capsweep.data.scale import Meter, Scale, read_on_one_scale
from capsweep.data.sizes import Shape
from capsweep.errors import InputError
from capsweep.formatting import count, listed

_MOST_THREADS = 16
_TINY_FILE = 2000  # bytes; on such files, threads only wait for each other
_PIXELS_A_TASK = 2**16
_MOST_NAMED = 20
_GLANCES = 8  # pictures from which white is guessed

_Task = dict[str, tuple[Pixels, DecodedFile]]  # by name


class Pictures:
    """The pictures of a tree, at one shape. Those that `earlier` holds are not decoded again."""

    def __init__(self, tree: Tree, shape: Shape, reading: Reading, earlier: DecodedFiles) -> None:
        self.tree = tree
        self.shape = shape
        self.reading = reading
        self.earlier = earlier
        self.files: dict[str, DecodedFile] = {}
        self.unreadable: dict[str, str] = {}  # the cause, by name

    def contents(self, writer: PixelWriter, table: str | None) -> Contents:
        """Write the pixels, and return everything else."""
        items, warnings, account = list_items(self.tree, self.reading, table)
        classes_of(self.tree, items)  # so that a bad label is reported before the long wait
        meter = self._write([item.name for item in items], writer)
        items = [item for item in items if item.name in self.files]
        warnings += meter.warnings()
        skipped = sorted(self.unreadable)
        if skipped:
            warnings.append(
                f"{count(len(skipped), 'unreadable picture')} skipped: {listed(skipped, 3)}"
            )
        attributes = {"file": np.array([item.name for item in items])}
        attributes |= attribute_columns([item.attributes for item in items], warnings.append)
        shapes = np.array([file.shape for file in self.files.values()])
        on_fitting, of_fitting = account_of_fitting(shapes, self.shape, self.reading.fit)
        classes, labels = classes_of(self.tree, items)
        return Contents(
            classes=classes,
            labels=labels,
            splits=[item.split for item in items],
            attributes=attributes,
            warnings=warnings + of_fitting,
            scale=meter.scale,
            account={**account, "Scale": meter.account(), **on_fitting},
            filled=filled_shapes(shapes, self.shape, self.reading.fit),
            files=self.files,
        )

    def _write(self, names: Sequence[str], writer: PixelWriter) -> Meter:
        def write(meter: Meter) -> None:
            self.files.clear()
            self.unreadable.clear()
            blocks = self._blocks(names, meter)
            first = next(blocks)
            writer.write(len(names), first.shape[1:], itertools.chain([first], blocks), True)

        if not self.reading.scale:
            return read_on_one_scale(write, None, self.earlier.whites() or self._whites(names))
        meter = Meter(self.reading.scale)  # file by file, as `predict` reads them
        write(meter)
        return meter

    def _whites(self, names: Sequence[str]) -> dict[str, float]:
        """A guess from a few deep pictures, which mostly saves decoding all of them twice."""
        meter = Meter(Scale())
        for name in names[:: max(1, len(names) // _GLANCES)]:
            with suppress(ValueError):  # loading reports it
                decode_file(self.tree.read(name), self.shape, meter, self.reading.fit)
            if "uint8" in meter.highest():
                return {}
        scale = Scale.fitting(meter.highest())
        return {kind: getattr(scale, kind) for kind in meter.highest()}

    def _blocks(self, names: Sequence[str], meter: Meter) -> Iterator[Pixels]:
        """Blocks of at least one image, all with the first one's channels."""
        channels = 0
        for task in self._tasks(names, meter):
            for name, (pixels, file) in task.items():
                channels = channels or len(pixels)
                if len(pixels) != channels:
                    both = f"{self.tree.where(name)} and {next(iter(self.files))}"
                    raise InputError(f"{both} differ in their number of pages or channels")
                self.files[name] = file
                meter.add(file.brightness)
            if task:
                yield np.stack([pixels for pixels, _ in task.values()])
        skip = self.reading.skip_unreadable
        if not self.files or (self.unreadable and not skip):
            raise unreadable_error(self.tree, self.unreadable, skip)

    def _tasks(self, names: Sequence[str], meter: Meter) -> Iterator[_Task]:
        """A few are under way at a time, so memory does not grow with the set."""

        def read(some: Sequence[str]) -> _Task:
            task = {}
            for name in some:
                try:
                    task[name] = self._read(name, meter)
                except ValueError as error:
                    self.unreadable[name] = str(error)
            return task

        threads = min(_MOST_THREADS, os.cpu_count() or 1)
        if sum(self.tree.stamps[name][0] for name in names) < _TINY_FILE * len(names):
            threads = 1
        step = max(1, _PIXELS_A_TASK // (self.shape[0] * self.shape[1]))
        tasks = [names[start : start + step] for start in range(0, len(names), step)]
        console = Console(stderr=True)
        starts = rich.progress.track(
            range(0, len(tasks), 4 * threads),
            "Decoding images",
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        with ThreadPoolExecutor(threads) as pool:
            for start in starts:
                yield from pool.map(read, tasks[start : start + 4 * threads])
                if len(self.unreadable) > _MOST_NAMED and not self.reading.skip_unreadable:
                    break

    def _read(self, name: str, meter: Meter) -> tuple[Pixels, DecodedFile]:
        stamp = self.tree.stamps[name]
        known = self.earlier.get(name, stamp, meter)
        if known:
            return known
        own = Meter(meter.scale, meter.guesses)
        pixels, shape = decode_file(self.tree.read(name), self.shape, own, self.reading.fit)
        return pixels, DecodedFile(stamp, shape, own.only_picture())


def classes_of(tree: Tree, items: Sequence[Item]) -> tuple[list[str], Rows]:
    labels = [item.label for item in items]
    splits = [item.split for item in items]
    return number_classes(alike_across_splits(labels, splits), str(tree.path))


def unreadable_error(tree: Tree, problems: dict[str, str], skip: bool) -> InputError:
    how_many = count(len(problems), "picture")
    if len(problems) > _MOST_NAMED:
        how_many = f"at least {how_many}"
    fix = "Mend or remove"
    if not skip:
        fix += ", or set data.skip_unreadable=true to leave out"
    message = f"{tree.path} has {how_many} that cannot be read. {fix}:"
    for name in sorted(problems)[:_MOST_NAMED]:
        message += f"\n  {name}: {problems[name]}"
    return InputError(message)
