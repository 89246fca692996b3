"""Small files of random pixels in the named sets' formats."""

import gzip
import io
import itertools
import struct
import tarfile
import zipfile

import numpy as np
import scipy.io

from capsweep.data.named import mnist, smallnorb


def noise(*shape):
    return np.random.default_rng(shape).integers(256, size=shape, dtype=np.uint8)


def idx_files(train=120, test=40):
    arrays = [
        part for n in (train, test) for part in (noise(n, 28, 28), np.arange(n, dtype="u1") % 10)
    ]
    headers = [struct.pack(f">{1 + a.ndim}i", 2048 + a.ndim, *a.shape) for a in arrays]
    contents = (header + array.tobytes() for header, array in zip(headers, arrays, strict=True))
    return dict(zip(mnist.MNIST.sha256, contents, strict=True))


def write_mnist(folder):
    folder.mkdir(parents=True)
    for name, content in idx_files().items():
        (folder / name).write_bytes(gzip.compress(content))


def write_smallnorb(
    folder, elevations=range(9), azimuths=range(0, 36, 2), lights=range(6), side=96
):
    """With the defaults, every split has the official 24,300 images."""
    folder.mkdir(parents=True)
    for pattern, objects in (
        (smallnorb._TRAIN, (4, 6, 7, 8, 9)),
        (smallnorb._TEST, (0, 1, 2, 3, 5)),
    ):
        rows = np.array(
            list(itertools.product(range(5), objects, elevations, azimuths, lights)), "<i4"
        )
        pixels = noise(len(rows) + objects[0], 2, side, side)[: len(rows)]
        for kind, array in {"dat": pixels, "cat": rows[:, 0], "info": rows[:, 1:]}.items():
            magic, sizes = 0x1E3D4C54 + (kind == "dat"), [*array.shape, 1, 1][: max(3, array.ndim)]
            header = struct.pack(f"<{2 + len(sizes)}i", magic, array.ndim, *sizes)
            (folder / pattern.format(kind).removesuffix(".gz")).write_bytes(
                header + array.tobytes()
            )


def write_svhn(folder):
    folder.mkdir(parents=True)
    for name, count in (("train", 200), ("test", 30)):
        arrays = {"X": noise(32, 32, 3, count), "y": np.arange(count, dtype="u1")[:, None] % 10 + 1}
        scipy.io.savemat(folder / f"{name}_32x32.mat", arrays)


def write_affnist(folder, archive="test.mat.zip", names=("test.mat",)):
    folder.mkdir(parents=True)
    with zipfile.ZipFile(folder / archive, "w") as packed:
        for name in names:
            data = {"image": noise(1600, 20), "label_int": np.arange(20)[None] % 10}
            scipy.io.savemat(file := io.BytesIO(), {"affNISTdata": data})
            packed.writestr(name, file.getvalue())


def write_cifar(folder):
    folder.mkdir(parents=True)
    rows = np.concatenate([np.arange(20, dtype="u1")[:, None] % 10, noise(20, 3072)], axis=1)
    with tarfile.open(folder / "cifar-10-binary.tar.gz", "w:gz") as archive:
        for name in [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]:
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}.bin")
            member.size = rows.size
            archive.addfile(member, io.BytesIO(rows.tobytes()))
