"""Confirming that one image is a copy of another.

It is one only if it can be made again from the other, pixel for pixel, by flipping, turning,
resizing or saving as JPEG, and if its labels lie in the same places. No threshold of likeness
could tell a copy from a fixed camera's next picture.
"""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, JpegImagePlugin

from mmseg_moe.utils import cached_map

from ..io.images import open_image
from ..io.tiff import is_tiff
from ..samples import read_aligned
from .likeness import apply_symmetry, similar_pairs
from .sample_stats import SampleStats, sample_key

MIN_CORRELATION = 0.98  # of thumbnails
MAX_CANDIDATES = 2  # for each image
MIN_LABEL_IOU = 0.7
MIN_RESIZED_REGION = 64  # pixels; a smaller region may vanish


class _Candidate(NamedTuple):
    """``symmetry`` turns the first image into line with the second."""

    first: SampleStats
    second: SampleStats
    symmetry: int


def _resized_versions(pixels: np.ndarray, height: int, width: int) -> Iterator[np.ndarray]:
    """By each filter of OpenCV and Pillow."""
    if pixels.shape[:2] == (height, width):
        yield pixels
    elif pixels.dtype == np.uint8 and pixels.shape[2] in (1, 3):
        for method in (cv2.INTER_LINEAR, cv2.INTER_AREA, cv2.INTER_CUBIC, cv2.INTER_NEAREST):
            yield np.atleast_3d(cv2.resize(pixels, (width, height), interpolation=method))
        for resampling in Image.Resampling:
            yield _to_array(_to_pillow(pixels).resize((width, height), resampling))


def _to_pillow(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _to_array(image: Image.Image) -> np.ndarray:
    return np.atleast_3d(np.asarray(image))


def _jpeg_settings(path: str) -> dict | None:
    if is_tiff(path):
        return None
    with open_image(path) as image:
        if not isinstance(image, JpegImagePlugin.JpegImageFile):
            return None
        return {"qtables": image.quantization, "subsampling": JpegImagePlugin.get_sampling(image)}


def _saved_as_jpeg(pixels: np.ndarray, settings: dict) -> np.ndarray:
    stream = io.BytesIO()
    _to_pillow(pixels).save(stream, "JPEG", **settings)
    return _to_array(Image.open(stream))


def _is_made_from(source: np.ndarray, copy: np.ndarray, copy_path: str) -> bool:
    if (source.shape[2], source.dtype) != (copy.shape[2], copy.dtype):
        return False
    jpeg = _jpeg_settings(copy_path)
    for version in _resized_versions(np.ascontiguousarray(source), *copy.shape[:2]):
        if np.array_equal(version, copy, equal_nan=True):
            return True
        if jpeg and np.array_equal(_saved_as_jpeg(version, jpeg), copy):
            return True
    return False


def _labels_agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether each region of one lies where a region of the other does, whatever their values."""
    min_area = 1 if first.shape == second.shape else MIN_RESIZED_REGION
    height, width = min(first.shape, second.shape)
    regions = []
    for codes in (first, second):
        rows = ((np.arange(height) + 0.5) * codes.shape[0] / height).astype(int)
        columns = ((np.arange(width) + 0.5) * codes.shape[1] / width).astype(int)
        regions.append(np.unique(codes[np.ix_(rows, columns)], return_inverse=True)[1].ravel())
    shape = regions[0].max() + 1, regions[1].max() + 1
    cells = np.ravel_multi_index(regions, shape)
    overlap = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
    iou = overlap / (overlap.sum(0) + overlap.sum(1, keepdims=True) - overlap)
    fits = [(iou.max(axis) >= MIN_LABEL_IOU) | (overlap.sum(axis) < min_area) for axis in (0, 1)]
    return all(map(np.all, fits))


def _is_copy(candidate: _Candidate) -> bool:
    first, second, symmetry = candidate
    if first.sample.label and second.sample.label and not second.model_labelled:
        our_labels = first.sample.label.read(first.size, first.exif).codes
        their_labels = second.sample.label.read(second.size, second.exif).codes
        if not _labels_agree(apply_symmetry(our_labels, symmetry), their_labels):
            return False
    ours = read_aligned(first.sample.image, first.sample.label, first.exif).pixels
    theirs = read_aligned(second.sample.image, second.sample.label, second.exif).pixels
    # A flip undoes itself, and a turn is undone by turning on.
    inverse = symmetry if symmetry >= 4 else -symmetry % 4
    return _is_made_from(
        apply_symmetry(theirs, inverse), ours, first.sample.image
    ) or _is_made_from(apply_symmetry(ours, symmetry), theirs, second.sample.image)


def _candidate_key(candidate: _Candidate) -> tuple:
    first, second, symmetry = candidate
    return sample_key(first.sample, first.exif), sample_key(second.sample, second.exif), symmetry


def find_copies(first: Sequence[SampleStats], second: Sequence[SampleStats]) -> set[int]:
    """The indices in ``first`` of the images that ``second`` has too."""
    if not first or not second:
        return set()
    known = {(stats.digest, stats.size, stats.label_digest) for stats in second}
    copies = {n for n, s in enumerate(first) if (s.digest, s.size, s.label_digest) in known}
    indices = []
    candidates = []
    tried: Counter[int] = Counter()
    for pair in sorted(similar_pairs(first, second, MIN_CORRELATION), key=lambda p: -p.correlation):
        if pair.first not in copies and tried[pair.first] < MAX_CANDIDATES:
            tried[pair.first] += 1
            indices.append(pair.first)
            candidates.append(_Candidate(first[pair.first], second[pair.second], pair.symmetry))
    verdicts = cached_map(_is_copy, candidates, _candidate_key)
    return copies | {index for index, is_copy in zip(indices, verdicts, strict=True) if is_copy}
