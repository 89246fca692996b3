"""smallNORB, from its binary matrices, which are not MATLAB's despite their names."""

import math
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capsweep.data.images import Images, ImageSet
from capsweep.data.named.download import OfficialFiles, unpacked
from capsweep.errors import InputError

_TRAIN = "smallnorb-5x46789x9x18x6x2x96x96-training-{}.mat.gz"
_TEST = "smallnorb-5x01235x9x18x6x2x96x96-testing-{}.mat.gz"
_TYPES = {0x1E3D4C55: "u1", 0x1E3D4C54: "<i4"}
_SHAPES = {"dat": (2, 96, 96), "cat": (), "info": (4,)}
_IMAGES_A_SPLIT = 24_300

FILES = OfficialFiles(
    "smallnorb",
    "https://cs.nyu.edu/~ylclab/data/norb-v1.0-small/",
    {
        _TRAIN.format("dat"): "5ffd6272a07d32695ee1082a26a41a93a37aab8c28da047f8c34ed348d214873",
        _TRAIN.format("cat"): "2784e542c1922060691090952b6cd6278879a216c90f81476f0f00256d42cdaa",
        _TRAIN.format("info"): "de7eb932ebe7a4ee16217fead60660d0eb3d23632c2f4d1c51f88c501c17bf32",
        _TEST.format("dat"): "cf7104eed3e51174d2f65b66d1e5878b9da233b886f161b0d88f4510ba2c7474",
        _TEST.format("cat"): "ecaf6d5bb8c3bc5eab9cf0258f6d2198dd474e016e374836fc097f2e5ff509ff",
        _TEST.format("info"): "16adf314226327ee006d1a44db8cfef52773c06c829951d5653a9f6f310248a2",
    },
)


def load_smallnorb(root: Path) -> ImageSet:
    """Both views are channels. Angles are in degrees."""
    splits = []
    unofficial = []
    for pattern in (_TRAIN, _TEST):
        arrays = []
        for kind, shape in _SHAPES.items():
            file = pattern.format(kind)
            path = FILES.path(root, file)
            with FILES.reading(path):
                arrays.append(_read_matrix(unpacked(path), shape))
            if len(arrays[-1]) != _IMAGES_A_SPLIT or FILES.is_official(file, path) is False:
                unofficial.append(path)
        pixels, labels, info = arrays
        if not len(pixels) == len(labels) == len(info):
            raise InputError(f"{path.parent} has images, labels and info of different lengths")
        instance, elevation, azimuth, lighting = info.T
        attributes = {
            "instance": instance,
            "elevation": 30 + 5 * elevation,
            "azimuth": 10 * azimuth,
            "lighting": lighting,
        }
        splits.append(Images(pixels, labels.astype(np.int64), attributes))
    return FILES.image_set(splits[0], splits[1], unofficial)


def _read_matrix(content: bytes, item: tuple[int, ...]) -> NDArray[Any]:
    magic, dimensions = struct.unpack_from("<2i", content)
    if magic not in _TYPES or dimensions != 1 + len(item):
        raise ValueError("it is not a smallNORB matrix of that kind")
    shape = struct.unpack_from(f"<{dimensions}i", content, 8)
    start = 8 + 4 * max(3, dimensions)
    kind = np.dtype(_TYPES[magic])
    if shape[1:2] != item[:1] or len(content) - start != math.prod(shape) * kind.itemsize:
        raise EOFError
    return np.frombuffer(content, kind, offset=start).reshape(shape)
