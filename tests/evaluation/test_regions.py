import numpy as np
import pytest
import torch
from scipy import ndimage

from mmseg_moe.evaluation.operating_points import MIN_PIXELS, count_points, region_counts
from mmseg_moe.evaluation.pixel_counts import hausdorff_distances
from mmseg_moe.evaluation.report.doubtful_labels import from_predictions
from mmseg_moe.evaluation.scored_image import find_regions
from mmseg_moe.ops.regions import Runs

VOID = 3


def both_regions(labels, prediction):
    runs = Runs.of(labels, prediction)
    return [find_regions(runs, side, VOID, labels.shape[1]) for side in (0, 1)]


def by_scipy(own, other, counted):
    for label in range(VOID):
        parts, count = ndimage.label(own == label)
        for part, (rows, columns) in enumerate(ndimage.find_objects(parts, count), 1):
            shares = np.bincount(other[(parts == part) & counted], minlength=VOID)
            if shares.sum() >= MIN_PIXELS:
                box = [columns.start, rows.start, columns.stop - 1, rows.stop - 1]
                yield label, shares.sum(), shares[label], np.delete(shares, label).max(), box


@pytest.mark.parametrize("size", [(1, 90), (90, 1), (40, 57), (64, 64)])
def test_regions_are_those_of_scipy(size):
    rng = np.random.default_rng(size)
    labels, prediction = (
        ndimage.gaussian_filter(rng.random((count, *size)), (0, 4, 4)).argmax(0)
        for count in (VOID + 1, VOID)
    )
    maps = (labels, prediction), (prediction, labels)
    for regions, pair in zip(both_regions(labels, prediction), maps, strict=True):
        found = [(r[0], r[1], r[2], r["rival_pixels"], r["box"].tolist()) for r in regions]
        assert sorted(found) == sorted(by_scipy(*pair, labels != VOID))


def square(label, corner=4):
    pixels = np.zeros((40, 40), np.int64)
    pixels[corner : corner + 8, corner : corner + 8] = label
    return pixels


def test_found_missed_and_false():
    labels = square(1) + square(1, 16)
    prediction = square(1, 5) + square(1, 30)
    points = [count_points(labels, Runs.of(labels, prediction), None, VOID)]
    assert region_counts(points, 0) == dict(found=1, missed=0, false=0)
    assert region_counts(points, 1) == dict(found=1, missed=1, false=1)


def test_a_wrong_class_and_a_forgotten_object_are_doubted_but_a_weak_class_is_not():
    right = [(square(1), square(1))] * 8
    weak = [(square(2), square(0))] * 8
    forgotten = (square(0), square(1, 20))
    swapped = (square(1), square(2))
    regions = [both_regions(*pair) for pair in (forgotten, swapped, *right, *weak)]
    doubts = from_predictions(*zip(*regions, strict=True))
    assert sorted(doubt[1:] for doubt in doubts) == [
        (0, 0, 1, [20, 20, 27, 27]),
        (1, 1, 2, [4, 4, 11, 11]),
    ]


@pytest.mark.parametrize("seed", range(4))
def test_the_hausdorff_distance_is_monais(seed):
    metrics = pytest.importorskip("monai.metrics")
    fields = np.random.default_rng(seed).random((2, VOID, 40, 50))
    labels, predicted = ndimage.gaussian_filter(fields, (0, 0, 4, 4)).argmax(1)
    maps = [
        torch.from_numpy(np.eye(VOID)[part]).permute(2, 0, 1)[None] for part in (predicted, labels)
    ]
    expected = metrics.compute_hausdorff_distance(*maps, include_background=True, percentile=95)
    found = hausdorff_distances(labels, predicted, VOID)
    assert list(found.values()) == pytest.approx(expected[0].tolist(), abs=1e-4)
