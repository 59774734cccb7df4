"""Against small archives in the real layouts, on a loopback server."""

import hashlib
import http.server
import io
import tarfile
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from support import blocks, cli

from mmseg_moe.apis import prepare as benchmarks
from mmseg_moe.apis.prepare import Archive


def encoded(pixels, format):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, format)
    return stream.getvalue()


def packed(files, mode):
    stream = io.BytesIO()
    if mode == "zip":
        with zipfile.ZipFile(stream, "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    else:
        with tarfile.open(fileobj=stream, mode=mode) as archive:
            for name, content in files.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    return stream.getvalue()


def voc_files():
    root = "VOCdevkit/VOC2012"
    files = {f"{root}/JPEGImages/2008_{n}.jpg": encoded(blocks(n)[0], "JPEG") for n in range(6)}
    for n in range(4):
        files[f"{root}/SegmentationClass/2008_{n}.png"] = encoded(blocks(n)[1], "PNG")
    files[f"{root}/ImageSets/Segmentation/train.txt"] = b"2008_0\n2008_1\n"
    files[f"{root}/ImageSets/Segmentation/val.txt"] = b"2008_2\n2008_3\n"
    return files


def sbd_files():
    files = {}
    for n in (1, 2, 4, 5):
        stream = io.BytesIO()
        fields = dict(Boundaries=0, Segmentation=blocks(n)[1], CategoriesPresent=[1, 2])
        savemat(stream, {"GTcls": fields})
        files[f"benchmark_RELEASE/dataset/cls/2008_{n}.mat"] = stream.getvalue()
    return files


def ade_files():
    files = {}
    for n, split in enumerate(("training", "training", "validation")):
        image, labels = blocks(n)
        files[f"ADEChallengeData2016/images/{split}/ADE_{n}.jpg"] = encoded(image, "JPEG")
        files[f"ADEChallengeData2016/annotations/{split}/ADE_{n}.png"] = encoded(labels, "PNG")
    return files


@pytest.fixture
def server(monkeypatch):
    """Its ``files`` by name, and the ``ranges`` that it was asked for."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            content = host.files[self.path[1:]]
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            host.ranges.append(start)
            self.send_response(206 if start else 200)
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
            self.send_header("Content-Length", str(len(content) - start))
            self.end_headers()
            self.wfile.write(content[start:])

        def log_message(self, *_):
            pass

    host = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    host.files, host.ranges = {}, []
    contents = dict(VOC=(voc_files, "w"), SBD=(sbd_files, "w:gz"), ADE20K=(ade_files, "zip"))
    for key, (files, mode) in contents.items():
        name = getattr(benchmarks, key).name
        content = host.files[name] = packed(files(), mode)
        url = f"http://127.0.0.1:{host.server_port}/{name}"
        monkeypatch.setattr(benchmarks, key, Archive(url, hashlib.sha1(content).hexdigest()))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    threading.Thread(target=host.serve_forever, args=(0.01,), daemon=True).start()
    yield host
    host.shutdown()


def test_voc_with_sbd_goes_on_from_a_stopped_download_and_fits_the_config(server, capsys):
    assert cli("check moe_spnet/vgg16_voc --cfg-options model.decode_head.channels=4") == 1
    assert "mmseg-moe prepare voc" in capsys.readouterr().err
    partial = Path("data/VOCdevkit/archives", f"{benchmarks.VOC.name}.unverified.part")
    partial.parent.mkdir(parents=True)
    partial.write_bytes(server.files[benchmarks.VOC.name][:5001])
    assert cli("prepare voc") == 0 and server.ranges == [5000, 0]
    root = Path("data/VOCdevkit/VOC2012")
    assert (root / "ImageSets/Segmentation/aug.txt").read_text() == "2008_4\n2008_5\n"
    np.testing.assert_array_equal(
        Image.open(root / "SegmentationClassAug/2008_4.png"), blocks(4)[1]
    )
    assert cli("check moe_spnet/vgg16_voc --cfg-options model.decode_head.channels=4") == 0
    assert "train (4) | val (2)" in capsys.readouterr().out

    corrected = root / "SegmentationClass/2008_0.png"
    corrected.write_bytes(b"the user's")
    (root / "JPEGImages/2008_1.jpg").unlink()
    assert cli("prepare voc") == 0 and len(server.ranges) == 2
    assert corrected.read_bytes() == b"the user's" and (root / "JPEGImages/2008_1.jpg").exists()


def test_a_download_must_have_its_checksum(server, capsys):
    whole = server.files[benchmarks.ADE20K.name]
    server.files[benchmarks.ADE20K.name] = whole + b" "
    assert cli("prepare ade20k --data-root ade") == 1 and "checksum" in capsys.readouterr().err
    server.files[benchmarks.ADE20K.name] = whole
    assert cli("prepare ade20k --data-root ade") == 0
    assert "2 images for training, 1 images for validation" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("VOCdevkit/VOC2012/../../../evil", "points outside it"),
        ("/VOC2012/evil", "points outside it"),
        ("VOCdevkit/VOC2012/ImageSets/Segmentation/val.txt", "lacks voc/JPEGImages/absent.jpg"),
    ],
)
def test_an_archive_at_hand_is_checked_by_its_contents(name, message, server, capsys):
    Path(benchmarks.VOC.name).write_bytes(packed({**voc_files(), name: b"absent"}, "w"))
    Path(benchmarks.SBD.name).write_bytes(server.files[benchmarks.SBD.name])
    assert cli("prepare voc --archives . --data-root voc") == 1
    assert message in capsys.readouterr().err and not server.ranges
    assert not list(Path.cwd().parent.rglob("evil"))


def test_a_whole_archive_mends_what_a_cut_one_left(server):
    archive = Path("data/VOCdevkit/archives", benchmarks.VOC.name)
    archive.parent.mkdir(parents=True)
    whole = server.files[archive.name]
    archive.write_bytes(whole[:1000].ljust(len(whole), b"\0"))
    assert cli("prepare voc") == 1
    archive.write_bytes(whole)
    assert cli("prepare voc") == 0
    assert all(Path("data", name).read_bytes() == data for name, data in voc_files().items())
