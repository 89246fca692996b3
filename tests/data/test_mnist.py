"""On small generated files in MNIST's format, served from loopback."""

import functools
import gzip
import hashlib
import http.server
import struct
import threading

import numpy as np
import pytest

from capsweep import InputError
from capsweep.data import mnist
from capsweep.data.official import OfficialFiles

PIXELS = np.random.default_rng(0).integers(256, size=(3, 28, 28), dtype=np.uint8)
IMAGES = struct.pack(">4i", 2051, 3, 28, 28) + PIXELS.tobytes()
LABELS = struct.pack(">2i", 2049, 3) + bytes([7, 0, 9])
CONTENT = dict(zip(mnist.FILES.sha256, [IMAGES, LABELS] * 2, strict=True))


@pytest.fixture
def served(tmp_path, monkeypatch):
    folder = tmp_path / "served"
    folder.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        sums = {name: hashlib.sha256(content).hexdigest() for name, content in CONTENT.items()}
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(mnist, "FILES", OfficialFiles("mnist", url, sums))
        yield folder
        server.shutdown()


def assert_loads(root):
    for images in mnist.load(root):
        assert np.array_equal(images.pixels[:, 0], PIXELS)
        assert images.labels.tolist() == [7, 0, 9]


def test_files_are_downloaded_once(served, tmp_path):
    for name, content in CONTENT.items():
        (served / f"{name}.gz").write_bytes(gzip.compress(content))
    assert_loads(tmp_path / "data")
    for file in served.iterdir():
        file.unlink()
    assert_loads(tmp_path / "data")


@pytest.mark.parametrize("layout", ["mnist/{}", "MNIST/raw/{}", "{}"])
def test_files_that_a_user_has_are_found(served, tmp_path, layout):
    for name, content in CONTENT.items():
        path = tmp_path / layout.format(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    assert_loads(tmp_path)


def test_a_bad_download_is_not_kept_and_the_error_says_what_to_put_where(served, tmp_path):
    (served / "train-images-idx3-ubyte.gz").write_text("<html>Log in first</html>")
    with pytest.raises(InputError, match="web page") as raised:
        mnist.load(tmp_path / "data")
    assert str(tmp_path / "data" / "mnist") in str(raised.value)
    assert all(name in str(raised.value) for name in CONTENT)
    assert not list((tmp_path / "data").rglob("*.gz"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(IMAGES)[:-20], "cut off"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (gzip.compress(IMAGES + b"\0"), "checksum"),
    ],
    ids=["cut", "pointer", "other"],
)
def test_a_bad_file_is_named(served, tmp_path, content, cause):
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(content)
    with pytest.raises(InputError, match=f"train-images-idx3-ubyte.gz: .*{cause}"):
        mnist.load(tmp_path)
