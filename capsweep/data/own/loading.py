"""`data.path`: a folder, a zip archive or an `.npz`, through the cache."""

import hashlib
import io
import itertools
import marshal
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from capsweep.data.images import ImageSet
from capsweep.data.own.arrays import Arrays
from capsweep.data.own.cache import cached
from capsweep.data.own.contents import Contents, without_unlabelled
from capsweep.data.own.decoded_files import DecodedFiles
from capsweep.data.own.decoding import is_picture
from capsweep.data.own.file_tree import Tree, open_tree, plain
from capsweep.data.own.pictures import Pictures
from capsweep.data.own.pixel_file import PixelWriter
from capsweep.data.own.table_files import TABLE_SUFFIXES
from capsweep.data.reading import USUAL, Reading
from capsweep.data.sizes import as_shape, as_size
from capsweep.errors import InputError, did_you_mean


def load_path(path: Path, size: int | Sequence[int], reading: Reading = USUAL) -> ImageSet:
    """Pictures are decoded at `size`. Arrays of its proportions keep their own size."""
    shape = as_shape(size)
    origin = f"{path.resolve()}/{as_size(size)}"
    if reading != USUAL:
        origin += f"/{reading}"
    path, table = tree_and_table(path)
    with ExitStack() as stack:
        tree = None
        if path.is_dir():
            tree = stack.enter_context(open_tree(path))
            stamp = hashlib.sha256(marshal.dumps(tree.stamps, 2)).hexdigest()  # 2 is repeatable
        else:
            found = path.stat()
            stamp = f"{found.st_size}/{found.st_mtime_ns}/{found.st_ctime_ns}"

        def read(writer: PixelWriter, earlier: DecodedFiles) -> Contents:
            files = tree or stack.enter_context(open_tree(path))
            arrays = arrays_in(files, stack)
            if arrays:
                contents = arrays.contents(writer, shape, reading)
            else:
                contents = Pictures(files, shape, reading, earlier).contents(writer, table)
            return without_unlabelled(contents, reading)

        return cached(origin, stamp, read)


def tree_and_table(path: Path) -> tuple[Path, str | None]:
    """The folder or archive that `data.path` stands for, and the one table to read in it."""
    if not path.exists():
        nearby = [str(file) for file in itertools.islice(path.parent.glob("[!.]*"), 1000)]
        raise InputError(f"{path} does not exist. {did_you_mean(str(path), nearby)}".strip())
    if not (path.is_file() and path.name.lower().endswith(TABLE_SUFFIXES)):
        return path, None
    if path.name.lower() == "metadata.csv":  # that one is read anyway, with any split lists
        return path.parent, None
    return path.parent, plain(path.name)


def arrays_in(tree: Tree, stack: ExitStack) -> Arrays | None:
    """The tree itself if it is an `.npz`, or the one `.npz` in it. Pictures win over arrays."""
    if any(map(is_picture, tree.stamps)):
        return None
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
