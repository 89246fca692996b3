"""`data.path`: a folder, a zip archive or an `.npz`, through the cache."""

import hashlib
import io
import itertools
import marshal
import os
import zipfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import rich.progress
from rich.console import Console

from capsweep.data.images import ImageSet, Pixels, Rows
from capsweep.data.own.arrays import Arrays
from capsweep.data.own.cache import PixelWriter, cached
from capsweep.data.own.columns import (
    alike_across_splits,
    attribute_columns,
    number_classes,
)
from capsweep.data.own.contents import Contents, without_unlabelled
from capsweep.data.own.decoding import decode, is_picture
from capsweep.data.own.file_tree import Tree, open_tree, plain
from capsweep.data.own.listing import Item, list_items
from capsweep.data.own.table_files import TABLE_SUFFIXES
from capsweep.data.reading import USUAL, Reading
from capsweep.data.scale import Meter, read_on_one_scale
from capsweep.errors import InputError, did_you_mean
from capsweep.formatting import count, listed

_MOST_THREADS = 16
_PIXELS_A_TASK = 2**16
_MOST_NAMED = 20


def load_path(path: Path, side: int, reading: Reading = USUAL) -> ImageSet:
    """Pictures are decoded at `side` × `side`; arrays keep their size."""
    if not path.exists():
        nearby = [str(file) for file in itertools.islice(path.parent.glob("[!.]*"), 1000)]
        raise InputError(f"{path} does not exist. {did_you_mean(str(path), nearby)}".strip())
    origin = f"{path.resolve()}/{side}"
    if reading != USUAL:
        origin += f"/{reading}"
    table = None
    if path.is_file() and path.name.lower().endswith(TABLE_SUFFIXES):
        if path.name.lower() != "metadata.csv":  # that one is read anyway, with any split lists
            table = plain(path.name)
        path = path.parent
    with ExitStack() as stack:
        tree = None
        if path.is_dir():
            tree = stack.enter_context(open_tree(path))
            stamp = hashlib.sha256(marshal.dumps(tree.stamps, 2)).hexdigest()  # 2 is repeatable
        else:
            found = path.stat()
            stamp = f"{found.st_size}/{found.st_mtime_ns}/{found.st_ctime_ns}"

        def read(writer: PixelWriter) -> Contents:
            files = tree or stack.enter_context(open_tree(path))
            has_pictures = any(map(is_picture, files.stamps))
            arrays = None if has_pictures else _arrays(files, stack)
            if arrays:
                contents = arrays.contents(writer, reading)
            else:
                contents = _pictures(files, table, side, reading, writer)
            return without_unlabelled(contents, reading)

        return cached(origin, stamp, read)


def _pictures(
    tree: Tree, table: str | None, side: int, reading: Reading, writer: PixelWriter
) -> Contents:
    items, warnings, account = list_items(tree, reading, table)
    names = [item.name for item in items]
    unreadable: dict[str, str] = {}  # the cause, by name
    _classes(tree, items)  # so that a bad label is reported before the long wait

    def decode_all(meter: Meter) -> None:
        unreadable.clear()
        blocks = _decoded(tree, names, side, meter, unreadable, reading.skip_unreadable)
        first = next(blocks)
        writer.write(len(names), first.shape[1:], itertools.chain([first], blocks), True)

    if reading.scale:  # file by file, as `predict` reads them
        meter = Meter(reading.scale)
        decode_all(meter)
    else:
        meter = read_on_one_scale(decode_all, None)
    items = [item for item in items if item.name not in unreadable]
    warnings += meter.warnings()
    skipped = sorted(unreadable)
    if skipped:
        warnings.append(
            f"{count(len(skipped), 'unreadable picture')} skipped: {listed(skipped, 3)}"
        )
    attributes = {"file": np.array([item.name for item in items])}
    attributes |= attribute_columns([item.attributes for item in items], warnings.append)
    splits = [item.split for item in items]
    account["Scale"] = meter.account()
    classes, labels = _classes(tree, items)
    return Contents(classes, labels, splits, attributes, warnings, meter.scale, account)


def _classes(tree: Tree, items: Sequence[Item]) -> tuple[list[str], Rows]:
    labels = [item.label for item in items]
    splits = [item.split for item in items]
    return number_classes(alike_across_splits(labels, splits), str(tree.path))


def _arrays(tree: Tree, stack: ExitStack) -> Arrays | None:
    """The tree itself if it is an `.npz`, or the one `.npz` in it."""
    inner = [name for name in tree.stamps if name.lower().endswith(".npz")]
    if len(inner) > 1:
        raise InputError(
            f"{tree.path} holds several .npz files; name one as data.path, and a test set under "
            "data.tests"
        )
    where = tree.where(inner[0]) if inner else str(tree.path)
    try:
        if inner and tree.path.is_dir():
            archive = zipfile.ZipFile(tree.path / inner[0])
        elif inner:
            archive = zipfile.ZipFile(io.BytesIO(tree.read(inner[0])))
        elif tree.path.is_file() and any(name.endswith(".npy") for name in tree.stamps):
            archive = zipfile.ZipFile(tree.path)
        else:
            return None
    except (ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot use {where}: {error}") from None
    return Arrays(stack.enter_context(archive), where)


def _decoded(
    tree: Tree, names: Sequence[str], side: int, meter: Meter, problems: dict[str, str], skip: bool
) -> Iterator[Pixels]:
    """Blocks of at least one image, all with the first one's channels.

    A few tasks are under way at a time, so memory does not grow with the set.
    """
    first = ""
    channels = 0

    def read(some: Sequence[str]) -> dict[str, Pixels]:
        decoded = {}
        for name in some:
            try:
                decoded[name] = decode(tree.read(name), side, None, meter)
            except ValueError as error:
                problems[name] = str(error)
        return decoded

    def stacked(decoded: dict[str, Pixels]) -> Iterator[Pixels]:
        nonlocal first, channels
        for name, pixels in decoded.items():
            if not first:
                first, channels = name, len(pixels)
            if len(pixels) != channels:
                raise InputError(
                    f"{tree.where(name)} and {first} differ in their number of pages or channels"
                )
        if decoded:
            yield np.stack(list(decoded.values()))

    threads = min(_MOST_THREADS, os.cpu_count() or 1)
    step = max(1, _PIXELS_A_TASK // side**2)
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
            for decoded in pool.map(read, tasks[start : start + 4 * threads]):
                yield from stacked(decoded)
            if len(problems) > _MOST_NAMED and not skip:
                break
    if len(problems) == len(names) or (problems and not skip):
        raise _unreadable_error(tree, problems, skip)


def _unreadable_error(tree: Tree, problems: dict[str, str], skip: bool) -> InputError:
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
