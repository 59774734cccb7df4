"""``prepare``: fetching, unpacking and converting a public data set for the shipped configs."""

import gzip
import io
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np
from mmseg.datasets import PascalVOCDataset
from PIL import Image
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from mmseg_moe.checkpoint.locate import download
from mmseg_moe.utils.console import say_notes, some, track
from mmseg_moe.utils.errors import InputError, first_line
from mmseg_moe.utils.files import atomic_write, file_digest, locked, read_text

MAX_FILE_BYTES = 2**26  # no file of these data sets comes near it
MAX_FILES = 200_000
JPEG_END = b"\xff\xd9"


class Archive(NamedTuple):
    url: str
    sha1: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def fetch(archive: Archive, folder: Path) -> Path:
    """The archive in ``folder``, which is downloaded if it is not there.

    A download must have the published checksum. Mirrors repack their files, so one that the user
    brings need not.
    """
    path = folder / archive.name
    if path.is_file():
        if file_digest(path, "sha1") != archive.sha1:
            say_notes([f"{path} is not the published archive, so only its contents are checked"])
        return path
    unverified = path.with_name(f"{path.name}.unverified")
    if not unverified.exists():
        download(archive.url, unverified)
    if file_digest(unverified, "sha1") != archive.sha1:
        unverified.unlink()
        raise InputError(
            f"What came from {archive.url} does not have the published checksum. Try again, or put "
            f"{archive.name} from a mirror in {folder}."
        )
    return unverified.replace(path)


def _entries(path: Path) -> Iterator[tuple[str, bytes]]:
    """Links are not files, and are passed over."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    with zipped.open(entry) as source:
                        yield entry.filename, source.read(MAX_FILE_BYTES + 1)
    else:
        opener = gzip.open if path.suffix == ".tgz" else open
        with opener(path, "rb") as stream, tarfile.open(fileobj=stream, mode="r|*") as tar:
            for member in tar:
                content = tar.extractfile(member) if member.isfile() else None
                if content:
                    yield member.name, content.read(MAX_FILE_BYTES + 1)
            stream.read(MAX_FILE_BYTES)  # tarfile takes a cut between two files for the end


def read_files(path: Path, folder_name: str) -> Iterator[tuple[str, bytes]]:
    """Each file below the folder of that name in the archive, with its path from there."""
    try:
        for count, (name, content) in enumerate(_entries(path)):
            place = PureWindowsPath(name)
            if place.anchor or ".." in place.parts or ":" in name:
                raise InputError(f"{path} has an entry that points outside it: {name!r}")
            if count >= MAX_FILES or len(content) > MAX_FILE_BYTES:
                raise InputError(f"{path} holds more than this data set does, at {name!r}")
            is_padded = content.endswith(b"\0") and not content.rstrip(b"\0").endswith(JPEG_END)
            if is_padded and place.suffix in (".jpg", ".png", ".txt") and place.name[0] != ".":
                raise EOFError(f"{name} ends in zeros, as in a download that is not finished")
            if folder_name in place.parts[:-1]:
                yield "/".join(place.parts[place.parts.index(folder_name) + 1 :]), content
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
        raise InputError(
            f"{path} cannot be unpacked ({first_line(error)}). Remove it to download it again."
        ) from error


VOC = Archive(
    "https://thor.robots.ox.ac.uk/pascal/VOC/voc2012/VOCtrainval_11-May-2012.tar",
    "4e443f8a2eca6b1dac8a6c57641b67dd40621a49",
)
SBD = Archive(
    "https://www2.eecs.berkeley.edu/Research/Projects/CS/vision/grouping/semantic_contours/benchmark.tgz",
    "7129e0a480c2d6afb02b517bb18ac54283bfaa35",
)
ADE20K = Archive(
    "http://data.csail.mit.edu/places/ADEchallenge/ADEChallengeData2016.zip",
    "219e1696abb36c8ba3a3afe7fb2f4b4606a897c7",
)
# For the progress bars.
VOC_IMAGES = 17125
SBD_IMAGES = 11355
ADE20K_IMAGES = 22210


def _write_new(path: Path, content: bytes) -> None:
    """A file that is there stays, unless it is only the start of ``content``."""
    old = path.read_bytes() if path.exists() else b""
    if old != content and content.startswith(old.rstrip(b"\0")):
        with atomic_write(path) as stream:
            stream.write(content)


def _unpack(files: Iterable[tuple[str, bytes]], root: Path) -> Iterable[str]:
    """Write each file, and yield the names of the photos."""
    for name, content in files:
        _write_new(root / name, content)
        if name.endswith(".jpg"):
            yield name


def _require_files(paths: Iterable[Path], archive: Path) -> None:
    missing = [path for path in paths if not path.is_file()]
    if missing:
        raise InputError(
            f"{archive} lacks {some(missing)}. Remove it to download it again, and run this again."
        )


def _sbd_mask(content: bytes, name: str) -> bytes:
    """From MATLAB's format to a PNG like VOC's own."""
    try:
        labels = loadmat(io.BytesIO(content), simplify_cells=True)["GTcls"]["Segmentation"]
    except (MatReadError, OSError, ValueError, KeyError) as error:
        raise InputError(f"{name} is not one of SBD's masks ({first_line(error)})") from error
    image = Image.fromarray(np.asarray(labels, np.uint8))
    image.putpalette(np.array(PascalVOCDataset.METAINFO["palette"], np.uint8).tobytes())
    stream = io.BytesIO()
    image.save(stream, "PNG", bits=8)
    return stream.getvalue()


def _convert_sbd(archive: Path, root: Path) -> Iterable[str]:
    """Write each mask, and yield its image's name."""
    for name, content in read_files(archive, "dataset"):
        path = Path(name)
        if path.match("img/*.jpg"):
            _write_new(root / "JPEGImages" / path.name, content)
        elif path.match("cls/*.mat"):
            mask = root / "SegmentationClassAug" / f"{path.stem}.png"
            if not mask.exists():
                _write_new(mask, _sbd_mask(content, f"{archive}: {name}"))
            yield path.stem


def prepare_voc(root: Path, archives: Path) -> dict[str, int]:
    voc = fetch(VOC, archives)
    sbd = fetch(SBD, archives)
    list(track(_unpack(read_files(voc, "VOC2012"), root), "Unpacking VOC", VOC_IMAGES))
    lists = root / "ImageSets/Segmentation"
    _require_files([lists / "train.txt", lists / "val.txt"], voc)
    train = read_text(lists / "train.txt").split()
    val = read_text(lists / "val.txt").split()
    _require_files((root / "JPEGImages" / f"{name}.jpg" for name in train + val), voc)
    _require_files((root / "SegmentationClass" / f"{name}.png" for name in train + val), voc)

    labelled = set(track(_convert_sbd(sbd, root), "Converting SBD", SBD_IMAGES))
    if not labelled:
        raise InputError(f"{sbd} holds no dataset/cls/*.mat. Remove it to download it again.")
    # SBD also labels many of VOC's validation images, which must not be trained on.
    extra = sorted(labelled.difference(train, val))
    _require_files((root / "JPEGImages" / f"{name}.jpg" for name in extra), sbd)
    _write_new(lists / "aug.txt", "".join(f"{name}\n" for name in extra).encode())
    if read_text(lists / "aug.txt").split() != extra:
        raise InputError(f"{lists / 'aug.txt'} lists other images than {sbd}. Move it away.")
    return {"training": len(train) + len(extra), "validation": len(val)}


def prepare_ade20k(root: Path, archives: Path) -> dict[str, int]:
    archive = fetch(ADE20K, archives)
    files = read_files(archive, "ADEChallengeData2016")
    photos = [Path(name) for name in track(_unpack(files, root), "Unpacking", ADE20K_IMAGES)]
    counts = {}
    for split in ("training", "validation"):
        names = [photo.stem for photo in photos if photo.match(f"images/{split}/*")]
        if not names:
            raise InputError(f"{archive} holds no images/{split}. Remove it to download it again.")
        _require_files((root / "annotations" / split / f"{name}.png" for name in names), archive)
        counts[split] = len(names)
    return counts


class Benchmark(NamedTuple):
    """``root`` is where ``config`` expects the data."""

    prepare: Callable[[Path, Path], dict[str, int]]
    root: str
    config: str


BENCHMARKS = {
    "voc": Benchmark(prepare_voc, "data/VOCdevkit/VOC2012", "moe_spnet/r101_voc"),
    "ade20k": Benchmark(prepare_ade20k, "data/ade/ADEChallengeData2016", "moe_spnet/r101_ade20k"),
}


def prepare(
    name: str, data_root: str | Path | None = None, archives: str | Path | None = None
) -> dict[str, int]:
    """Download, verify, unpack and convert a data set, and return the size of each split.

    Args:
        name: ``'voc'``, which includes SBD, or ``'ade20k'``.
        data_root: By default, where the configs expect it.
        archives: The folder in which archives are looked for, and into which they are downloaded.
    """
    if name not in BENCHMARKS:
        raise InputError(f"prepare takes {' or '.join(BENCHMARKS)}, not {name!r}")
    benchmark = BENCHMARKS[name]
    root = Path(data_root or benchmark.root).expanduser()
    folder = Path(archives).expanduser() if archives else root.parent / "archives"
    if archives and not folder.is_dir():
        raise InputError(f"--archives takes a folder, and {archives} is none")
    with locked(root):
        return benchmark.prepare(root, folder)
