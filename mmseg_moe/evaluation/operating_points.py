"""What is found against what is false, over a class's threshold and its least area."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from mmseg_moe.datasets.mask_decoder import background_of
from mmseg_moe.ops.regions import Runs

MIN_PIXELS = 16  # a smaller region is a speck, which need not be found
FOUND_SHARE = 0.5
FALSE_SHARE = 0.1
AREAS = (1, *(2**power for power in range(4, 17)))
THRESHOLDS = (0.1, 0.3, 0.7, 0.9)
COUNTS = ("found", "missed", "false", "images found", "images missed", "images false")
# What a recommended area may cost a class.
MAX_IOU_COST = 0.5
MAX_LOST_SHARE = 0.15  # of the regions that are found


def _at_least(rows: np.ndarray, areas: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """count × ``AREAS``: the sums of ``values`` by row, of those whose area is at least each."""
    table = np.zeros((count, len(AREAS)))
    np.add.at(table, (rows, np.searchsorted(AREAS, areas, "right") - 1), values)
    return table[:, ::-1].cumsum(1)[:, ::-1]


def _count(runs: Runs, void: int) -> dict[int, np.ndarray]:
    """By class: for each of ``AREAS``, the ``COUNTS``, and the right and the predicted pixels."""
    labels, predictions = runs.values
    labelled, predicted = map(runs.regions, runs.values)
    known = runs.lengths * (labels != void)
    right = known * (labels == predictions)
    areas = np.bincount(predicted, runs.lengths)[predicted]
    is_false = np.bincount(predicted, right) < FALSE_SHARE * np.bincount(predicted, known)
    sizes = np.bincount(labelled, known)[:, None]
    is_found = _at_least(labelled, areas, right, len(sizes)) >= FOUND_SHARE * sizes
    is_counted = sizes[:, 0] >= MIN_PIXELS
    class_of = labels[np.unique(labelled, return_index=True)[1]]
    # A region's runs share its count among them.
    columns = is_false[predicted] * runs.lengths / areas, right, known
    false, correct, pixels = (_at_least(predictions, areas, x, void + 1) for x in columns)
    counts = {}
    for label in set(np.union1d(labels, predictions).tolist()) - {void}:
        found = is_found[is_counted & (class_of == label)]
        alarm = pixels[label] > 0
        is_there = label in class_of
        by_region = found.sum(0), (~found).sum(0), false[label].round()
        by_image = alarm & is_there, ~alarm & is_there, alarm & (not is_there)
        counts[label] = np.stack([*by_region, *by_image, correct[label], pixels[label]], 1)
    return counts


def count_points(
    labels: np.ndarray, runs: Runs, likeliest: Sequence[Tensor] | None, void: int, stride: int = 1
) -> dict:
    """Return one image's counts by threshold, where ``None`` is the prediction as it is.

    Args:
        runs: Of the labels and the prediction.
        likeliest: h×w×n: the probabilities and the numbers of the likeliest classes of objects.
        stride: The rows and columns from one of those to the next.
    """

    def count(predicted: np.ndarray) -> dict[int, np.ndarray]:
        sampled = Runs.of(labels[::stride, ::stride], predicted)
        return _count(sampled._replace(lengths=sampled.lengths * stride**2), void)

    points: dict = {None: _count(runs, void)}
    if likeliest:
        probability, guess = (part.permute(2, 0, 1).cpu().numpy().copy() for part in likeliest)
        for threshold in THRESHOLDS:
            reached = np.where(probability >= threshold, guess, void)
            points[threshold] = count(reached[0])
            # A low threshold gives its class even the pixels at which another is likelier.
            for label in np.unique(reached[1:][reached[1:] != void]).tolist():
                alone = np.where((reached == label).any(0), label, void)
                points[threshold][label] = count(alone)[label]
    return points


def _total(images: Sequence[dict], threshold: float | None, label: int) -> np.ndarray:
    tables = [image[threshold][label] for image in images if label in image[threshold]]
    return sum(tables, np.zeros((len(AREAS), len(COUNTS) + 2))).astype(int)


def region_counts(images: Sequence[dict], label: int) -> dict[str, int]:
    """Return a class's regions that are found, missed and false. Specks are in none of these."""
    as_it_is, without_specks = _total(images, None, label)[:2].tolist()
    return dict(found=as_it_is[0], missed=as_it_is[1], false=without_specks[2])


def operating_points(images: Sequence[dict], classes: Sequence[str], label: int) -> list[dict]:
    """Return a class's ``COUNTS`` at each threshold, and each least area that leaves anything."""
    if label == background_of(classes):
        return []
    totals = {threshold: _total(images, threshold, label) for threshold in images[0]}
    return [
        {"threshold": threshold, "min_area": area, **dict(zip(COUNTS, row, strict=False))}
        for number, area in enumerate(AREAS)
        if any(table[number, -1] for table in totals.values())
        for threshold, row in ((t, table[number].tolist()) for t, table in totals.items())
    ]


def recommended_area(images: Sequence[dict], label: int, labelled: int) -> int:
    """Return the least area with the fewest false regions, of all that cost the class little."""
    found, _, false, *_, correct, predicted = _total(images, None, label).T
    iou = 100 * correct / np.maximum(labelled + predicted - correct, 1)
    is_cheap = (iou >= iou[0] - MAX_IOU_COST) & (found >= (1 - MAX_LOST_SHARE) * found[0])
    return AREAS[np.where(is_cheap, false, np.inf).argmin()] if found[0] else 1


def describe_areas(classes: dict[str, dict], min_areas: dict[str, int]) -> str:
    """Say what the recommended areas would remove, and what they would miss."""
    totals = np.zeros((2, 3), int)
    for name, row in classes.items():
        for point in row.get("operating_points", ()):
            chosen = [point["min_area"] == area for area in (1, min_areas.get(name, 1))]
            if point["threshold"] is None:
                totals[chosen] += point["false"], point["found"], point["images found"]
    false, found, images = totals[0] - totals[1]
    return (
        f"On these images, --min-area auto would remove {false} of {totals[0, 0]} false regions. "
        f"It would lose {found} of the {totals[0, 1]} true regions that are found. In {images} "
        "more case(s), an image's class would be missed altogether."
    )
