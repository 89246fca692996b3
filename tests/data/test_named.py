"""On small generated files in the official formats. Downloads come from loopback."""

import dataclasses
import functools
import gzip
import hashlib
import http.server
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import official_files as files
import pytest
import sklearn.datasets

from capsweep import InputError
from capsweep.data import generated_sets
from capsweep.data.images import Images
from capsweep.data.multimnist import Pairs
from capsweep.data.named import cifar, digits, matlab, mnist, smallnorb
from capsweep.data.named.download import OfficialFiles

CONTENT = files.idx_files()
IMAGES = CONTENT["train-images-idx3-ubyte.gz"]


@pytest.fixture(autouse=True)
def served(tmp_path, monkeypatch):
    """Stands in for every set's server, and makes the generated files MNIST's official ones."""
    folder, asked = tmp_path / "served", []
    folder.mkdir()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        for module in (mnist, smallnorb, matlab, cifar):
            for name, value in list(vars(module).items()):
                if isinstance(value, OfficialFiles):
                    monkeypatch.setattr(module, name, dataclasses.replace(value, url=url))
        sums = {name: hashlib.sha256(content).hexdigest() for name, content in CONTENT.items()}
        monkeypatch.setattr(mnist, "MNIST", dataclasses.replace(mnist.MNIST, sha256=sums))
        yield folder, asked
        server.shutdown()


def assert_loads(root):
    source = mnist.load_mnist(root)
    assert np.array_equal(source.train.pixels[:, 0], files.noise(120, 28, 28))
    assert source.test.labels.tolist() == [*range(10)] * 4
    assert not source.unofficial


def test_many_loaders_at_once_download_each_file_once(served, tmp_path):
    for name, content in CONTENT.items():
        (served[0] / name).write_bytes(gzip.compress(content))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(assert_loads, [tmp_path / "data"] * 4))
    assert sorted(served[1]) == sorted(f"/{name}" for name in CONTENT)


@pytest.mark.parametrize(
    "layout", ["mnist/{}", "MNIST/raw/{}", "{}", "mnist/{0}/{0}", "Mnist/{}.gz"]
)
@pytest.mark.parametrize("dotted", [False, True])
def test_files_that_a_user_has_are_found(tmp_path, layout, dotted):
    for name, content in CONTENT.items():
        path = tmp_path / layout.format(name.removesuffix(".gz"))
        if dotted and path.suffix != ".gz":
            path = path.with_name(path.name.replace("-idx", ".idx"))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    assert_loads(tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"<html>Log in</html>", "web page"), (IMAGES[:-1] + b"?", "checksum")],
    ids=["page", "other"],
)
def test_a_bad_download_is_not_kept_and_the_error_says_what_to_put_where(
    served, tmp_path, content, cause
):
    (served[0] / "train-images-idx3-ubyte.gz").write_bytes(content)
    with pytest.raises(InputError, match=cause) as raised:
        mnist.load_mnist(tmp_path / "data")
    assert str(tmp_path / "data" / "mnist") in str(raised.value)
    assert all(name in str(raised.value) for name in CONTENT)
    assert not list((tmp_path / "data" / "mnist").glob("[!.]*"))


@pytest.mark.parametrize(
    ("load", "name"),
    [
        (mnist.load_mnist, "train-images-idx3-ubyte.gz"),
        (smallnorb.load_smallnorb, smallnorb._TRAIN.format("dat")),
        (matlab.load_svhn, "train_32x32.mat"),
        (matlab.load_affnist, "test.mat.zip"),
        (cifar.load_cifar, "cifar-10-binary.tar.gz"),
    ],
)
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(IMAGES)[:-20], "cut off"),
        (b"version https://git-lfs.x", "Git LFS"),
        (b"", "cut off"),
    ],
    ids=["cut", "pointer", "empty"],
)
def test_a_bad_file_is_named(tmp_path, load, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        load(tmp_path)


def test_a_packed_file_is_kept_only_with_its_checksum_and_others_can_read_it(served, tmp_path):
    official = dataclasses.replace(
        cifar.FILES, sha256={"a.tar.gz": hashlib.sha256(b"official").hexdigest()}
    )
    with pytest.raises(InputError, match="404"):
        official.path(tmp_path, "a.tar.gz")
    (served[0] / "a.tar.gz").write_bytes(b"offic")
    with pytest.raises(InputError, match="does not match"):
        official.path(tmp_path, "a.tar.gz")
    assert not list((tmp_path / "cifar10").glob("[!.]*"))
    (served[0] / "a.tar.gz").write_bytes(b"official")
    path = official.path(tmp_path, "a.tar.gz")
    assert path.read_bytes() == b"official"
    assert path.stat().st_mode == (served[0] / "a.tar.gz").stat().st_mode


def test_other_content_is_never_taken_for_the_official_set(tmp_path):
    files.write_mnist(tmp_path / "mnist")
    (tmp_path / "mnist" / "train-images-idx3-ubyte.gz").write_bytes(IMAGES[:-1] + b"?")
    source = mnist.load_mnist(tmp_path)
    assert source.unofficial and "not the official mnist file" in source.warnings[0]
    files.write_mnist(tmp_path / "FashionMNIST" / "raw")
    with pytest.raises(InputError, match="belongs to mnist"):
        mnist.load_fashion(tmp_path)


def test_digits_are_scikit_learns(tmp_path):
    ours, theirs = digits.load_digits(tmp_path), sklearn.datasets.load_digits()
    pairs = {
        (p.tobytes(), n)
        for part in (ours.train, ours.test)
        for p, n in zip(part.pixels, part.labels, strict=True)
    }
    pixels = np.round(theirs.images * 255 / 16).astype("u1")
    assert pairs == {(p.tobytes(), n) for p, n in zip(pixels, theirs.target, strict=True)}


def test_the_other_formats(tmp_path):
    files.write_smallnorb(tmp_path / "smallNORB", [0, 8], [0, 34], [5])
    norb = smallnorb.load_smallnorb(tmp_path)
    assert norb.train.pixels.shape == (100, 2, 96, 96) and norb.unofficial
    values = {name: np.unique(values).tolist() for name, values in norb.test.attributes.items()}
    assert values == {
        "instance": [0, 1, 2, 3, 5],
        "elevation": [30, 70],
        "azimuth": [0, 340],
        "lighting": [5],
    }

    files.write_svhn(tmp_path / "svhn")
    svhn = matlab.load_svhn(tmp_path).test
    assert svhn.labels[:11].tolist() == [1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 1]
    assert svhn.pixels[7, 2, 3, 4] == files.noise(32, 32, 3, 30)[3, 4, 2, 7]

    files.write_affnist(tmp_path / "affnist", "test_batches.zip", ["b/10.mat", "b/2.mat"])
    affnist = matlab.load_affnist(tmp_path).test
    assert len(affnist) == 40 and affnist.pixels[3, 0, 1, 2] == files.noise(1600, 20)[42, 3]

    files.write_cifar(tmp_path / "cifar10")
    binary = cifar.load_cifar(tmp_path)
    assert (
        len(binary.train) == 100
        and binary.test.pixels[3, 1, 0, 2] == files.noise(20, 3072)[3, 1026]
    )


def test_cifars_pickles_may_hold_arrays_and_nothing_else(tmp_path):
    (folder := tmp_path / "cifar-10-batches-py").mkdir()
    batch = {"data": files.noise(10, 3072), "labels": list(range(10))}
    for name in cifar._BATCHES:
        (folder / name).write_bytes(pickle.dumps(batch, protocol=2))
    assert np.array_equal(cifar.load_cifar(tmp_path).test.pixels.reshape(10, -1), batch["data"])
    (folder / "test_batch").write_bytes(pickle.dumps(os.getcwd))
    with pytest.raises(InputError, match="it asks for"):
        cifar.load_cifar(tmp_path)


def test_pairs_are_two_shifted_digits_of_different_classes():
    pixels = np.zeros((30, 1, 28, 28), np.uint8)
    pixels[:, 0, 14, 14] = 200
    pairs = Pairs(Images(pixels, np.arange(30) % 10), per_digit=1000, seed=0)
    images, labels = pairs.batch(np.arange(3000))
    assert len(pairs) == 30_000 and images.shape == (3000, 1, 36, 36)
    assert (labels[:, 0] == np.arange(3000) % 10).all() and (labels[:, 0] != labels[:, 1]).all()
    assert len({*map(tuple, labels)}) == 90
    assert set(images.sum((1, 2, 3))) == {400, 255}
    assert np.argwhere(images.any(0)[0])[[0, -1]].tolist() == [[14, 14], [22, 22]]
    assert np.array_equal(pairs.batch(np.array([2999, 5]))[0], images[[2999, 5]])


def test_generated_images_keep_their_ink_and_do_not_depend_on_the_batch():
    pixels = np.zeros((200, 1, 28, 28), np.uint8)
    pixels[:, 0, 4:14, 12:16] = 255
    images = Images(pixels, np.zeros(200, np.int64))
    moved = np.asarray(generated_sets.affine(images).pixels)
    ink = moved.sum((1, 2, 3)) / pixels[0].sum()
    assert moved.shape == (200, 1, 40, 40) and 0.58 < ink.min() < 0.8 < 1.2 < ink.max() < 1.5
    assert moved.any(0)[0, [0, -1]].any(1).all()
    assert np.array_equal(np.asarray(generated_sets.affine(images)[150:].pixels), moved[150:])

    turned = np.asarray(generated_sets.rotated(images, 45).pixels)[:, 0]
    down, right = ((turned * grid).sum((1, 2)) for grid in np.indices((28, 28)) - 13.5)
    assert 40 < np.abs(np.degrees(np.arctan2(right, -down))).max() < 46
