"""Reading every image and label once. The check, the split and the plan all work from this."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass

import cv2
import numpy as np

from mmseg_moe.utils.console import Progress
from mmseg_moe.utils.files import cache_folder, text_digest
from mmseg_moe.utils.machine import available_cores
from mmseg_moe.version import __version__

from ..io.images import read_raster
from ..io.masks import RawMask
from ..io.raster import Raster
from ..problems import DataProblem
from ..samples import Sample, align, require_same_size

THUMBNAIL = 32
BATCH = 64  # memory stays flat


@dataclass
class SampleStats:
    """One sample, in a kilobyte or two.

    Attributes:
        kind: The number of bands, less any alpha, and their depth.
        ranges: The low and high value of each band, outliers aside.
        digest: Of the pixels, so that another file format does not hide a copy.
        mask: The label's values, without its pixels.
        outlines: For each of those values, the length of its borders.
    """

    sample: Sample
    size: tuple[int, ...]
    kind: tuple[int, str]
    transparency: bool
    orientation: int
    ranges: list[list[float]]
    digest: str
    thumbnail: np.ndarray
    mask: RawMask | None
    outlines: list[int]
    predicted: bool


def _appearance(raster: Raster) -> tuple[list[list[float]], np.ndarray]:
    step = max(1, min(raster.pixels.shape[:2]) // 256)
    small = raster.pixels[::step, ::step].astype(np.float32)
    valid = (
        np.ones(small.shape[:2], bool)
        if raster.missing is None
        else ~raster.missing[::step, ::step]
    )
    ranges: list[list[float]] = []
    if valid.any() and raster.pixels.shape[2:] + (raster.pixels.dtype,) != (3, np.uint8):
        ranges = np.percentile(small[valid], [0.1, 99.9], axis=0).T.tolist()
    small[~valid] = small[valid].mean(0) if valid.any() and not valid.all() else 0
    grey: np.ndarray = small[..., : raster.kind[0]] @ np.ones(raster.kind[0], np.float32)
    grey = cv2.resize(grey, (THUMBNAIL, THUMBNAIL), interpolation=cv2.INTER_AREA)
    return ranges, (255 * (grey - grey.min()) / max(np.ptp(grey), 1e-12)).round().astype(np.uint8)


def _outlines(mask: RawMask) -> list[int]:
    codes, lengths = mask.codes, np.zeros(len(mask.used), np.int64)
    for first, second in ((codes[1:], codes[:-1]), (codes[:, 1:], codes[:, :-1])):
        border = first != second
        sides = np.searchsorted(mask.used, np.concatenate([first[border], second[border]]))
        lengths += np.bincount(sides, minlength=len(lengths))
    return lengths.tolist()


def _read(sample: Sample, exif: str) -> tuple[dict, bytes] | list[DataProblem]:
    problems, row, raster, label = [], dict[str, object](), None, sample.label
    try:
        raster = read_raster(sample.image)
        row["orientation"] = raster.orientation
        raster = align(raster, label, exif)
        raster.as_bands(*raster.kind)
    except DataProblem as problem:
        problems.append(DataProblem(*problem.args))  # without the traceback, which holds pixels
        raster = None
    try:
        if label is not None and (raster or not label.part):
            mask = label.read(raster.pixels.shape[:2] if raster else (), exif)
            if raster:
                require_same_size(raster.pixels.shape, mask.codes.shape, mask.path)
            values = (
                mask.used.tolist(),
                mask.counts.tolist(),
                mask.numbers,
                mask.colours,
                mask.names,
            )
            row.update(mask=[mask.mode, *values], outlines=_outlines(mask))
            row.update(predicted=label.is_prediction())
    except DataProblem as problem:
        problems.append(DataProblem(*problem.args))
    if problems or raster is None:
        return problems
    ranges, thumbnail = _appearance(raster)
    digest = hashlib.sha1(np.ascontiguousarray(raster.pixels).data, usedforsecurity=False)
    row.update(size=raster.pixels.shape[:2], kind=raster.kind, transparency=raster.transparency)
    return {**row, "ranges": ranges, "digest": digest.hexdigest()[:16]}, thumbnail.tobytes()


def _facts(sample: Sample, row: dict, thumbnail: bytes) -> SampleStats:
    mask = None
    if sample.label is not None:
        mode, used, counts, numbers, colours, names = row["mask"]
        arrays = np.empty(0), np.array(used), np.array(counts)
        mask = RawMask(sample.label.path, mode, *arrays, numbers, [*map(tuple, colours)], names)
    return SampleStats(
        sample, tuple(row["size"]), tuple(row["kind"]), row["transparency"], row["orientation"],
        row["ranges"], row["digest"], np.frombuffer(thumbnail, np.uint8), mask,
        row.get("outlines", []), row.get("predicted", False),
    )  # fmt: skip


def file_stamp(path: str) -> tuple:
    try:
        stat = os.stat(path)
    except OSError:  # reading the file will report it
        return (path,)
    return path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _key(sample: Sample, exif: str) -> str:
    """Any change to a file or a setting gives another."""
    label = sample.label and (file_stamp(sample.label.path), sample.label.part)
    return text_digest(__version__, exif, file_stamp(sample.image), label)[:32]


def _open_cache() -> sqlite3.Connection:
    table = "CREATE TABLE IF NOT EXISTS facts (key TEXT PRIMARY KEY, row TEXT, thumbnail BLOB)"
    with suppress(sqlite3.Error):  # full, damaged or busy: read the files again
        cache = sqlite3.connect(cache_folder("survey") / "facts.sqlite", timeout=5)
        cache.execute("PRAGMA synchronous=OFF")
        cache.execute(table)
        return cache
    return sqlite3.connect(":memory:").execute(table).connection


def read_sample_stats(
    samples: Sequence[Sample], exif: str = "auto"
) -> tuple[list[SampleStats], list[DataProblem]]:
    """The facts of each readable sample, and the others' problems."""
    facts, problems = [], []
    progress = Progress("Reading the data", len(samples))
    with closing(_open_cache()) as cache, ThreadPoolExecutor(min(8, available_cores())) as pool:
        for start in range(0, len(samples), BATCH):
            batch = [(_key(sample, exif), sample) for sample in samples[start : start + BATCH]]
            known, new = {}, []
            with suppress(sqlite3.Error):
                query = f"SELECT * FROM facts WHERE key IN ({','.join('?' * len(batch))})"
                rows = cache.execute(query, [key for key, _ in batch])
                known = {key: (json.loads(row), thumbnail) for key, row, thumbnail in rows}
            jobs = {key: pool.submit(_read, s, exif) for key, s in batch if key not in known}
            for key, sample in batch:
                result = known.get(key) or jobs[key].result()
                if isinstance(result, list):
                    problems += result
                else:
                    facts.append(_facts(sample, *result))
                    new += [(key, json.dumps(result[0]), result[1])] if key in jobs else []
                progress.advance()
            with suppress(sqlite3.Error), cache:
                cache.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", new)
    progress.close()
    return facts, problems
