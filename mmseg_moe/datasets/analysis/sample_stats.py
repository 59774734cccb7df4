"""Reading every image and label once. The check, the split and the config work from this."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from mmseg_moe.datasets.io.places import require_same_place, sidecars
from mmseg_moe.utils import cached_map, file_stamp, text_digest, track
from mmseg_moe.version import __version__

from ..io.images import read_raster
from ..io.masks import Author, MaskFile, RawMask
from ..io.raster import Raster
from ..problems import DataProblem, SampleProblems
from ..samples import Label, Sample, align, require_same_size

THUMBNAIL = 32
BORDER_MAP = 16


@dataclass
class SampleStats:
    """One sample, in a kilobyte or two.

    Attributes:
        kind: The number of bands, less any alpha, and their depth.
        ranges: The low and high value of each band, outliers aside.
        digest: Of the pixels, so that another file format does not hide a copy.
        mask: The label's values, without its pixels.
        outlines: For each of those values, the length of its borders.
        label_digest: Of the label's pixels and values.
        layout: A digest of the label's regions, which no flip, turn or renumbering changes. It is
            empty for a blank label.
        border_map: A blurred thumbnail of the label's borders.
        is_as_stored: Whether its label was drawn with no regard to its ``orientation``.
    """

    sample: Sample
    exif: str
    size: tuple[int, ...]
    kind: tuple[int, str]
    transparency: bool
    orientation: int
    ranges: list[list[float]]
    digest: str
    thumbnail: np.ndarray
    mask: RawMask | None = None
    outlines: Sequence[int] = ()
    label_digest: str = ""
    layout: str = ""
    border_map: np.ndarray | None = None
    model_labelled: bool = False
    is_as_stored: bool = False

    @property
    def stored_kind(self) -> tuple[int, str]:
        """With any alpha counted as a band."""
        bands, depth = self.kind
        return bands + 1 if self.transparency else bands, depth


def _thumbnail(grey: np.ndarray, side: int) -> np.ndarray:
    small = cv2.resize(grey, (side, side), interpolation=cv2.INTER_AREA)
    stretched = 255 * (small - small.min()) / max(np.ptp(small), 1e-12)
    return stretched.round().astype(np.uint8).ravel()


def _appearance(raster: Raster) -> tuple[list[list[float]], np.ndarray]:
    step = max(1, min(raster.pixels.shape[:2]) // 256)
    small = raster.pixels[::step, ::step].astype(np.float32)
    valid = np.ones(small.shape[:2], bool)
    if raster.missing is not None:
        valid = ~raster.missing[::step, ::step]
    ranges: list[list[float]] = []
    if valid.any() and raster.pixels.shape[2:] + (raster.pixels.dtype,) != (3, np.uint8):
        ranges = np.percentile(small[valid], [0.1, 99.9], axis=0).T.tolist()
    small[~valid] = small[valid].mean(0) if valid.any() and not valid.all() else 0
    grey: np.ndarray = small[..., : raster.kind[0]] @ np.ones(raster.kind[0], np.float32)
    return ranges, _thumbnail(grey, THUMBNAIL)


def _add_borders(stats: SampleStats, mask: RawMask) -> None:
    codes = mask.codes
    size = np.array(codes.shape)
    lengths = np.zeros(len(mask.used), np.int64)
    places = []  # twice the distance from the centre, so that they are whole numbers
    for axis, first, second in ((0, codes[1:], codes[:-1]), (1, codes[:, 1:], codes[:, :-1])):
        rows, columns = np.divmod(np.flatnonzero(first != second), max(first.shape[1], 1))
        sides = np.concatenate([first[rows, columns], second[rows, columns]])
        lengths += np.bincount(np.searchsorted(mask.used, sides), minlength=len(lengths))
        places.append(2 * np.stack([rows, columns], 1) + 1 + np.eye(2, dtype=int)[axis] - size)
    borders = np.concatenate(places)
    sizes = sorted(zip(mask.counts.tolist(), lengths.tolist(), strict=True))
    layout = sizes, int((borders**2).sum())
    # A border on the edge of a cell counts on both sides, so that a mirror image maps alike.
    scaled = (borders + size) * 2 * BORDER_MAP
    cells = np.concatenate([scaled // size, (scaled - 1) // size]) @ [4 * BORDER_MAP, 1]
    counts = np.bincount(cells, minlength=(4 * BORDER_MAP) ** 2).reshape(4 * BORDER_MAP, -1)
    blurred = cv2.GaussianBlur(counts.astype(np.float32), (0, 0), 2)
    stats.outlines = lengths.tolist()
    stats.layout = text_digest(layout)[:12] if len(borders) else ""
    stats.border_map = _thumbnail(blurred, BORDER_MAP)


def _digest(pixels: np.ndarray) -> str:
    return hashlib.sha1(np.ascontiguousarray(pixels).data, usedforsecurity=False).hexdigest()[:16]


def _add_label(stats: SampleStats, label: Label) -> None:
    mask = label.read(stats.size, stats.exif)
    require_same_size(stats.size, mask.codes.shape, mask.path)
    if isinstance(label, MaskFile):
        require_same_place(stats.sample.image, label.path, stats.size)
    _add_borders(stats, mask)
    stats.label_digest = text_digest(_digest(mask.codes), mask.names or mask.colours)[:16]
    stats.model_labelled = label.author() >= Author.MODEL
    stats.mask = replace(mask, codes=np.empty(0))


def _read(sample: Sample, exif: str) -> SampleStats | SampleProblems:
    """The result lacks the label's shapes, which may be large, and which the caller has."""
    try:
        stored = read_raster(sample.image)
        raster = align(stored, sample.label, exif)
        raster.as_bands(*raster.kind)
        ranges, thumbnail = _appearance(raster)
        stats = SampleStats(
            sample=sample._replace(label=None),
            exif=exif,
            size=raster.pixels.shape[:2],
            kind=raster.kind,
            transparency=raster.transparency,
            orientation=stored.orientation,
            ranges=ranges,
            digest=_digest(raster.pixels),
            thumbnail=thumbnail,
            is_as_stored=raster.orientation != 1,
        )
        if sample.label:
            _add_label(stats, sample.label)
    except DataProblem as problem:
        problems = [DataProblem(*problem.args)]  # without the traceback, which holds pixels
        if problem.path == sample.image and isinstance(sample.label, MaskFile):
            try:
                sample.label.read((), exif)
            except DataProblem as second:
                problems.append(DataProblem(*second.args))
        return SampleProblems(*problems)
    return stats


def sample_key(sample: Sample, exif: str) -> tuple:
    """Any change to one of its files, or to how they are read, gives another."""
    paths = [sample.image, sample.label.path] if sample.label else [sample.image]
    stamps = [file_stamp(file) for path in paths for file in (path, *sidecars(path))]
    return __version__, np.__version__, exif, stamps, sample.label and sample.label.cache_key


def read_sample_stats(
    samples: Sequence[Sample], exif: str = "auto"
) -> tuple[list[SampleStats], list[DataProblem]]:
    """The statistics of each readable sample, and the others' problems."""
    stats = []
    problems: list[DataProblem] = []
    rows = cached_map(partial(_read, exif=exif), samples, partial(sample_key, exif=exif))
    for sample, row in zip(samples, track(rows, "Reading the data", len(samples)), strict=True):
        if isinstance(row, SampleProblems):
            problems += row.args
        else:
            stats.append(replace(row, sample=sample))
    return stats, problems
