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

from capsweep.data.images import Pixels, Source
from capsweep.data.own.arrays import Arrays
from capsweep.data.own.cache import Contents, cached
from capsweep.data.own.columns import attribute, number_classes
from capsweep.data.own.decoding import decode, is_picture
from capsweep.data.own.listing import list_items
from capsweep.data.own.tree import Tree, open_tree
from capsweep.errors import InputError, suggestion
from capsweep.spelling import count

_MOST_THREADS = 16
_PIXELS_A_TASK = 2**16
_MOST_NAMED = 20


def load_path(path: Path, side: int) -> Source:
    """Pictures are decoded at `side` × `side`; arrays keep their size."""
    if not path.exists():
        nearby = [str(file) for file in itertools.islice(path.parent.glob("[!.]*"), 1000)]
        hint = suggestion(str(path), nearby)
        raise InputError(f"{path} does not exist. {hint if hint.startswith('Did') else ''}".strip())
    if path.name.lower() == "metadata.csv":
        path = path.parent
    with ExitStack() as stack:
        if path.is_dir():
            tree = stack.enter_context(open_tree(path))
            stamp = hashlib.sha256(marshal.dumps(tree.stamps, 2)).hexdigest()  # 2 is repeatable
            return cached(f"{path.resolve()}/{side}", stamp, lambda: _contents(tree, side, stack))
        found = path.stat()
        return cached(
            f"{path.resolve()}/{side}",
            f"{found.st_size}/{found.st_mtime_ns}/{found.st_ctime_ns}",
            lambda: _contents(stack.enter_context(open_tree(path)), side, stack),
        )


def _contents(tree: Tree, side: int, stack: ExitStack) -> Contents:
    if not any(map(is_picture, tree.stamps)) and (arrays := _arrays(tree, stack)):
        return arrays.contents()
    items, warnings = list_items(tree)
    classes, labels = number_classes([item.label for item in items], str(tree.path))
    names = [item.name for item in items]
    attributes = {"file": np.array(names)}
    for key in dict.fromkeys(key for item in items for key in item.attributes):
        attributes[key] = attribute(
            key, [item.attributes.get(key, "") for item in items], warnings.append
        )
    splits, blocks = [item.split for item in items], _decoded(tree, names, side)
    return Contents(classes, labels, splits, (3, side, side), blocks, attributes, warnings, True)


def _arrays(tree: Tree, stack: ExitStack) -> Arrays | None:
    """The tree itself if it is an `.npz`, or the one `.npz` in it."""
    inner = [name for name in tree.stamps if name.lower().endswith(".npz")]
    if len(inner) > 1:
        raise InputError(f"{tree.path} holds several .npz files; name one as data.path")
    try:
        if inner and tree.path.is_dir():
            archive, where = zipfile.ZipFile(tree.path / inner[0]), tree.where(inner[0])
        elif inner:
            archive, where = zipfile.ZipFile(io.BytesIO(tree.read(inner[0]))), tree.where(inner[0])
        elif tree.path.is_file() and any(name.endswith(".npy") for name in tree.stamps):
            archive, where = zipfile.ZipFile(tree.path), str(tree.path)
        else:
            return None
    except (ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot use {tree.where(inner[0])}: {error}") from None
    return Arrays(stack.enter_context(archive), where)


def _decoded(tree: Tree, names: Sequence[str], side: int) -> Iterator[Pixels]:
    """A few tasks are under way at a time, so memory does not grow with the set."""
    problems: list[str] = []

    def block(some: Sequence[str]) -> Pixels:
        pixels = np.zeros((len(some), 3, side, side), np.uint8)
        for target, name in zip(pixels, some, strict=True):
            try:
                target[:] = decode(tree.read(name), side)
            except ValueError as error:
                problems.append(f"\n  {name}: {error}")
        return pixels

    threads, step = min(_MOST_THREADS, os.cpu_count() or 1), max(1, _PIXELS_A_TASK // side**2)
    tasks = [names[start : start + step] for start in range(0, len(names), step)]
    console, starts = Console(stderr=True), range(0, len(tasks), 4 * threads)
    shown = {"console": console, "transient": True, "disable": not console.is_terminal}
    with ThreadPoolExecutor(threads) as pool:
        for start in rich.progress.track(starts, "Decoding images", **shown):  # type: ignore[arg-type]
            yield from pool.map(block, tasks[start : start + 4 * threads])
            if len(problems) > _MOST_NAMED:
                break
    if problems:
        how_many = count(len(problems), "picture")
        raise InputError(
            f"{tree.path} has {'at least ' * (len(problems) > _MOST_NAMED)}{how_many} that cannot "
            f"be read. Mend or remove:{''.join(sorted(problems)[:_MOST_NAMED])}"
        )
